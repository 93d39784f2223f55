"""The controls that one page alone needs, in a file named as that page's script is."""
