"""Candidate values of one tag column, and their features for its log-linear model."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from treebank.annotation.label_statistics import LabelStatistics, describe_attachment
from treebank.annotation.log_linear import Features
from treebank.trees.sentence import Sentence
from treebank.trees.tag_candidates import TagCandidates, get_distribution

_MIN_PROBABILITY = 1e-4
_FEATURE_NAMES = (
    "log_probability",
    "relation",
    "relation_of_answered_arc",
    "attachment",
    "predicted",
    "predicted_by_arc_risk",
    "predicted_by_upos_risk",
    "predicted_for_other_upos",
    "none_bias",
    "none_log_probability",
    "none_by_arc_risk",
    "none_by_upos_risk",
)


class TagRows(NamedTuple):
    """A row for each candidate value of each word, and one for "none of these", whose value is None."""

    words: np.ndarray
    values: list[str | None]
    features: Features


def build_tag_rows(
    column: str,
    sentence: Sentence,
    candidates: Sequence[TagCandidates],
    statistics: LabelStatistics,
    arc_risks: Sequence[float],
    fixed_upos_words: Collection[int],
) -> TagRows:
    """Return the rows of `column`, given the arcs and UPOS of `sentence`.

    `arc_risks` has the error probability of each word's arc, which is 0 once the arc is answered.
    """
    word_ids, values, rows = [], list[str | None](), []
    for word_id, (word, word_candidates) in enumerate(zip(sentence.words, candidates, strict=True), 1):
        distribution = get_distribution(word_candidates, column, word.upos)
        attachment, arc_risk = describe_attachment(sentence, word_id, word.head or 0), arc_risks[word_id - 1]
        is_upos_open = column != "upos" and word_id not in fixed_upos_words
        upos_risk = 1 - word_candidates[word.upos].probability if is_upos_open else 0.0
        has_other_upos = column != "upos" and word.upos != next(iter(word_candidates))
        for rank, (value, probability) in enumerate(distribution.items()):
            relation = attachment_score = 0.0
            if column == "upos":
                relation = statistics.score_relation(word.deprel, value)
                attachment_score = statistics.score_relation(word.deprel, value, attachment)
            elif column == "feats":
                relation = statistics.score_bundle(value, word.upos, word.deprel)
            # The score of "none of these" is 0, so these are relative to the predicted value.
            if rank == 0:
                predicted_relation, predicted_attachment = relation, attachment_score
            relation, attachment_score = (
                relation - predicted_relation,
                attachment_score - predicted_attachment,
            )
            predicted = (1, arc_risk, upos_risk, has_other_upos) if rank == 0 else (0, 0, 0, 0)
            log_probability = math.log(max(probability, _MIN_PROBABILITY))
            relation_scores = (relation * (1 - arc_risk), relation * (arc_risk == 0), attachment_score)
            rows.append((log_probability, *relation_scores, *predicted, 0, 0, 0, 0))
        log_residual = math.log(max(1 - sum(distribution.values()), _MIN_PROBABILITY))
        rows.append(
            (0, -predicted_relation * (1 - arc_risk), 0, 0, 0, 0, 0, 0, 1, log_residual, arc_risk, upos_risk)
        )
        word_ids += [word_id] * (len(distribution) + 1)
        values += [*distribution, None]
    return TagRows(
        np.array(word_ids), values, dict(zip(_FEATURE_NAMES, np.array(rows, float).T, strict=True))
    )
