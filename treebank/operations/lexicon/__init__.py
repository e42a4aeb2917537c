"""The lexicon: the counted analyses of each form, and the decisions that correct them in bulk."""
