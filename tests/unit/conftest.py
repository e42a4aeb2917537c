"""Unit tests need no database, browser, download or parser training, so no fixtures are registered."""
