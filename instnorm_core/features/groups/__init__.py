"""The Groups page: which values share a mean and a variance."""
