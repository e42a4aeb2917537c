"""The JSON API, which the annotation page uses too."""
