"""Annotation: the queue, drafts, saving and history. The caller owns each transaction, except in an
update from files.
"""
