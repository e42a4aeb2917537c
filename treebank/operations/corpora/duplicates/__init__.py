"""Decide by content which sentences of a file are already stored, for loads, imports and uploads.

`segments` and `resegmented` match text against the content index, and `text` turns the matches into
the new parts of each passage. For annotated sentences, `trees` finds the stored counterparts and
`gold` decides which to store. `versions` relates a file to the corpora that it overlaps. `held_out`
finds dev and test text in train.
"""
