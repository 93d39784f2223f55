"""Captures of a model's norm layers, their file format, and the built-in network."""
