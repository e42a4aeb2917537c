"""Validate the treebank, build immutable releases, and read stored ones."""
