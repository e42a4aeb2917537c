"""Format command results as text for a terminal."""
