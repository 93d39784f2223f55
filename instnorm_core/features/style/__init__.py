"""The Style page: what instance norm does in a trained style-transfer network."""
