"""The Distributions page: what normalization does to the values, a step at a time."""
