"""The By hand page: a plain loop against torch, in every layout."""
