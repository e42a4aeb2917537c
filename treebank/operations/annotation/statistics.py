"""Annotation statistics: each annotator's speed and the growth of the treebank."""

from collections import Counter
from datetime import date, timedelta
from typing import Any

from sqlalchemy import CompoundSelect, desc, exists, func, select, true, union
from sqlalchemy.orm import InstrumentedAttribute, Session

from treebank.enums import TIERS, State
from treebank.storage.tables.annotation import DoubleAnnotationRow, NoteRow
from treebank.storage.tables.core import CorpusRow, RevisionRow, SentenceRow, StateCountRow, UserRow

_SPEED_SAMPLE_DECISIONS = 100
_MAX_DECISION_DURATION = timedelta(minutes=10)  # a longer interval is a break


def select_recent_decisions(
    user_id: int | InstrumentedAttribute[int], limit: int
) -> CompoundSelect[*tuple[Any, ...]]:
    """Select `sentence_id` and `created_at` of a user's latest revisions and second opinions."""
    revisions = select(RevisionRow.sentence_id, RevisionRow.created_at).where(
        RevisionRow.user_id == user_id, RevisionRow.replacement_id.is_(None)
    )
    opinions = select(DoubleAnnotationRow.sentence_id, DoubleAnnotationRow.decided_at).where(
        DoubleAnnotationRow.second_id == user_id, DoubleAnnotationRow.decided_at.is_not(None)
    )
    return (
        union(
            revisions.order_by(RevisionRow.created_at.desc()).limit(limit).correlate(UserRow),
            opinions.order_by(DoubleAnnotationRow.decided_at.desc()).limit(limit).correlate(UserRow),
        )
        .order_by(desc("created_at"))
        .limit(limit)
    )


def compute_annotation_speed(session: Session) -> list[dict[str, Any]]:
    """Return each user's speed over their latest decisions.

    A decision's duration is the time since the previous one. Intervals above `_MAX_DECISION_DURATION`
    are ignored.
    """
    decisions = select_recent_decisions(UserRow.id, _SPEED_SAMPLE_DECISIONS).lateral()
    duration = decisions.c.created_at - func.lead(decisions.c.created_at).over(
        order_by=decisions.c.created_at.desc()
    )
    recent = select(decisions, duration.label("duration")).lateral()
    is_timed = recent.c.duration.between(timedelta(microseconds=1), _MAX_DECISION_DURATION)
    words = select(SentenceRow.words).where(SentenceRow.id == recent.c.sentence_id).scalar_subquery()
    query = select(
        UserRow.name,
        func.max(recent.c.created_at),
        func.count().filter(is_timed),
        func.sum(words).filter(is_timed),
        func.sum(recent.c.duration).filter(is_timed),
    ).join(recent, true())
    return [
        {
            "name": name,
            "last_decision": last_time.isoformat(timespec="seconds"),
            "timed_decisions": count,
            "seconds_a_sentence": total_duration.total_seconds() / count if count else None,
            "words_an_hour": 3600 * words / total_duration.total_seconds() if count else None,
        }
        for name, last_time, count, words, total_duration in session.execute(
            query.group_by(UserRow.name).order_by(UserRow.name)
        )
    ]


def compute_daily_growth(session: Session) -> list[tuple[date, dict[State, int]]]:
    """Return the exported word count of each tier at the end of each day on which a count changed."""
    group_columns = (StateCountRow.day, StateCountRow.state)
    changes = (
        select(*group_columns, func.sum(StateCountRow.words))
        .join(CorpusRow, CorpusRow.id == StateCountRow.corpus_id)
        .where(StateCountRow.state.in_(TIERS), ~CorpusRow.is_training_only)
        .group_by(*group_columns)
    )
    totals: Counter[State] = Counter()
    words_by_day = {}
    for day, state, words in session.execute(changes.order_by(StateCountRow.day)):
        totals[state] += int(words)
        words_by_day[day] = {tier: totals[tier] for tier in TIERS}
    return list(words_by_day.items())


def count_releasable_words(session: Session) -> int:
    """Return the word count of the fully reviewed sentences that have no open flag."""
    flagged = exists().where(NoteRow.sentence_id == SentenceRow.id, NoteRow.is_open)
    return session.scalar(select(func.sum(SentenceRow.words)).where(SentenceRow.checked_whole, ~flagged)) or 0
