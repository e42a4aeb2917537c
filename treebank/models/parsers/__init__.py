"""The graph-based dependency parsers."""
