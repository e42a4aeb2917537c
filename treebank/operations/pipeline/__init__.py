"""The parsing jobs and the processes that run them."""
