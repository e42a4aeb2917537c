"""Multiword-token expansion, which must never invent a word."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treebank.models.presets import TrainingConfig
from treebank.models.text import mwt_expander
from treebank.models.text.expansion_decoder import ExpansionDecoder
from treebank.models.text.mwt_edits import COPY, SPLIT, EditInventory, apply_edits, compute_edits
from treebank.models.text.token_lexicon import LOOKUP, TokenLexicon, count_analyses
from treebank.trees.sentence import MultiwordToken, Sentence, Word
from treebank.utils.progress import ignore_progress

SPANISH = [
    ("del", ("de", "el")),
    ("al", ("a", "el")),
    ("darse", ("dar", "se")),
    ("verlo", ("ver", "lo")),
    ("diciéndole", ("diciendo", "le")),
]
HEBREW = [("בבית", ("ב", "ה_", "בית")), ("בגן", ("ב", "ה_", "גן")), ("בעיר", ("ב", "עיר"))]


def score_expansions(tokens, form, predicted_labels):
    """Decode `form` from a network output that is certain of `predicted_labels`, by character index."""
    lexicon = TokenLexicon(count_analyses(tokens, {}))
    labels = lexicon.list_labels()
    label_ids = [labels.index(predicted_labels.get(index, COPY)) for index in range(len(form))]
    return ExpansionDecoder(lexicon, labels).score_expansions(
        form, np.eye(len(labels), dtype=np.float32)[label_ids]
    )


@given(st.text("abé", min_size=1), st.lists(st.text("abe_", min_size=1), min_size=1))
def test_edits_reproduce_any_expansion(token, words):
    assert apply_edits(token, compute_edits(token, words)) == tuple(words)


@pytest.mark.parametrize(
    ("token", "predicted", "expected"),
    [
        ("reunirse", "renuir se", ("reunir", "se")),
        ("Reunirse", "reunir se", ("Reunir", "se")),
        ("haciéndolo", "haciendo lo", ("haciendo", "lo")),
        ("haciéndolo", "haciéndo lo", ("haciendo", "lo")),
        ("reunirse", "reuni rse", None),
        ("hotel", "hote el", None),
        ("reunirse", "", None),
    ],
)
def test_repair_keeps_only_attested_edits_and_clitics(token, predicted, expected):
    assert EditInventory(SPANISH).repair_expansion(token, predicted.split()) == expected


def test_undertrained_expander_invents_no_word(tmp_path):
    treebank = [
        Sentence(list(map(Word, words)), multiwords={1: MultiwordToken(1, 2, form)})
        for form, words in SPANISH
    ]
    mwt_expander.train_expander(treebank, TrainingConfig("none", 10, 2, seed=1), tmp_path, ignore_progress)
    expansions = mwt_expander.MwtExpander(tmp_path).expand(["reunirse", "comerlo", "hotel", "marcharse"])
    assert all("".join(words) == token for token, words in expansions.items())


@pytest.mark.parametrize(
    ("tokens", "form", "predicted_labels", "expected"),
    [
        (SPANISH, "Del", {2: LOOKUP}, ("De", "el")),
        (SPANISH, "DEL", {2: LOOKUP}, ("DE", "EL")),
        (SPANISH * 10, "del", {}, ("de", "el")),
        (SPANISH, "haciéndolo", {7: COPY + SPLIT}, ("haciendo", "lo")),
        (HEBREW, "בחדר", {0: f"{COPY}{SPLIT}ה_{SPLIT}"}, ("ב", "ה_", "חדר")),
        (HEBREW, "בחדר", {0: COPY + SPLIT}, ("ב", "חדר")),
        ([("it's", ("it", "'s"))], "Ann’s", {2: COPY + SPLIT}, ("Ann", "’s")),
    ],
)
def test_decoder_expands_by_attested_edits(tokens, form, predicted_labels, expected):
    assert score_expansions(tokens, form, predicted_labels)[expected] > 0.9


@pytest.mark.parametrize("predicted_labels", [{4: LOOKUP}, {1: COPY + SPLIT}])
def test_decoder_leaves_token_whole_with_low_probability(predicted_labels):
    assert score_expansions(SPANISH, "hotel", predicted_labels) == {("hotel",): 0}


def test_decoder_follows_context_for_ambiguous_form():
    tokens = [("verse", ("verse",))] * 20 + [("verse", ("ver", "se"))]
    assert score_expansions(tokens, "verse", {2: COPY + SPLIT})["ver", "se"] == 1
    assert score_expansions(tokens, "verse", {})["verse",] == 1
