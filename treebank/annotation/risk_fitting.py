"""Fit the risk model to the states that a simulated annotator passes through on dev."""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from treebank.annotation.draft import Draft
from treebank.annotation.effort import MEASURED_RISKS
from treebank.annotation.log_linear import Choices, fit_weights
from treebank.annotation.posterior import Evidence
from treebank.annotation.risk_model import REVIEWED_COLUMNS, ReviewPolicy, RiskModel
from treebank.annotation.simulated_annotator import correct_cell, count_errors, is_wrong
from treebank.trees.analysis import Parse, list_arcs
from treebank.trees.cells import ARC, Cell
from treebank.trees.sentence import BLANK, Sentence

_MAX_REVIEW_STATES = 2000  # a review has about one for each sentence and each wrong arc
_MAX_SENTENCE_WORDS = 150
_MIN_FITTED_RISK = 0.02  # the simulated annotator leaves errors below it


class ReviewState(NamedTuple):
    """A state of a simulated review, which lasts until the next is requested."""

    draft: Draft
    peak_risks: dict[Cell, float]  # the highest risk of each cell so far
    next_risk: float  # the peak risk of the error that is corrected next; 0 in the last state
    actions: Counter[str]  # so far, by column


def iter_review_states(
    parse: Parse, gold: Sentence, policy: ReviewPolicy, min_risk: float
) -> Iterator[ReviewState]:
    """Correct the errors of `parse` in order of peak risk, down to `min_risk`, and yield each state.

    A review at any higher threshold ends in the first state whose `next_risk` is below that threshold.
    """
    draft = Draft(parse.sentence, Evidence.from_parse(parse), policy)
    peak_risks, actions = defaultdict[Cell, float](float), Counter[str]()
    while True:
        risks = draft.compute_risks()
        peak_risks.update([(cell, risk) for cell, risk in risks.items() if risk > peak_risks[cell]])
        wrong_cells = (cell for cell in risks if is_wrong(draft.sentence, gold, cell))
        cell = max(wrong_cells, key=peak_risks.__getitem__, default=None)
        if cell is None or peak_risks[cell] < min_risk:
            yield ReviewState(draft, peak_risks, 0, actions)
            return
        yield ReviewState(draft, peak_risks, peak_risks[cell], actions)
        actions[cell.column] += correct_cell(draft, gold, cell)


def sample_for_fitting(parses: Sequence[Parse], gold: Sequence[Sentence]) -> list[int]:
    """Return the indices of a fixed random sample of `parses`, whose simulated review has a bounded cost."""
    indices, state_count = [], 0
    for index in random.Random(0).sample(range(len(parses)), len(parses)):
        if state_count < _MAX_REVIEW_STATES and len(gold[index].words) <= _MAX_SENTENCE_WORDS:
            indices.append(index)
            state_count += 1 + len(set(list_arcs(gold[index])) - set(parses[index].ensemble.tree))
    return indices


def fit_risk_model(parses: Sequence[Parse], gold: Sequence[Sentence], prior: RiskModel) -> RiskModel:
    """Return `prior` with its weights fitted to `parses` of the words of `gold`."""
    examples = collect_examples(parses, gold, prior)
    weights = {column: fit_weights(examples[column], prior.weights[column]) for column in REVIEWED_COLUMNS}
    return RiskModel(weights, prior.statistics)


def collect_examples(
    parses: Sequence[Parse], gold: Sequence[Sentence], model: RiskModel
) -> dict[str, list[Choices]]:
    """Return the training data of each column from a review under `model`. Each sentence has weight 1."""
    examples: dict[str, list[Choices]] = {column: [] for column in REVIEWED_COLUMNS}
    policy = ReviewPolicy.from_min_risk(1, model)
    for parse, tree in zip(parses, gold, strict=True):
        states = [
            dict(_iter_choices(state.draft, tree, has_tags=bool(parse.tag_candidates)))
            for state in iter_review_states(parse, tree, policy, _MIN_FITTED_RISK)
        ]
        for state in states:
            for column, choices in state.items():
                examples[column].append(choices._replace(weight=1 / len(states)))
    return examples


def _iter_choices(draft: Draft, gold: Sentence, has_tags: bool) -> Iterator[tuple[str, Choices]]:
    """Yield the training rows of the open cells of each column."""
    (_, arc_features, features, _), gold_arcs = draft.posterior.arc_inference, list_arcs(gold)
    if arc_features.unanswered_words:
        labels = [arc == gold_arcs[arc.word - 1] for arc in arc_features.candidates]
        labels += [
            gold_arcs[word - 1] not in arc_features.candidates for word in arc_features.unanswered_words
        ]
        yield ARC, Choices(features, arc_features.words, labels, 1)
    for column in REVIEWED_COLUMNS[1:] if has_tags else ():
        rows = draft.posterior.get_tag_rows(column)
        cells = list(zip(rows.words.tolist(), rows.values, strict=True))
        expected = {word_id: getattr(word, column) for word_id, word in enumerate(gold.words, 1)}
        listed = {word_id: value for word_id, value in cells if value == expected[word_id]}
        is_used = [
            (column, expected[word_id]) != ("lemma", BLANK)
            and Cell(word_id, column) not in draft.manual_cells
            for word_id, _ in cells
        ]
        if any(is_used):
            labels = [
                value == listed.get(word_id)
                for (word_id, value), used in zip(cells, is_used, strict=True)
                if used
            ]
            features = {name: values[is_used] for name, values in rows.features.items()}
            yield column, Choices(features, rows.words[is_used], labels, 1)


def measure_effort(parse: Parse, gold: Sentence, model: RiskModel) -> np.ndarray:
    """Return the counts of `EffortCurves` for a review of `parse`."""
    counts = np.zeros((len(REVIEWED_COLUMNS), len(MEASURED_RISKS), 3), int)
    thresholds, word_ids = deque(enumerate(MEASURED_RISKS)), range(1, len(gold.words) + 1)
    for state in iter_review_states(parse, gold, ReviewPolicy.from_min_risk(1, model), MEASURED_RISKS[-1]):
        final = []
        while thresholds and thresholds[0][1] > state.next_risk:
            final.append(thresholds.popleft())
        for column_index, column in enumerate(REVIEWED_COLUMNS if final else ()):
            error_count = count_errors(state.draft.sentence, gold, column)
            risks = np.array([state.peak_risks[Cell(word_id, column)] for word_id in word_ids])
            for index, min_risk in final:
                counts[column_index, index] = error_count, (risks >= min_risk).sum(), state.actions[column]
    return counts
