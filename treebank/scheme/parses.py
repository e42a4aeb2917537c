"""Restrict a parse to the labels of a scheme."""

from dataclasses import replace

from treebank.scheme.checks import Scheme
from treebank.trees.analysis import ROOT_RELATION, Analysis, Arc, Parse, combine_analyses, replace_arcs
from treebank.trees.sentence import BLANK, UNSPECIFIED
from treebank.trees.spacing import join_items
from treebank.trees.tag_candidates import Distribution, TagCandidates, UposCandidate, list_certain_candidates


def restrict_parse(parse: Parse, scheme: Scheme) -> Parse:
    """Return `parse` with only allowed labels, in its tree and among its alternatives.

    A subtype that the scheme lacks becomes its base relation. Any other label gives way to the most
    probable allowed one, which keeps its own probability.
    """
    analyses = {name: _restrict_analysis(analysis, scheme) for name, analysis in parse.analyses.items()}
    if any(analyses[name] is not analysis for name, analysis in parse.analyses.items()):
        ensemble = combine_analyses(list(analyses.values()))
        sentence = replace_arcs(parse.sentence, ensemble.tree)
        parse = replace(parse, sentence=sentence, analyses=analyses, ensemble=ensemble)
    all_candidates = list(parse.tag_candidates or list_certain_candidates(parse.sentence))
    for index, word in enumerate(parse.sentence.words):
        all_candidates[index] = candidates = _restrict_candidates(all_candidates[index], scheme)
        upos, best = next(iter(candidates.items()))
        if upos != word.upos:
            word.lemma = next(iter(best.lemma))
        probabilities = {"upos": best.probability, "feats": next(iter(best.feats.values()))}
        for column, value in (("upos", upos), ("xpos", best.xpos), ("feats", next(iter(best.feats)))):
            if value != getattr(word, column) and column in parse.tag_confidences:
                parse.tag_confidences[column][index] = probabilities.get(column, 0.0)
            setattr(word, column, value)
    return replace(parse, tag_candidates=all_candidates)


def _restrict_analysis(analysis: Analysis, scheme: Scheme) -> Analysis:
    allowed = scheme.relations
    if all(arc.deprel in allowed for arc in analysis.arcs):
        return analysis
    arcs: dict[Arc, float] = {}
    for arc, probability in analysis.arcs.items():
        mapped = arc if arc.deprel in allowed else arc._replace(deprel=arc.deprel.partition(":")[0])
        if mapped.deprel in allowed:
            arcs[mapped] = arcs.get(mapped, 0.0) + probability
    deprels = []
    for word, head, _ in analysis.tree:
        preferred = UNSPECIFIED if head else ROOT_RELATION
        fallback = preferred if preferred in allowed else min(allowed)
        matching = (arc for arc in arcs if arc.word == word and arc.head == head)
        best = max(matching, key=arcs.__getitem__, default=Arc(word, head, fallback))
        arcs.setdefault(best, 0.0)
        deprels.append(best.deprel)
    return replace(analysis, deprels=deprels, arcs=arcs)


def _restrict_candidates(candidates: TagCandidates, scheme: Scheme) -> TagCandidates:
    restricted = {
        upos: UposCandidate(
            candidate.probability,
            candidate.xpos if scheme.allows_tag("xpos", candidate.xpos) else BLANK,
            _restrict_bundles(candidate.feats, upos, scheme),
            candidate.lemma,
        )
        for upos, candidate in candidates.items()
        if scheme.allows_tag("upos", upos)
    }
    if restricted:
        return restricted
    fallback = "X" if scheme.allows_tag("upos", "X") else BLANK
    return {fallback: UposCandidate(0.0, BLANK, {BLANK: 0.0}, next(iter(candidates.values())).lemma)}


def _restrict_bundles(bundles: Distribution, upos: str, scheme: Scheme) -> Distribution:
    """Return `bundles` without the features that `upos` may not have, merging those that become equal."""
    restricted: Distribution = {}
    for bundle, probability in bundles.items():
        if unknown := scheme.list_unknown_features(bundle, upos):
            bundle = join_items(item for item in bundle.split("|") if item not in unknown)
        restricted[bundle] = restricted.get(bundle, 0.0) + probability
    return restricted
