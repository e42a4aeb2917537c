"""The stored scores of a cross-validation."""

import json

from tests.support import SEED
from treebank.formats import conllu
from treebank.selection.sentence_scores import SentenceScore, SentenceScores, assign_sentence_ids
from treebank.selection.ud_metrics import count_layer_matches

TREES = conllu.loads(SEED.read_text("utf-8"))[:6]


def score_trees(trees):
    sentence_ids = assign_sentence_ids(trees)
    score = SentenceScore(5, 80.0, 0.5, is_correct=False, is_candidate=True, is_accepted=False)
    return SentenceScores(dict.fromkeys(sentence_ids, score), count_layer_matches(trees, trees, sentence_ids))


def test_stored_scores_merge_with_new_ones():
    stored = SentenceScores.from_dict(json.loads(json.dumps(score_trees(TREES[4:]).to_dict())))
    assert score_trees(TREES[:4]).merge(stored).to_dict() == score_trees(TREES).to_dict()
    assert SentenceScores({}).merge(stored).to_dict() == stored.to_dict()


def test_sentence_ids_are_distinct_and_independent_of_other_sentences():
    sentence_ids = assign_sentence_ids([*TREES, TREES[0]])
    assert len(set(sentence_ids)) == 7
    assert assign_sentence_ids(TREES[3:]) == sentence_ids[3:6]
