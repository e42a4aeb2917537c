"""The posterior over the arcs and tags of one sentence, given the parse and what the annotator has fixed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from treebank.annotation.arc_features import Answers, ArcFeatures
from treebank.annotation.arc_model import ArcPosterior, run_mean_field
from treebank.annotation.log_linear import Features, compute_probabilities, compute_scores
from treebank.annotation.preferences import DecisionLookup, Preferences, find_no_decisions
from treebank.annotation.risk_model import RiskModel
from treebank.annotation.tag_features import TagRows, build_tag_rows
from treebank.trees.analysis import Analysis, Arc, Parse, allows_arc, combine_analyses, list_arcs
from treebank.trees.cells import ARC, Cell
from treebank.trees.sentence import Sentence, Word
from treebank.trees.tag_candidates import Distribution, TagCandidates, list_certain_candidates

_MIN_ARC_PROBABILITY = 0.003


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known about a sentence's words before an annotator acts. All of it may be empty."""

    analyses: Mapping[str, Analysis] = field(default_factory=dict)  # of the parsers, or of two annotators
    tag_candidates: Sequence[TagCandidates] = ()
    forms: Sequence[str] = ()
    find_decisions: DecisionLookup = find_no_decisions

    @classmethod
    def from_parse(cls, parse: Parse, find_decisions: DecisionLookup = find_no_decisions) -> "Evidence":
        """Return the evidence in `parse`."""
        candidates = parse.tag_candidates or list_certain_candidates(parse.sentence)
        return cls(parse.analyses, candidates, parse.sentence.forms, find_decisions)

    @cached_property
    def arcs(self) -> list[Arc]:
        """The candidate arcs: each analysis's tree, and the other arcs that one finds probable enough."""
        analyses = self.analyses.values()
        probable = (
            arc
            for analysis in analyses
            for arc, value in analysis.arcs.items()
            if value >= _MIN_ARC_PROBABILITY
        )
        return list(dict.fromkeys([*(arc for analysis in analyses for arc in analysis.tree), *probable]))

    @cached_property
    def preferences(self) -> Preferences:
        """The earlier decisions on the words and constructions of the parse."""
        tree = combine_analyses(list(self.analyses.values())).tree if self.tag_candidates else []
        return Preferences(self.forms, tree, self.tag_candidates, self.find_decisions)


class ArcInference(NamedTuple):
    """The result of mean-field inference, with the inputs that change between the steps of a draft."""

    inputs: object
    rows: ArcFeatures
    features: Features
    probabilities: dict[Arc, float]


@dataclass(eq=False)
class Posterior:
    """The probabilities for one state of a draft. Each part is computed when it is first needed."""

    sentence: Sentence
    initial_tree: Sequence[Arc]  # before any answer
    evidence: Evidence
    model: RiskModel
    answers: Answers
    fixed_cells: Collection[Cell]
    last_inference: ArcInference | None = None  # is reused if its inputs are unchanged
    provided: Sequence[Word] = ()  # the cells that came with the sentence, by word
    _tag_rows: dict[str, TagRows] = field(default_factory=dict)
    _tag_distributions: dict[str, list[Distribution]] = field(default_factory=dict)

    @cached_property
    def arc_inference(self) -> ArcInference:
        """The candidate arcs with their features and probabilities."""
        words = self.sentence.words
        upos_risks = [
            0.0 if Cell(word_id, "upos") in self.fixed_cells else 1 - candidates[word.upos].probability
            for word_id, (word, candidates) in enumerate(zip(words, self.tag_candidates, strict=False), 1)
        ]
        tags = [(word.upos, word.feats) for word in words]
        inputs = (self.evidence, list(self.initial_tree), dict(self.answers), tags, upos_risks, self.provided)
        if self.last_inference is None or self.last_inference.inputs != inputs:
            rows = ArcFeatures(
                self.initial_tree,
                list(self.evidence.analyses.values()),
                self.evidence.arcs,
                self.answers,
                self.sentence,
                self.model.statistics,
                upos_risks,
            )
            values, features = run_mean_field(rows, self.model.weights[ARC])
            probabilities = dict(zip(rows.candidates, values.tolist(), strict=False))
            self.evidence.preferences.adjust_arcs(probabilities, self.answers)
            if self.provided:
                probabilities = _condition_arcs(probabilities, self.provided)
            probabilities.update(dict.fromkeys(self.answers.values(), 1.0))
            self.last_inference = ArcInference(inputs, rows, features, probabilities)
        return self.last_inference

    @cached_property
    def arcs(self) -> ArcPosterior:
        """The current tree, and the probability of each candidate arc."""
        return ArcPosterior(list_arcs(self.sentence), self.arc_inference.probabilities)

    @cached_property
    def arc_risks(self) -> list[float]:
        """The error probability of each word's arc."""
        return [1 - self.arcs.arcs.get(arc, 0.0) for arc in self.arcs.tree]

    @cached_property
    def tag_candidates(self) -> list[TagCandidates]:
        """The tagger's candidates, with a fallback for each current UPOS that is not among them."""
        return [
            candidates
            if word.upos in candidates
            else candidates | {word.upos: self.model.statistics.predict_candidate(word, word.upos)}
            for word, candidates in zip(self.sentence.words, self.evidence.tag_candidates, strict=False)
        ]

    def get_tag_rows(self, column: str) -> TagRows:
        """Return the candidate values of the tag `column` and their features."""
        if column not in self._tag_rows:
            fixed_words = {cell.word for cell in self.fixed_cells if cell.column == "upos"}
            self._tag_rows[column] = build_tag_rows(
                column, self.sentence, self.tag_candidates, self.model.statistics, self.arc_risks, fixed_words
            )
        return self._tag_rows[column]

    def get_tag_distribution(self, cell: Cell) -> Distribution:
        """Return the probability of each candidate value of the tag `cell`."""
        if cell.column not in self._tag_distributions:
            rows = self.get_tag_rows(cell.column)
            scores = compute_scores(rows.features, self.model.weights[cell.column])
            distributions: list[Distribution] = [{} for _ in self.sentence.words]
            for word_id, value, probability in zip(
                rows.words.tolist(),
                rows.values,
                compute_probabilities(scores, rows.words).tolist(),
                strict=True,
            ):
                if value is not None:
                    distributions[word_id - 1][value] = probability
            self._tag_distributions[cell.column] = [
                self.evidence.preferences.adjust_tags(Cell(word_id, cell.column), word.upos, distribution)
                for word_id, (word, distribution) in enumerate(
                    zip(self.sentence.words, distributions, strict=True), 1
                )
            ]
        return self._tag_distributions[cell.column][cell.word - 1]

    def predict_tag(self, cell: Cell) -> str:
        """Return the most probable value of the tag `cell`."""
        distribution = self.get_tag_distribution(cell)
        return max(distribution, key=distribution.__getitem__)

    def compute_risks(self, columns: Collection[str]) -> dict[Cell, float]:
        """Return the error probability of each cell in `columns` that has candidates and is not fixed."""
        risks = {}
        for word_id, word in enumerate(self.sentence.words if self.evidence.analyses else (), 1):
            for column in columns:
                cell = Cell(word_id, column)
                if column == ARC and word_id not in self.answers:
                    risks[cell] = self.arc_risks[word_id - 1]
                elif column != ARC and self.evidence.tag_candidates and cell not in self.fixed_cells:
                    risks[cell] = 1 - self.get_tag_distribution(cell).get(getattr(word, column), 0.0)
        return risks


def _condition_arcs(probabilities: Mapping[Arc, float], provided: Sequence[Word]) -> dict[Arc, float]:
    """Return the arcs that `provided` allows, with their probabilities given that the others are wrong."""
    allowed, remaining_mass = {}, [1.0] * len(provided)
    for arc, probability in probabilities.items():
        if allows_arc(provided[arc.word - 1], arc):
            allowed[arc] = probability
        else:
            remaining_mass[arc.word - 1] -= probability
    return {arc: value / max(remaining_mass[arc.word - 1], value, 1e-9) for arc, value in allowed.items()}
