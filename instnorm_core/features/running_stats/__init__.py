"""The Train and eval page: running statistics, and what eval mode does with them."""
