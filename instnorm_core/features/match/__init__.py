"""The Match page: whether our output matches torch's, and which side is off if not."""
