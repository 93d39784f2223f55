"""Speed and memory, each measured beside its alternatives in one run."""
