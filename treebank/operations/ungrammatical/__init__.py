"""Robustness, fragments, fluency and semantic roles, using the project's parsers."""
