"""Data that Universal Dependencies registers: languages, labels, releases and treebank names."""
