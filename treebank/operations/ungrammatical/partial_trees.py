"""Export the reliable fragments of queued sentences. A fragmenter is optional, and cuts more arcs."""

from collections.abc import Iterator

from more_itertools import chunked
from sqlalchemy import select

from treebank.enums import State
from treebank.operations.corpora import exporter
from treebank.project import Project
from treebank.storage.database import open_snapshot_session
from treebank.storage.sentences import read_batch_analyses
from treebank.storage.tables.diagnoses import DiagnosisRow
from treebank.trees.analysis import Analysis
from treebank.trees.sentence import Sentence
from treebank.ungrammatical.fragments import Fragments

_BATCH_SENTENCES = 1000


def iter_queued_fragments(
    project: Project, corpus: str | None = None, min_confidence_percent: float = 90
) -> Iterator[Sentence]:
    """Yield a partial tree for each queued sentence.

    An arc is kept if every parser gives it at least `min_confidence_percent` and no fragmenter has cut
    it.
    """
    with open_snapshot_session(project.sessions) as session:
        records = exporter.iter_export_records(
            session, exporter.ExportFilter((State.QUEUED,), corpus=corpus), enhanced=False
        )
        for chunk in chunked(records, _BATCH_SENTENCES):
            sentence_ids = [row.id for _, row in chunk]
            analyses = read_batch_analyses(session, sentence_ids)
            diagnosis_rows = session.scalars(
                select(DiagnosisRow).where(DiagnosisRow.sentence_id.in_(sentence_ids))
            )
            diagnoses = {diagnosis.sentence_id: diagnosis for diagnosis in diagnosis_rows}
            for tree, row in chunk:
                matching_analyses = [
                    analysis
                    for analysis in analyses[row.id].values()
                    if len(analysis.heads) == len(tree.words)
                ]
                yield _cut_unreliable_arcs(
                    tree, matching_analyses, diagnoses.get(row.id), min_confidence_percent / 100
                )


def _cut_unreliable_arcs(
    tree: Sentence, analyses: list[Analysis], diagnosis: DiagnosisRow | None, min_probability: float
) -> Sentence:
    unreliable_words = {
        arc.word
        for arc in Analysis.from_sentence(tree).tree
        if not analyses
        or any(
            analysis.tree[arc.word - 1] != arc or analysis.arcs[arc] < min_probability
            for analysis in analyses
        )
    }
    if diagnosis and len(diagnosis.heads) == len(tree.words):
        unreliable_words |= diagnosis.find_cut_words(tree.heads)
    return Fragments(tree, frozenset(unreliable_words)).build_partial_tree()
