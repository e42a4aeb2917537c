"""Semantic role labeling, and the filter for roles that errors distort."""
