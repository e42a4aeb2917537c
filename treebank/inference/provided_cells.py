"""Make a parse obey the provided cells of its sentence.

The parsers and the tagger already condition on those cells, as far as they know the labels. This module
guarantees the result for any label and any model.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from treebank.trees.analysis import (
    ROOT_RELATION,
    Analysis,
    Arc,
    Parse,
    allows_arc,
    build_arc_matrix,
    combine_analyses,
    get_required_head,
    mask_other_heads,
    replace_arcs,
)
from treebank.trees.decoding import decode_best_tree
from treebank.trees.provided import PROVIDED_TAG_COLUMNS, list_provided_columns
from treebank.trees.sentence import BLANK, UNSPECIFIED, Word
from treebank.trees.tag_candidates import TagCandidates, UposCandidate, list_certain_candidates

_UNLISTED_LIKELIHOOD = 1e-4  # of a provided value under a UPOS whose candidates lack it
_MIN_UPOS_PRIOR = 1e-3  # above that, so that a provided value outweighs a confident tagger
# The parsers see no tags. Where the tagger misreads a word, their arc for it is wrong about half of the time.
_MISREAD_ARC_WEIGHT = 0.5


def apply_provided_cells(parse: Parse, provided: Sequence[Word], predicted_upos: Sequence[str]) -> Parse:
    """Return `parse` with the `provided` cells, and with the most probable consistent value in the others.

    `predicted_upos` is the tagger's prediction from the words alone.
    """
    words, all_candidates = [], []
    confidences = {column: list(values) for column, values in parse.tag_confidences.items()}
    for index, candidates in enumerate(parse.tag_candidates or list_certain_candidates(parse.sentence)):
        word, columns = parse.sentence.words[index], list_provided_columns(provided[index])
        if any(column in PROVIDED_TAG_COLUMNS for column in columns):
            candidates = _condition_candidates(candidates, provided[index])
            upos, best = next(iter(candidates.items()))
            tagged = replace(
                best.build_word(word.form, upos), head=word.head, deprel=word.deprel, misc=word.misc
            )
            for column, values in confidences.items():
                if getattr(tagged, column) != getattr(word, column):
                    # For a provided cell, this bounds the tagger's own probability of its value.
                    values[index] = 1 - values[index] if column in columns else _get_probability(best, column)
            word = tagged
        words.append(word)
        all_candidates.append(candidates)
    misread_ids = {
        word_id for word_id, word in enumerate(words, 1) if word.upos != predicted_upos[word_id - 1]
    }
    analyses = {
        name: _condition_analysis(analysis, provided, misread_ids)
        for name, analysis in parse.analyses.items()
    }
    ensemble = combine_analyses(list(analyses.values()))
    return replace(
        parse,
        sentence=replace_arcs(replace(parse.sentence, words=words, provided=provided), ensemble.tree),
        analyses=analyses,
        ensemble=ensemble,
        tag_confidences=confidences,
        tag_candidates=all_candidates,
    )


def _condition_candidates(candidates: TagCandidates, provided: Word) -> TagCandidates:
    """Return `candidates` with the provided tags, and with the UPOS tags ranked by Bayes' rule."""
    if provided.upos != BLANK:
        fallback = UposCandidate(0.0, BLANK, {BLANK: 0.0}, next(iter(candidates.values())).lemma)
        candidates = {provided.upos: candidates.get(provided.upos, fallback)._replace(probability=1.0)}
    weights = {
        upos: max(candidate.probability, _MIN_UPOS_PRIOR) * _compute_likelihood(candidate, provided)
        for upos, candidate in candidates.items()
    }
    scale = min(sum(candidate.probability for candidate in candidates.values()), 1.0) / sum(weights.values())
    return {
        upos: UposCandidate(
            weights[upos] * scale,
            candidates[upos].xpos if provided.xpos == BLANK else provided.xpos,
            candidates[upos].feats if provided.feats == BLANK else {provided.feats: 1.0},
            candidates[upos].lemma if provided.lemma == BLANK else {provided.lemma: 1.0},
        )
        for upos in sorted(weights, key=weights.__getitem__, reverse=True)
    }


def _compute_likelihood(candidate: UposCandidate, provided: Word) -> float:
    likelihood = 1.0
    for value, distribution in (
        (provided.xpos, {candidate.xpos: 1.0}),
        (provided.feats, candidate.feats),
        (provided.lemma, candidate.lemma),
    ):
        if value != BLANK:
            likelihood *= max(distribution.get(value, 0.0), _UNLISTED_LIKELIHOOD)
    return likelihood


def _get_probability(candidate: UposCandidate, column: str) -> float:
    """Return the probability that the best value of `column` under the UPOS of `candidate` is correct."""
    distribution = {"feats": candidate.feats, "lemma": candidate.lemma}.get(column)
    return candidate.probability * (next(iter(distribution.values())) if distribution else 1.0)


def _condition_analysis(
    analysis: Analysis, provided: Sequence[Word], misread_ids: Collection[int]
) -> Analysis:
    """Return `analysis` with only the arcs that `provided` allows. A complete provided arc is certain."""
    arcs: dict[Arc, float] = {}
    for arc, probability in _discount_arcs(analysis.arcs, misread_ids).items():
        word = provided[arc.word - 1]
        relabeled = arc if word.deprel == BLANK else arc._replace(deprel=word.deprel)
        if allows_arc(word, relabeled):
            arcs[relabeled] = arcs.get(relabeled, 0.0) + probability
    scores, deprels = build_arc_matrix(arcs, len(provided), missing_score=-1.0)
    heads = analysis.heads
    if any(get_required_head(word) not in (None, head) for word, head in zip(provided, heads, strict=True)):
        mask_other_heads(scores, provided)
        heads = decode_best_tree(scores)
    tree = []
    for word_id, (word, head) in enumerate(zip(provided, heads, strict=True), 1):
        deprel = deprels.get((word_id, head), UNSPECIFIED if head else ROOT_RELATION)
        tree.append(arc := Arc(word_id, head, deprel if word.deprel == BLANK else word.deprel))
        is_certain = word.deprel != BLANK and get_required_head(word) is not None
        arcs[arc] = 1.0 if is_certain else arcs.get(arc, 0.0)
    unconditioned = analysis.unconditioned or analysis
    return replace(
        analysis,
        heads=heads,
        deprels=[arc.deprel for arc in tree],
        arcs=arcs,
        unconditioned=replace(unconditioned, arcs=_discount_arcs(unconditioned.arcs, misread_ids)),
    )


def _discount_arcs(arcs: Mapping[Arc, float], misread_ids: Collection[int]) -> dict[Arc, float]:
    return {
        arc: value * (_MISREAD_ARC_WEIGHT if arc.word in misread_ids else 1.0) for arc, value in arcs.items()
    }
