"""Encoders, which map the words of a sentence to contextual vectors."""
