"""Load the evidence of a stored parse, and record what annotators decide about its cells."""

from collections.abc import Collection, Mapping
from functools import partial

from sqlalchemy.orm import Session

from treebank.annotation.posterior import Evidence
from treebank.storage.review import (
    find_cell_decisions,
    read_lexicon_rules,
    read_tag_candidates,
    replace_cell_decisions,
)
from treebank.storage.sentences import decode_revision, read_analyses
from treebank.storage.tables.core import RevisionRow
from treebank.trees.analysis import Analysis
from treebank.trees.cells import Cell
from treebank.trees.sentence import Sentence
from treebank.trees.tag_candidates import TagCandidates, list_certain_candidates


def load_evidence(
    session: Session, sentence_id: int, tree: Sentence, analyses: Mapping[str, Analysis]
) -> Evidence:
    """Return `analyses` with the tag candidates and the earlier decisions for the words of `tree`."""
    stored = read_tag_candidates(session, {sentence_id: tree}).get(sentence_id)
    rules = read_lexicon_rules(session, tree.forms)
    candidates = list(map(rules.restrict_candidates, tree.words, stored or list_certain_candidates(tree)))
    return Evidence(analyses, candidates, tree.forms, partial(find_cell_decisions, session, sentence_id))


def load_original_parse(
    session: Session, sentence_id: int, tree: Sentence
) -> tuple[Sentence, list[TagCandidates]] | None:
    """Return the sentence's first parse and its tag candidates, or None if `tree` has other words."""
    parsed = decode_revision(session.get_one(RevisionRow, (sentence_id, 1)))
    if parsed.forms != tree.forms:
        return None
    candidates = read_tag_candidates(session, {sentence_id: tree}).get(sentence_id)
    return parsed, candidates or list_certain_candidates(parsed)


def record_cell_decisions(
    session: Session, sentence_id: int, tree: Sentence | None, reviewed_cells: Collection[Cell]
) -> None:
    """Make the `reviewed_cells` of `tree` the sentence's decisions. Without a tree, it has none."""
    decisions = {}
    if (
        tree
        and reviewed_cells
        and (analyses := read_analyses(session, sentence_id))
        and (original := load_original_parse(session, sentence_id, tree))
    ):
        _, candidates = original
        decisions = Evidence(analyses, candidates, tree.forms).preferences.list_decisions(
            tree, reviewed_cells
        )
    replace_cell_decisions(session, sentence_id, decisions)
