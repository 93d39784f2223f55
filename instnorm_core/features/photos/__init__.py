"""The Photos page: what instance norm removes from a photo."""
