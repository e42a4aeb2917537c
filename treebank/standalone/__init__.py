"""Use an exported model without a project: its archive, its cache, its card and `load_model`."""
