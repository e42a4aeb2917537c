"""Jinja pages and their static files."""
