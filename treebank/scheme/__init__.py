"""The annotation scheme: the labels that a project allows, and the patterns that it forbids."""
