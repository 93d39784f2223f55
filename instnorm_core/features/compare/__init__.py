"""The Compare norms page: instance norm beside batch, layer and group norm."""
