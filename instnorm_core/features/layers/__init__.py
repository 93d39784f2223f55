"""The Layers page: which layers of a captured model deserve a closer look."""
