"""Apply earlier decisions to a sentence that is loaded again with a newer grammar's readings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from treebank.enums import Reason, State
from treebank.formats import conllu
from treebank.hpsg.derivations import read_derivation
from treebank.hpsg.discriminants import decode_decisions
from treebank.hpsg.items import Item
from treebank.operations.hpsg.readings import load_candidate_readings
from treebank.operations.revisions.writer import NewRevision, write_revisions
from treebank.storage.sentences import IS_CURRENT_REVISION, get_current_revision
from treebank.storage.tables import hpsg
from treebank.storage.tables.core import RevisionRow, SentenceRow

_IS_DECIDED = SentenceRow.state.in_((State.GOLD, State.HUMAN))
_IS_REJECTED = (SentenceRow.state == State.SET_ASIDE) & (RevisionRow.reason == Reason.REJECTED)


def replay_decisions(session: Session, sentence_ids: Sequence[int]) -> None:
    """Apply earlier decisions on the same text to the newly parsed `sentence_ids`.

    An annotation of the same item takes precedence, and then the most recent one.
    """
    is_parsed = SentenceRow.id.in_(sentence_ids) & SentenceRow.state.in_((State.AGREED, State.QUEUED))
    sentences = session.scalars(select(SentenceRow).where(is_parsed)).all()
    query = select(SentenceRow, RevisionRow).join(RevisionRow, IS_CURRENT_REVISION)
    query = query.where(SentenceRow.text_key.in_([sentence.text_key for sentence in sentences]))
    duplicates = defaultdict(list)
    for condition in (_IS_DECIDED, _IS_REJECTED):
        for duplicate, revision in session.execute(query.where(condition)):
            duplicates[duplicate.text_key].append((duplicate, revision))
    for sentence in sentences:
        if matches := duplicates[sentence.text_key]:
            duplicate, revision = max(
                matches, key=lambda match: (_is_same_item(sentence, match[0]), match[1].created_at)
            )
            _replay_revision(session, sentence, duplicate, revision)


def _is_same_item(first: SentenceRow, second: SentenceRow) -> bool:
    """Return whether both sent_ids end in the same item id. Equal text elsewhere can mean something else."""
    return first.sent_id.rpartition("-")[2] == second.sent_id.rpartition("-")[2]


def _replay_revision(
    session: Session, sentence: SentenceRow, duplicate: SentenceRow, prior_revision: RevisionRow
) -> None:
    """Write a revision of `sentence` from `prior_revision`, the annotation of `duplicate`.

    It is attributed to the annotator only if the outcome is the one that they saw. Otherwise the
    sentence is queued, unless the model has already accepted the same reading.
    """
    current = get_current_revision(session, sentence)
    tree = conllu.decode(current.conllu or "")
    prior_reading = read_derivation(conllu.decode(prior_revision.conllu or ""))
    candidates = load_candidate_readings(session.get_one(hpsg.ItemRow, sentence.id), prior_reading)
    readings = candidates.ranked.readings
    prior_decisions = decode_decisions(prior_revision.decisions)
    decisions = candidates.filter_applicable_decisions(prior_decisions)
    remaining = [readings[rank] for rank in sorted(candidates.filter_ranks(decisions))]
    values: dict[str, Any] = {"state": State.QUEUED, "reason": Reason.REPLAYED, "decisions": decisions}
    is_same_item = _is_same_item(sentence, duplicate)
    if prior_revision.state == State.SET_ASIDE:
        prior_forest = Item.loads(session.get_one(hpsg.ItemRow, duplicate.id).content or b"").forest
        values["detail"] = f"all readings of the same text were rejected in {duplicate.sent_id}"
        if is_same_item and all(map(prior_forest.trace_reading, readings)):
            detail = f"as {duplicate.sent_id}, which had the same readings"
            values |= {
                "state": State.SET_ASIDE,
                "reason": Reason.REJECTED,
                "user_id": prior_revision.annotator_id,
                "annotator_id": prior_revision.annotator_id,
                "detail": detail,
            }
    elif is_same_item and prior_revision.state == State.HUMAN and remaining == [prior_reading]:
        values |= {"state": State.HUMAN, "checked_whole": True}
        values["user_id"] = values["annotator_id"] = prior_revision.annotator_id
        values["detail"] = f"the decisions on {duplicate.sent_id} lead to the same reading"
    elif current.state == State.AGREED and read_derivation(tree) == prior_reading:
        return
    else:
        values["detail"] = (
            f"{len(decisions)} of the {len(prior_decisions)} decisions on {duplicate.sent_id} still apply"
        )
    is_still_possible = prior_revision.state != State.SET_ASIDE and prior_reading in remaining
    new_tree = candidates.converter.build_sentence(
        prior_reading if prior_reading and is_still_possible else remaining[0], tree.comments
    )
    revision = NewRevision(
        sentence.id, current.number + 1, tree=new_tree, model_id=current.model_id, **values
    )
    write_revisions(session, [revision])
