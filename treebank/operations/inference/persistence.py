"""Store parse results as sentences, revisions and analyses."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, delete, select
from sqlalchemy.orm import Session

from treebank.enums import InputFormat, Reason, State
from treebank.formats import conllu
from treebank.inference.passages import SentenceResult
from treebank.operations.inference.postprocessors import get_postprocessor
from treebank.operations.revisions.writer import NewRevision, write_revisions
from treebank.storage.database import allocate_ids, copy_rows
from treebank.storage.names import allocate_unique_names
from treebank.storage.review import store_tag_candidates
from treebank.storage.segmentations import store_segmentations
from treebank.storage.sentences import CORPUS_ORDER
from treebank.storage.tables.core import AnalysisRow, CorpusRow, SentenceRow
from treebank.trees.provided import complete_with_placeholders, list_fixed_cells
from treebank.trees.sentence import compute_text_key

PassageRecord = Row[*tuple[Any, ...]]  # the columns of `sentences`, and the corpus's `format`


def read_waiting_passages(session: Session, job_id: int) -> Sequence[PassageRecord]:
    """Return the passages that are assigned to job `job_id`, in corpus order."""
    query = (
        select(SentenceRow.__table__, CorpusRow.format).join(CorpusRow).where(SentenceRow.job_id == job_id)
    )
    return session.execute(query.order_by(*CORPUS_ORDER)).all()


def store_results(
    session: Session, model_id: int | None, rows: Sequence[PassageRecord], results: list[list[SentenceResult]]
) -> None:
    """Replace the waiting passages `rows` by their sentences, each with its first revision.

    `results` has one list for each row. A passage's first sentence inherits its `id` and `sent_id`,
    and the others get new ones. `model_id` is None for sentences that are queued without a parse.
    """
    passages = list(zip(rows, results, strict=True))
    requested_names = [
        f"{row.sent_id}.{number}"
        for row, passage_results in passages
        for number in range(2, len(passage_results) + 1)
    ]
    new_identifiers = zip(
        allocate_ids(session, SentenceRow, len(requested_names)),
        allocate_unique_names(session, SentenceRow.sent_id, requested_names),
        strict=True,
    )
    sentences, revisions, analyses, results_by_id = [], [], [], {}
    for row, passage_results in passages:
        for result in passage_results:
            sentence_id, sent_id = (
                (row.id, row.sent_id) if result is passage_results[0] else next(new_identifiers)
            )
            keys = {"sentence_id": sentence_id, "model_id": model_id}
            revision, results_by_id[sentence_id] = (
                make_revision(result, sentence_id, 1, sent_id, model_id),
                result,
            )
            revisions.append(revision)
            sentences.append(
                {
                    "id": sentence_id,
                    "sent_id": sent_id,
                    "state": revision.state.value,
                    **_build_sentence_columns(row, result),
                }
            )
            for parser, analysis in result.parse.analyses.items() if result.parse else ():
                analyses.append({**keys, "parser": parser, **analysis.to_dict()})
    session.execute(delete(SentenceRow).where(SentenceRow.id.in_([row.id for row in rows])))
    copy_rows(session, SentenceRow, sentences)
    write_revisions(session, revisions)
    copy_rows(session, AnalysisRow, analyses)
    store_segmentations(session, {key: result.sentence for key, result in results_by_id.items()})
    store_tag_candidates(session, {key: result.parse for key, result in results_by_id.items()})
    get_postprocessor().store_results(session, results_by_id)


def _build_sentence_columns(passage: PassageRecord, result: SentenceResult) -> dict[str, Any]:
    lines_before = passage.text.count("\n", 0, result.start) if passage.format == InputFormat.TEXT else 0
    text = result.sentence.text
    return {
        **{key: getattr(passage, key) for key in ("corpus_id", "document_id", "passage", "opens_paragraph")},
        "start": passage.start + result.start,
        "line": passage.line + lines_before,
        "text": text,
        "text_key": compute_text_key(text),
        "words": len(result.sentence.words),
        "revision": 1,
        "given_words": passage.given_words if result.sentence.provided else None,
        "doubt": result.parse.ensemble.negative_log_likelihood if result.parse else 0,
    }


def make_revision(
    result: SentenceResult, sentence_id: int, number: int, sent_id: str, model_id: int | None
) -> NewRevision:
    """Return revision `number` of a sentence, with the state and reason that follow from `result`."""
    sentence = result.parse.sentence if result.parse else result.sentence
    sentence.set_comment("sent_id", sent_id)
    sentence.set_comment("text", sentence.text)
    if selection := result.selection:
        state = State.AGREED if selection.accepted else State.QUEUED
        reason, detail, confidence = selection.reason, selection.detail, min(selection.confidence, 1.0)
    elif result.failure:
        state, reason, detail, confidence = State.SET_ASIDE, Reason.UNPARSABLE, result.failure, None
    else:
        state, reason, detail, confidence = State.QUEUED, Reason.UNPARSED, None, None
        sentence = sentence if min(sentence.heads) >= 0 else complete_with_placeholders(sentence)
    text = conllu.encode(sentence)
    return NewRevision(
        sentence_id,
        number,
        state,
        reason,
        text,
        detail=detail,
        confidence=confidence,
        column_confidences=(list(selection.column_confidences) or None) if selection else None,
        has_uncertain_segmentation=bool(selection and selection.has_uncertain_segmentation),
        model_id=model_id,
        manual_cells=() if result.failure else list_fixed_cells(result.sentence.provided),
    )
