"""Tokenization of languages in which spaces do not delimit words."""

from dataclasses import replace

import pytest

from tests.support import SEED
from treebank.formats import conllu
from treebank.models.presets import TrainingConfig
from treebank.models.text import tokenizer
from treebank.models.text.boundaries import decode_tokens
from treebank.models.text.lexicon import Lexicon
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ignore_progress

TREES = conllu.loads(SEED.read_text("utf-8"))


def remove_spaces(sentence):
    return Sentence([replace(word, misc="SpaceAfter=No") for word in sentence.words])


@pytest.mark.parametrize(
    ("lexicon", "text", "known", "in_training"),
    [
        (Lexicon({"图书馆": 2, "学生": 1, "在": 9}, False), "学生在图书馆", "学生图书馆", "图书馆"),
        (Lexicon({"học sinh": 1, "đi": 9}, True), "Học sinh đi, khọc sinh", "Học sinh", ""),
    ],
)
def test_lexicon_marks_multi_unit_words(lexicon, text, known, in_training):
    for training, expected in ((False, known), (True, in_training)):
        rows = lexicon.compute_features(text, training)
        assert "".join(letter for letter, row in zip(text, rows, strict=True) if row.any()) == expected


def test_lexicon_is_empty_for_space_delimited_language():
    assert Lexicon.from_treebank(TREES).compute_features("the boat").shape == (8, 0)


def test_tokenizer_segments_text_without_spaces(tmp_path):
    trees = list(map(remove_spaces, TREES))
    assert Lexicon.from_treebank(trees).counts["the"] > 100
    tokenizer.train_tokenizer(trees[:300], TrainingConfig("none", 100, 10, seed=1), tmp_path, ignore_progress)
    texts = ["".join(sentence.forms) for sentence in trees[300:]]
    *tokenized, empty = [
        decode_tokens(text, output.token_ends)
        for text, output in zip(
            [*texts, " "], tokenizer.Tokenizer(tmp_path).predict([*texts, " "]), strict=True
        )
    ]
    known = [
        text[token.start : token.end] in sentence.forms
        for sentence, text, tokens in zip(trees[300:], texts, tokenized, strict=True)
        for token in tokens
    ]
    assert sum(known) > 0.7 * len(known)
    assert empty == []
