"""Automatic acceptance of parsed sentences, and the metrics that evaluate it."""
