"""The location of validation errors."""

import pytest

from tests.support import make_tree
from treebank.formats.ud_validation import UD_GUIDELINES, find_validation_errors
from treebank.trees.sentence import MultiwordToken


@pytest.mark.parametrize(
    ("last_word", "test"),
    [("c/FOO/1/obj", "unknown-upos"), ("c/NOUN/1/SUJB", "invalid-deprel"), ("c/NOUN/1/aux", "rel-upos-aux")],
)
def test_error_without_node_gets_word_id_from_line_number(last_word, test):
    tree = make_tree(f"a/VERB/0/root b/ADV/1/advmod {last_word}")
    tree.multiwords[1] = MultiwordToken(1, 2, "ab")
    assert [(error.test, error.word) for error in find_validation_errors(tree, UD_GUIDELINES)] == [(test, 3)]
