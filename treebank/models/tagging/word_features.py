"""Hash a word's form, affixes and lexicon entries into the embedding IDs that the tagger reads."""

from itertools import groupby
from zlib import crc32

from treebank.models.tagging.lexicon import Entry, Lexicon
from treebank.models.tagging.supervision import CLASSIFIED_COLUMNS, MASKED, is_foreign
from treebank.models.text.normalization import normalize_apostrophes
from treebank.trees.sentence import Sentence

BUCKET_COUNT = 2**16
FEATURE_COUNT = 15
PADDING_BUCKET = 0  # its embedding is not trained

_MAX_SHAPE_CHARACTERS = 5


def hash_word_features(sentence: Sentence, lexicon: Lexicon, is_in_lexicon: bool = False) -> list[list[int]]:
    """Return `FEATURE_COUNT` bucket IDs for each word of `sentence`.

    If `is_in_lexicon`, each word's own occurrence is left out, so that rare words look as in new text.
    """
    foreign = is_in_lexicon and is_foreign(sentence)
    rows = []
    for index, word in enumerate(sentence.words):
        form = normalize_apostrophes(word.form)
        lowercase = form.lower()
        own_entry = Entry(form, word.upos, word.xpos, word.feats, word.lemma) if is_in_lexicon else None
        counts = {entry: lexicon.counts[entry] - (entry == own_entry) for entry in lexicon.get_entries(form)}
        entries = sorted(
            (entry for entry in counts if counts[entry]), key=lambda entry: (-counts[entry], entry)
        )
        upos_tags, xpos_tags, bundles = (
            [value for entry in entries if (value := getattr(entry, column)) != MASKED] or [""]
            for column in CLASSIFIED_COLUMNS
        )
        features = [
            lowercase,
            f"{describe_shape(form)} {index == 0}",
            *(lowercase[-size:] for size in range(1, 6)),
            *(lowercase[:size] for size in range(1, 4)),
            " ".join(sorted(set(upos_tags))),
            upos_tags[0],
            xpos_tags[0],
            bundles[0],
        ]
        feature_ids = [PADDING_BUCKET if foreign else _hash_feature(*item) for item in enumerate(features)]
        rows.append([*feature_ids, _hash_feature(len(features), str(foreign))])
    return rows


def _hash_feature(slot: int, value: str) -> int:
    return crc32(f"{slot} {value}".encode()) % BUCKET_COUNT


def describe_shape(form: str) -> str:
    """Return the runs of character classes in `form`, such as `Aa-0` for `Covid-19`."""
    classes = (
        "A"
        if character.isupper()
        else "a"
        if character.isalpha()
        else "0"
        if character.isdigit()
        else character
        for character in form
    )
    return "".join(name for name, _ in groupby(classes))[:_MAX_SHAPE_CHARACTERS]
