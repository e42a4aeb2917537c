"""The text pipeline: tokenization, multiword-token expansion and lemmatization."""
