"""The extension point for other project types."""
