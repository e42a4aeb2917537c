"""Readers and writers of input and export files, with one module for each format."""
