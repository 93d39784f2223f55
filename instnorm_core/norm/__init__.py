"""The operator itself: layouts, a layer's settings, the forward and backward passes."""
