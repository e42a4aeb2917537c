"""Candidate arcs of the unanswered words, and their features for the log-linear arc model.

A feature is a vector with one row for each candidate arc, followed by one "none of these" row for each
unanswered word.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from treebank.annotation.label_statistics import LabelStatistics
from treebank.trees.analysis import Analysis, Arc
from treebank.trees.decoding import Matrix
from treebank.trees.sentence import Sentence

Answers = Mapping[int, Arc]  # by word id

_MAX_UNLISTED_PROBABILITY = 1e-3  # for an arc that is missing from a parser's analysis
_MIN_RESIDUAL_PROBABILITY = 1e-6
# Relations of which a head normally has at most one dependent.
_UNIQUE_RELATIONS = ("nsubj", "csubj", "obj", "iobj", "ccomp", "xcomp", "cop", "det", "case", "cc", "mark")


class ArcFeatures:
    """The candidate arcs of one sentence and their features. `words` holds the word id of each row."""

    def __init__(
        self,
        initial_tree: Sequence[Arc],
        analyses: Sequence[Analysis],
        parser_arcs: Sequence[Arc],
        answers: Answers,
        tagged: Sentence,
        statistics: LabelStatistics,
        upos_risks: Sequence[float],
    ) -> None:
        """Take the candidates from `parser_arcs`, and the current tags from `tagged`.

        `upos_risks` has the error probability of each UPOS, or is empty.
        """
        self._tagged, self._statistics = tagged, statistics
        self._upos_risks = np.array([0, *(upos_risks or [0] * len(initial_tree))])
        self._initial_tree, self._analyses, self._answers = initial_tree, analyses, answers
        self._corrections = [
            (initial_tree[word - 1], arc) for word, arc in answers.items() if arc != initial_tree[word - 1]
        ]
        self._repairs = _propose_repairs(initial_tree, self._corrections)
        repair_arcs = (arc for arcs in self._repairs.values() for arc in arcs)
        all_arcs = dict.fromkeys([*initial_tree, *parser_arcs, *repair_arcs])
        self.candidates = [arc for arc in all_arcs if arc.word not in answers]
        self.unanswered_words = [arc.word for arc in initial_tree if arc.word not in answers]
        self.words = np.array([arc.word for arc in self.candidates] + self.unanswered_words, dtype=np.intp)
        self._heads = np.array([arc.head for arc in self.candidates], dtype=np.intp)
        self._node_count = len(initial_tree) + 1
        self._rows = {arc: row for row, arc in enumerate(self.candidates)}
        # Each candidate's and then each answer's relation, and whether a head has it at most once.
        relation_ids: dict[str, int] = {}
        self._relation_ids = np.array(
            [
                relation_ids.setdefault(arc.deprel, len(relation_ids))
                for arc in (*self.candidates, *answers.values())
            ],
            dtype=np.intp,
        )
        is_unique = [name.partition(":")[0] in _UNIQUE_RELATIONS for name in relation_ids]
        self._is_unique = np.array(is_unique)[self._relation_ids]
        self._answered = np.array([arc[:2] for arc in answers.values()], dtype=np.intp).reshape(-1, 2).T

    def compute_unary_features(self) -> dict[str, Matrix]:
        """Return the features that do not depend on the other words' arc probabilities."""
        candidate_count = len(self.candidates)
        is_none_row = np.arange(len(self.words)) >= candidate_count
        is_initial = self._mark_rows(self._initial_tree)
        by_parser = np.array([self._get_row_probabilities(analysis) for analysis in self._analyses])
        mean, geometric = np.log(by_parser.mean(axis=0)), np.log(by_parser).mean(axis=0)
        return {
            "mean": mean * ~is_none_row,
            "geometric_mean": geometric * ~is_none_row,
            "none_bias": is_none_row.astype(float),
            "none_mean": mean * is_none_row,
            "none_geometric_mean": geometric * is_none_row,
            "initial_arc": is_initial,
            **self._compute_parser_features(by_parser, is_initial),
            **self._compute_label_features(is_initial, is_none_row.astype(float)),
            "parser_reliability": np.log(
                (self._compute_parser_weights()[:, self.words] * by_parser).sum(axis=0)
            )
            - mean,
            **{name: self._mark_rows(arcs) for name, arcs in self._repairs.items()},
            **{
                name: is_initial * words[self.words]
                for name, words in self._compute_context_features().items()
            },
        }

    def compute_pairwise_features(self, probabilities: Matrix) -> dict[str, Matrix]:
        """Return features for each candidate's conflicts with other words' arcs under `probabilities`,
        `[rows]`.
        """
        candidate_count, size = len(self.candidates), self._node_count
        words, heads, candidate_probabilities = (
            self.words[:candidate_count],
            self._heads,
            probabilities[:candidate_count],
        )
        arcs = np.zeros((size, size))  # [dependent, head]
        np.add.at(arcs, (words, heads), candidate_probabilities)
        arcs[tuple(self._answered)] = 1
        # A summed-area table over [left end, right end] counts the arcs with exactly one end inside a span.
        sums = np.zeros((size + 1, size + 1))
        sums[1:, 1:] = np.triu(arcs + arcs.T).cumsum(axis=0).cumsum(axis=1)
        left, right = np.minimum(words, heads), np.maximum(words, heads)
        crossings = sums[left, right] - sums[left, left + 1]
        crossings += (
            sums[right, size] - sums[right, right + 1] - sums[left + 1, size] + sums[left + 1, right + 1]
        )
        second_roots = (arcs[:, 0].sum() - arcs[words, 0]) * (heads == 0)
        slots = self._relation_ids * size + np.concatenate([heads, self._answered[1]])
        weights = np.concatenate([candidate_probabilities, np.ones(len(self._answers))]) * self._is_unique
        duplicate_counts = (np.bincount(slots, weights)[slots] - weights)[:candidate_count]
        conflicts = {
            "crossings": np.minimum(crossings, 1),
            "cycles": arcs[heads, words] + (arcs @ arcs)[heads, words] + second_roots,
            "duplicate_relations": duplicate_counts,
        }
        return {name: self._pad_rows(values) for name, values in conflicts.items()}

    def _compute_parser_features(self, by_parser: Matrix, is_initial: Matrix) -> dict[str, Matrix]:
        """Return features of how the parsers' probabilities, `[parser, row]`, support each candidate."""
        count, words = len(self.candidates), self.words[: len(self.candidates)]
        by_parser, mean = by_parser[:, :count], by_parser[:, :count].mean(axis=0)
        head_ids = words * self._node_count + self._heads
        relation_ids = self._relation_ids[:count] * self._node_count + words
        uncertainty = 1 - np.bincount(words, mean * is_initial[:count], self._node_count)
        uncertainty[[0, *self._answers]] = 0
        features = {
            "first_parser": np.log(by_parser[0] / by_parser[-1]),
            "probability": mean,
            "min_probability": by_parser.min(axis=0),
            "head_marginal": np.log(np.bincount(head_ids, mean)[head_ids]),
            "relation_marginal": np.log(np.bincount(relation_ids, mean)[relation_ids]),
            "distance": np.log(np.abs(words - self._heads)) * (self._heads > 0),
            "sentence_uncertainty": is_initial[:count] * uncertainty.mean(),
            "head_uncertainty": is_initial[:count] * uncertainty[self._heads],
            "neighbor_uncertainty": is_initial[:count] * np.convolve(uncertainty, [1, 0, 1])[1:-1][words],
        }
        return {name: self._pad_rows(values) for name, values in features.items()}

    def _compute_label_features(self, is_initial: Matrix, is_none_row: Matrix) -> dict[str, Matrix]:
        """Return features of the relations, and of how they fit the UPOS of the words that they connect."""
        words, score_arc = self._tagged.words, self._statistics.score_arc
        rows = [
            score_arc(
                deprel,
                words[word - 1].upos,
                words[word - 1].feats,
                words[head - 1].upos if head else "",
                word < head,
            )
            for word, head, deprel in self.candidates
        ]
        by_upos, by_attachment, head_fit, by_features = map(self._pad_rows, np.reshape(rows, (-1, 4)).T)
        upos_risk = self._upos_risks[self.words]
        relations = np.array(["", *(arc.deprel for arc in self._initial_tree)])[self.words]
        return {
            "relation_by_upos": by_upos * (1 - upos_risk),
            "relation_by_attachment": by_attachment,
            "attachment_by_relation": head_fit,
            "relation_by_features": by_features,
            "initial_by_upos_risk": is_initial * np.sqrt(upos_risk),
            "initial_by_head_upos_risk": is_initial * self._pad_rows(np.sqrt(self._upos_risks[self._heads])),
            "none_by_upos_risk": is_none_row * np.sqrt(upos_risk),
            **{f"initial={name}": is_initial * (relations == name) for name in np.unique(relations).tolist()},
        }

    def _mark_rows(self, arcs: Sequence[Arc]) -> Matrix:
        """Return 1 for the row of each of `arcs`, and 0 for the others."""
        values = np.zeros(len(self.words))
        values[[self._rows[arc] for arc in arcs if arc in self._rows]] = 1
        return values

    def _pad_rows(self, candidate_values: Sequence[float] | Matrix) -> Matrix:
        """Append a zero for each "none of these" row."""
        return np.concatenate([candidate_values, np.zeros(len(self.unanswered_words))])

    def _get_row_probabilities(self, analysis: Analysis) -> Matrix:
        """Return one parser's probability for each row, with smoothing for arcs that it does not list."""
        candidate_count = len(self.candidates)
        listed = self._pad_rows([analysis.arcs.get(arc, 0.0) for arc in self.candidates])
        residual = np.maximum(1 - np.bincount(self.words, listed), _MIN_RESIDUAL_PROBABILITY)[self.words]
        residual[:candidate_count] = np.minimum(residual[:candidate_count] / 3, _MAX_UNLISTED_PROBABILITY)
        return np.where(listed > 0, listed, residual)

    def _compute_parser_weights(self) -> Matrix:
        """Return mixture weights, `[parser, word]`, from each parser's likelihood of adjacent answered
        arcs.
        """
        size = self._node_count
        endpoints = np.zeros((size, size))  # [word, node]
        all_heads = (
            [arc.head for arc in self._initial_tree],
            *(analysis.heads for analysis in self._analyses),
        )
        for nodes in (range(1, size), *all_heads):
            endpoints[range(1, size), nodes] = 1
        is_adjacent = endpoints[self._answered[0]] @ endpoints.T > 0
        likelihoods = [
            [analysis.arcs.get(arc, 0) for arc in self._answers.values()] for analysis in self._analyses
        ]
        log_likelihoods = np.log(np.array(likelihoods) + 0.05) @ is_adjacent
        weights = np.exp(log_likelihoods - log_likelihoods.max(axis=0))
        return weights / weights.sum(axis=0)

    def _compute_context_features(self) -> dict[str, Matrix]:
        """Return features of the answers near each word, indexed by word id. Parser errors occur in
        clusters.
        """
        heads = np.array([0, *(arc.head for arc in self._initial_tree)])
        reattached, relabeled, confirmed, dependent_added, dependent_removed, dependent_confirmed = np.zeros(
            (6, self._node_count)
        )
        for word, arc in self._answers.items():
            old = self._initial_tree[word - 1]
            (confirmed if arc == old else relabeled if arc.head == old.head else reattached)[word] = 1
            if arc == old:
                dependent_confirmed[arc.head] = 1
            else:
                dependent_added[arc.head] = dependent_removed[old.head] = 1
        corrected = reattached + relabeled
        return {
            "head_reattached": reattached[heads],
            "head_relabeled": relabeled[heads],
            "head_confirmed": confirmed[heads],
            "dependent_added": dependent_added,
            "dependent_removed": dependent_removed,
            "dependent_confirmed": dependent_confirmed,
            "sibling_corrected": dependent_removed[heads],
            "neighbor_corrected": np.convolve(corrected, [1, 0, 1])[1:-1],
            "corrections": np.full(self._node_count, np.log1p(corrected.sum())),
            "length": np.full(self._node_count, np.log(self._node_count / 20)),
        }


def _propose_repairs(initial_tree: Sequence[Arc], corrections: list[tuple[Arc, Arc]]) -> dict[str, list[Arc]]:
    """Return, by feature name, the arcs that a corrected head suggests, even if no parser lists them."""
    repairs: dict[str, list[Arc]] = {
        "head_swap": [],
        "reattached_to_swapped_head": [],
        "reattached_with_sibling": [],
    }
    for old, new in corrections:
        for arc in initial_tree if new.head != old.head else ():
            if arc.word == new.head and arc.head == old.word:
                repairs["head_swap"].append(old._replace(word=arc.word))
                repairs["reattached_to_swapped_head"] += [
                    dependent._replace(head=arc.word)
                    for dependent in initial_tree
                    if dependent.head == old.word and dependent != arc
                ]
            elif arc.head == old.head != 0 and new.head not in (0, arc.word):
                repairs["reattached_with_sibling"].append(arc._replace(head=new.head))
    return repairs
