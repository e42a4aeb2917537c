"""Control inputs, which have the size of a failing input and none of its content."""

import re

from treebank.trees.sentence import Sentence, Word

_CONTENT_PATTERN = re.compile(r"[^\s.!?]")


def mask_text(text: str) -> str:
    """Return `text` with `a` for every character other than white space and sentence-final punctuation."""
    return _CONTENT_PATTERN.sub("a", text)


def mask_sentence(sentence: Sentence) -> Sentence:
    """Return a sentence with the masked forms of `sentence`. It keeps any HPSG item, which a ranker needs."""
    return Sentence([Word(mask_text(form)) for form in sentence.forms], parser_input=sentence.parser_input)
