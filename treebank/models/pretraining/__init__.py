"""Pretraining on the treebanks of other languages."""
