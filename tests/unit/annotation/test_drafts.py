"""Draft questions, edit steps and the simulated annotator, without a database."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.factories import HIGH_CONFIDENCE, NOUN_ATTACHMENT, VERB_ATTACHMENT
from tests.support import SEED, make_analysis, make_stub_parse, make_tree
from treebank.annotation import edits
from treebank.annotation.draft import Draft, list_active_steps
from treebank.annotation.posterior import Evidence
from treebank.annotation.retokenization import join_sentences, split_sentence
from treebank.annotation.risk_model import ReviewPolicy
from treebank.annotation.simulated_annotator import review_draft
from treebank.enums import Reason
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.operations.simulation.queue import simulate_outcomes
from treebank.selection.metrics import ParseOutcome
from treebank.selection.selector import SelectionResult
from treebank.trees.analysis import Arc
from treebank.trees.sentence import remove_whitespace

SAMPLE = conllu.loads(SEED.read_text("utf-8"))
POLICY = ReviewPolicy.from_min_risk(0.08)


def make_draft(first, second=None, confidence=HIGH_CONFIDENCE):
    parse = make_stub_parse(first, second, confidence)
    return Draft(parse.sentence, Evidence.from_parse(parse), POLICY)


def make_random_tree(sentence, rng):
    order = rng.sample(range(1, len(sentence.words) + 1), len(sentence.words))
    heads = {word: rng.choice(order[:index]) if index else 0 for index, word in enumerate(order)}
    heads = [heads[word] for word in sorted(heads)]
    return sentence.with_tree(heads, [rng.choice(["obj", "obl"]) if head else "root" for head in heads])


def test_question_lists_phrase_and_both_heads():
    question = make_draft(VERB_ATTACHMENT, NOUN_ATTACHMENT).question
    assert (question.phrase, question.options) == ([4, 5], [Arc(5, 2, "obl"), Arc(5, 3, "nmod")])


def test_question_covers_uncertain_arc_on_which_parsers_agree():
    parse = make_stub_parse(VERB_ATTACHMENT, confidence=HIGH_CONFIDENCE)
    assert Draft(parse.sentence, Evidence.from_parse(parse), POLICY).question is None
    for analysis in parse.analyses.values():
        analysis.arcs |= {Arc(5, 2, "obl"): 0.6, Arc(5, 3, "nmod"): 0.4}
    assert Draft(parse.sentence, Evidence.from_parse(parse), POLICY).question.options[1] == Arc(5, 3, "nmod")


def test_answer_resolves_several_words():
    clause = make_tree("Time/NOUN/2/nsubj flies/VERB/0/root like/ADP/4/case arrows/NOUN/2/obl")
    insects = make_tree("Time/NOUN/2/compound flies/NOUN/3/nsubj like/VERB/0/root arrows/NOUN/3/obj")
    for expected in (clause, insects):
        draft = make_draft(clause, insects)
        draft.apply_step(edits.Attach(word=3, head=expected.heads[2], deprel=expected.deprels[2]))
        assert (draft.sentence.heads, draft.sentence.deprels[1:]) == (expected.heads, expected.deprels[1:])
        assert sorted(draft.uncertain_words) == [1, 2, 4]  # what was shown stays listed


@given(st.sampled_from(SAMPLE), st.randoms(use_true_random=False), st.booleans())
def test_random_answers_yield_tree_containing_latest_answer(sentence, rng, has_analyses):
    analyses = {name: make_analysis(make_random_tree(sentence, rng)) for name in "ab" * has_analyses}
    draft, size = Draft(sentence, Evidence(analyses), POLICY), len(sentence.words)
    for _ in range(8):
        word, head = rng.randint(1, size), rng.randint(0, size)
        if word != head:
            draft.apply_step(edits.Attach(word=word, head=head))
            heads = conllu.decode(conllu.encode(draft.sentence)).heads
            assert heads[word - 1] == head
            assert all(heads[arc.word - 1] == arc.head for arc in draft.answers.values())


@given(st.sampled_from(SAMPLE), st.randoms(use_true_random=False))
def test_token_edits_preserve_text_and_tree(sentence, rng):
    draft = Draft(sentence, Evidence(), POLICY)
    for _ in range(8):
        token, words = rng.choice(list(draft.sentence.iter_tokens()))
        word = next(n for n, word in enumerate(draft.sentence.words, 1) if word is words[0])
        cut = rng.randint(1, len(token.form))
        parts = [part.strip() for part in (token.form[:cut], token.form[cut:]) if part.strip()]
        if rng.random() < 0.4 and token is not draft.sentence.last_token:
            draft.apply_step(edits.Merge(word=word))
        else:
            draft.apply_step(edits.Split(word=word, forms=parts, multiword=rng.random() < 0.3))
        assert conllu.decode(conllu.encode(draft.sentence)).text == sentence.text
    starts = [
        n
        for n, word in enumerate(draft.sentence.words, 1)
        if any(word is w[0] for _, w in draft.sentence.iter_tokens())
    ]
    if starts[1:]:
        parts = split_sentence(draft.sentence, rng.choice(starts[1:]))
        assert remove_whitespace(
            "".join(conllu.decode(conllu.encode(part)).text for part in parts)
        ) == remove_whitespace(sentence.text)
        assert conllu.decode(conllu.encode(join_sentences(*parts))).text == sentence.text


def test_tag_step_preserves_spacing_and_sorts_features():
    sentence = make_tree("Hi/INTJ/0/root !/PUNCT/1/punct", "one")
    sentence.words[0].misc = "SpaceAfter=No"
    draft = Draft(sentence, Evidence(), POLICY)
    draft.apply_step(edits.Tag(word=1, column="misc", value="Gloss=hello|SpacesAfter=\\t"))
    draft.apply_step(edits.Tag(word=1, column="feats", value="Typo=Yes NumType=Card|Number=Sing"))
    draft.apply_step(edits.Annotate(comments=["# text_es = ¡Hola!", ""]))
    word = draft.sentence.words[0]
    assert (word.misc, word.feats) == ("Gloss=hello|SpaceAfter=No", "Number=Sing|NumType=Card|Typo=Yes")
    assert draft.sentence.comments == [*sentence.comments, "# text_es = ¡Hola!"]
    with pytest.raises(TreebankError, match="do not spell"):
        draft.apply_step(edits.Split(word=1, forms=["H"]))


def test_undo_reverts_one_step_at_a_time():
    first_merge, second_merge, undo = edits.Merge(word=1), edits.Merge(word=2), edits.Undo()
    assert list_active_steps([undo, first_merge, second_merge, undo, undo, second_merge]) == [second_merge]


@pytest.mark.parametrize("seed", range(20))
def test_simulated_annotator_corrects_only_shown_cells(seed):
    rng = random.Random(seed)
    gold = rng.choice(SAMPLE)
    disputed, unnoticed = (
        gold.with_tree(gold.heads, [deprel if rng.random() < 0.7 else "dep" for deprel in gold.deprels])
        for _ in range(2)
    )
    deprels = [
        "dep" if "dep" in pair else pair[0] for pair in zip(disputed.deprels, unnoticed.deprels, strict=True)
    ]
    review = review_draft(make_draft(gold.with_tree(gold.heads, deprels), unnoticed, 0.9999), gold)
    assert review.words_read >= {
        word for word, deprel in enumerate(deprels, 1) if deprel != unnoticed.deprels[word - 1]
    }
    for word, deprel in enumerate(review.sentence.deprels, 1):
        assert deprel == (gold if word in review.words_read else unnoticed).deprels[word - 1]


def test_strategy_costs_match_manual_calculation():
    queued = SelectionResult(Reason.DISAGREEMENT, 0.5)
    outcomes = [
        ParseOutcome(
            NOUN_ATTACHMENT, make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT, HIGH_CONFIDENCE), queued
        ),
        ParseOutcome(
            VERB_ATTACHMENT, make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT, HIGH_CONFIDENCE), queued
        ),
        ParseOutcome(
            NOUN_ATTACHMENT,
            make_stub_parse(VERB_ATTACHMENT, confidence=HIGH_CONFIDENCE),
            SelectionResult(Reason.AGREEMENT, 0.9),
        ),
    ]
    strategies = simulate_outcomes(outcomes, POLICY)[1]["ways"]
    metrics = {
        name: (round(strategy["words_read"]), strategy["actions"], round(strategy["las"]))
        for name, strategy in strategies.items()
    }
    assert metrics == {
        "no_person": (0, 0, 87),
        "questions": (13, 3, 93),
        "correcting": (67, 5, 93),
        "choosing": (67, 4, 93),
        "choosing_and_correcting": (67, 4, 93),
    }
