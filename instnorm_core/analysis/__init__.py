"""Questions about a case. Each answer is a record whose size doesn't grow with the tensor."""
