"""Run the active ensemble on passages and store the results."""
