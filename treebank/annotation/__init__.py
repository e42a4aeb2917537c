"""Annotation of one sentence: questions, edits and drafts. Imports no database code, Flask or torch."""
