"""Simulate annotation and active learning with gold trees as the annotator."""
