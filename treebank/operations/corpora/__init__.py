"""Import, load, export and delete corpora."""
