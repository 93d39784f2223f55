"""Where tensors come from: generators, sample photos and files."""
