"""Predict UPOS, XPOS, features and lemmas from the states of a parser's encoder."""
