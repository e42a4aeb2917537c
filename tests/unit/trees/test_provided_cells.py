"""Decoding around provided cells, and finding them again in an edited tree."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.factories import make_tagged_parse
from tests.support import make_tree
from treebank.annotation import edits
from treebank.annotation.draft import Draft
from treebank.annotation.lexicon_rules import LexiconRules
from treebank.annotation.posterior import Evidence
from treebank.annotation.risk_model import REVIEWED_COLUMNS, ReviewPolicy
from treebank.enums import InputKind
from treebank.errors import TreeError
from treebank.inference.constraints import constrain_parse
from treebank.selection.confidence import ArcLevelModel
from treebank.trees.analysis import Arc, Parse, allows_arc, combine_analyses, decode_scores, list_arcs
from treebank.trees.provided import (
    align_provided,
    complete_with_placeholders,
    format_provided_cells,
    retain_columns,
)
from treebank.trees.sentence import Sentence, Word, check_tree

RELATIONS = ["root", "nsubj", "obj"]


def sample_scores(rng, word_count):
    size = word_count + 1
    return rng.normal(0, 3, (size, size)), rng.normal(0, 3, (size, size, len(RELATIONS)))


def sample_provided(rng, word_count):
    """Return random cells of a random tree. Some relations are unknown to the parsers."""
    analysis = decode_scores(*sample_scores(rng, word_count), ["root", "nsubj", "xcomp"])
    tree = Sentence.of_forms(list("abcdefgh"[:word_count])).with_tree(analysis.heads, analysis.deprels)
    return [
        retain_columns(word, [column for column in ("head", "deprel") if rng.random() < 0.4])
        for word in tree.words
    ]


def make_constrained_parse(rng, provided, informs_parsers):
    analyses = {
        name: decode_scores(
            *sample_scores(rng, len(provided)), RELATIONS, provided=provided if informs_parsers else ()
        )
        for name in ("stanza", "supar")
    }
    best = combine_analyses(list(analyses.values()))
    tree = Sentence.of_forms([word.form for word in provided]).with_tree(best.heads, best.deprels)
    return constrain_parse(Parse(tree, analyses, best), None, LexiconRules(), provided)


def obeys_provided(provided, arcs):
    return all(allows_arc(provided[arc.word - 1], arc) for arc in arcs)


def test_decode_scores_returns_conditional_probabilities():
    arc_scores, label_logits = sample_scores(np.random.default_rng(0), 3)
    arc_scores, label_logits = arc_scores / 3, label_logits / 3
    provided = [Word("a", head=3), Word("b", deprel="obj"), Word("c")]
    weights = {}
    for heads, deprels in product(product(range(4), repeat=3), product(RELATIONS, repeat=3)):
        tree = tuple(map(Arc, (1, 2, 3), heads, deprels))
        try:
            check_tree(heads, deprels)
        except TreeError:
            continue
        if obeys_provided(provided, tree) and all((arc.head == 0) == (arc.deprel == "root") for arc in tree):
            weights[tree] = 1.0
            for word, head, deprel in tree:
                logits = np.exp(label_logits[word, head])
                label_probability = logits[RELATIONS.index(deprel)] / logits[1:].sum() if head else 1
                weights[tree] *= np.exp(arc_scores[word, head]) * label_probability
    analysis = decode_scores(arc_scores, label_logits, RELATIONS, provided=provided)
    assert tuple(analysis.tree) in weights
    for arc, probability in analysis.arcs.items():
        expected = sum(weight for tree, weight in weights.items() if arc in tree) / sum(weights.values())
        assert probability == pytest.approx(expected, abs=1e-6)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 8), st.booleans())
def test_every_tree_and_option_obeys_provided_cells(seed, word_count, informs_parsers):
    rng = np.random.default_rng(seed)
    provided = sample_provided(rng, word_count)
    parse = make_constrained_parse(rng, provided, informs_parsers)
    assert all(obeys_provided(provided, analysis.arcs) for analysis in parse.analyses.values())
    placeholder_tree = complete_with_placeholders(parse.sentence)
    check_tree(placeholder_tree.heads, placeholder_tree.deprels)
    assert align_provided(provided, placeholder_tree) == provided
    draft = Draft(parse.sentence, Evidence(parse.analyses), ReviewPolicy(dict.fromkeys(REVIEWED_COLUMNS, 0)))
    while question := draft.question:
        assert obeys_provided(provided, [*question.options, *list_arcs(draft.sentence)])
        word, head, deprel = question.options[-1]
        draft.apply_step(edits.Attach(do="attach", word=word, head=head, deprel=deprel))
    assert draft.provided == provided


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"upos": "NOUN"}, ("saw", "NOUN", "NN", "Number=Sing")),
        ({"xpos": "NN"}, ("saw", "NOUN", "NN", "Number=Sing")),
        ({"feats": "Number=Sing"}, ("saw", "NOUN", "NN", "Number=Sing")),
        ({"lemma": "saw"}, ("saw", "NOUN", "NN", "Number=Sing")),
        ({"lemma": "sea"}, ("sea", "VERB", "_", "Tense=Past")),
        ({"upos": "ADJ"}, ("see", "ADJ", "_", "_")),
    ],
    ids=range(6),
)
def test_open_tags_follow_provided_tags(cells, expected):
    provided = [Word("They"), Word("saw", **cells), Word("banks")]
    parse = constrain_parse(make_tagged_parse(), None, LexiconRules(), provided)
    word = parse.sentence.words[1]
    assert (word.lemma, word.upos, word.xpos, word.feats) == expected
    assert (parse.ensemble.word_confidences[1] < 0.6) == (word.upos != "VERB")


def test_agreement_that_provided_cells_force_has_low_confidence():
    model = ArcLevelModel(
        {"arc": {"min_logit": 1.0}, "tree": {"arcs_logit": 1.0}, "upos": {}, "feats": {}, "lemma": {}}
    )
    label_logits = np.zeros((4, 4, 3))
    label_logits[..., 1] = 9
    arc_scores = np.zeros((4, 4))
    arc_scores[[1, 2, 3], [2, 0, 2]] = 9

    def estimate_confidence(first_word):
        provided = [first_word, Word("b"), Word("c")]
        analysis = decode_scores(arc_scores, label_logits, RELATIONS, provided=provided)
        tree = Sentence.of_forms(list("abc")).with_tree(analysis.heads, analysis.deprels)
        parse = Parse(tree, {"stanza": analysis, "supar": analysis}, analysis)
        parse = constrain_parse(parse, None, LexiconRules(), provided)
        return model.estimate_confidence(parse, InputKind.TOKENS).tree

    assert estimate_confidence(Word("a", head=2)) > 0.9
    assert estimate_confidence(Word("a", head=3)) < 0.1
    assert estimate_confidence(Word("a", head=3, deprel="obj")) > 0.9


def test_provided_cells_are_found_after_tokenization_changes():
    provided = make_tree("a/DET/2/det b/NOUN/3/nsubj c/VERB/0/root").words
    tree = make_tree("x/X/4/dep a/DET/3/det b/PROPN/1/nsubj c/VERB/0/root")
    assert format_provided_cells(align_provided(provided, tree)) == "upos:2,4 head:2,4 deprel:2-4"
    assert (
        align_provided([replace(word, form="y") for word in provided], tree) == tree.copy_unannotated().words
    )
