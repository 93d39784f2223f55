"""A folder for each page, named as its script is, with that page's analysis and its figures.

An analysis takes a case and returns a record whose size doesn't grow with the tensor.
"""
