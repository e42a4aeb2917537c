"""The training loop, its schedule and the processes that run it."""
