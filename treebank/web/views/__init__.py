"""The HTML pages, one Flask blueprint for each module."""
