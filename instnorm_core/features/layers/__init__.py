"""The Layers page: the first layer at which two runs part. One capture's survey is in models/."""
