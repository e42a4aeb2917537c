"""Text and tree-pattern search over sentences. Imports no database code."""
