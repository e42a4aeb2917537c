"""Report the state of a project, for `treebank status`, the dashboard and the metrics endpoint."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from treebank.config import RetrainingSettings, Settings
from treebank.enums import (
    FIRST_TRAINING_WORDS,
    MIN_SEED_WORDS,
    JobKind,
    JobState,
    ModelState,
    State,
    TaskQueue,
    format_count,
)
from treebank.operations.annotation import statistics
from treebank.operations.extensions.project_types import Feature, ProjectType, get_project_type
from treebank.operations.jobs.heartbeats import count_live_workers
from treebank.operations.revisions import audits, comments, double_annotation
from treebank.operations.revisions.corpus_precision import describe_corpus_precision
from treebank.operations.revisions.thresholds import get_rule
from treebank.operations.training.model_summary import describe_model
from treebank.operations.training.scheduler import count_sentences_until_retraining
from treebank.storage.database import read_project_state
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import IS_CURRENT_REVISION, count_pending_reparses, count_states
from treebank.storage.tables.core import (
    CorpusRow,
    JobRow,
    ModelRow,
    RevisionRow,
    SentenceRow,
    StateCountRow,
    UserRow,
)

_MAX_LISTED_MODELS = 50
_MAX_LISTED_CORPORA = 50
_MAX_LISTED_JOBS = 10
_MAX_LISTED_SENTENCES = 10


class Gauge(NamedTuple):
    """One Prometheus gauge."""

    name: str
    description: str
    label_name: str  # empty for a gauge with a single value
    values: Mapping[Any, float]  # by label value


def get_project_status(
    session: Session, viewer: UserRow | None = None, settings: Settings | None = None
) -> dict[str, Any]:
    """Return the JSON status of the project.

    The set-aside sentences that `viewer` may still double-annotate are omitted. With `settings`,
    the effort is theirs, and the next step says when a small treebank is retrained.
    """
    counts, rule, worker_counts = (
        count_states(session),
        get_rule(session),
        count_live_workers(session),
    )
    model_order = (ModelRow.state != ModelState.ACTIVE, ModelRow.id.desc())
    models = session.scalars(select(ModelRow).order_by(*model_order).limit(_MAX_LISTED_MODELS)).all()
    active_model = models[0] if models and models[0].state == ModelState.ACTIVE else None
    status = {
        "language": read_project_state(session, "language"),
        "sentences": counts.sentences,
        "words": counts.words,
        "corpora": _describe_corpora(session),
        "set_aside": _list_set_aside(session, viewer),
        "model": active_model and active_model.id,
        "models": [
            describe_model(model, *rule, queue_settings=settings.queue if settings else None)
            for model in sorted(models, key=lambda model: -model.id)
        ],
        "min_precision": rule.min_precision,
        "columns": list(rule.columns),
        "workers": {queue: worker_counts[queue] for queue in TaskQueue},
        "training": _describe_training(session),
        "to_parse_again": count_pending_reparses(session),
        "failed_batches": _describe_failed_batches(session),
        "releasable_words": statistics.count_releasable_words(session),
        "flagged": comments.count_flagged_sentences(session),
        "audit": audits.compute_audit_results(session),
        "double_annotation": double_annotation.compute_annotator_agreement(session),
        "pace": statistics.compute_annotation_speed(session),
    }
    next_step = _suggest_next_step(status, get_project_type(session))
    if not next_step and settings and counts.sentences[State.QUEUED] and not status["training"]:
        next_step = _describe_next_retraining(session, settings.retraining)
    return {**status, "next_step": next_step}


def collect_gauges(session: Session) -> Iterator[Gauge]:
    """Yield the project's current metrics."""
    counts, worker_counts, model = (
        count_states(session),
        count_live_workers(session),
        get_active_model(session),
    )
    batches = dict.fromkeys(
        (JobState.PENDING, JobState.RUNNING, JobState.FAILED), 0
    ) | _count_unfinished_batches(session)
    training = _describe_training(session) or {"state": None, "progress": 0}
    yield Gauge("sentences", "Sentences.", "state", counts.sentences)
    yield Gauge("words", "Words.", "state", counts.words)
    yield Gauge("batches", "Unfinished batches.", "state", batches)
    yield Gauge("workers", "Live workers.", "queue", {queue: worker_counts[queue] for queue in TaskQueue})
    training_states = {state: state == training["state"] for state in batches}
    yield Gauge("training", "The state of the last training job.", "state", training_states)
    yield Gauge("training_percent", "Progress of the last training job.", "", {"": training["progress"]})
    if model:
        yield Gauge("model", "The id of the active model.", "", {"": model.id})
        yield Gauge(
            "model_dev_las", "The active ensemble's LAS on dev.", "", {"": model.scores["ensemble"]["las"]}
        )


def _count_unfinished_batches(session: Session) -> dict[JobState, int]:
    unfinished = select(JobRow.state, func.count()).where(
        JobRow.kind == JobKind.PARSE, JobRow.state != JobState.DONE
    )
    return dict(session.execute(unfinished.group_by(JobRow.state)).all())


def list_jobs(session: Session) -> dict[str, Any]:
    """Return the unfinished batch counts by state, the latest training jobs, and batches with errors."""
    newest = select(JobRow).order_by(JobRow.id.desc()).limit(_MAX_LISTED_JOBS)
    return {
        "batches": _count_unfinished_batches(session),
        "jobs": [
            *session.scalars(newest.where(JobRow.kind != JobKind.PARSE)),
            *session.scalars(
                newest.where(
                    JobRow.kind == JobKind.PARSE, JobRow.state != JobState.DONE, JobRow.error.is_not(None)
                )
            ),
        ],
    }


def _describe_corpora(session: Session) -> list[dict[str, Any]]:
    """Return the summaries of the newest corpora, oldest first."""
    corpora = session.scalars(
        select(CorpusRow).order_by(CorpusRow.id.desc()).limit(_MAX_LISTED_CORPORA)
    ).all()[::-1]
    counts: defaultdict[int, dict[State, int]] = defaultdict(lambda: dict.fromkeys(State, 0))
    sums = select(StateCountRow.corpus_id, StateCountRow.state, func.sum(StateCountRow.sentences)).group_by(
        StateCountRow.corpus_id, StateCountRow.state
    )
    for corpus_id, state, count in session.execute(
        sums.where(StateCountRow.corpus_id.in_([corpus.id for corpus in corpora]))
    ):
        counts[corpus_id][state] = int(count)
    precision = describe_corpus_precision(session, [corpus.id for corpus in corpora])
    return [
        {
            "name": corpus.name,
            "source": corpus.source,
            "exported": not corpus.is_training_only,
            "complete": corpus.passages_stored == corpus.passages,
            "sentences": counts[corpus.id],
            "precision": precision.get(corpus.id),
        }
        for corpus in corpora
    ]


def _list_set_aside(session: Session, viewer: UserRow | None) -> list[dict[str, Any]]:
    columns = (
        SentenceRow.id,
        SentenceRow.sent_id,
        CorpusRow.source,
        SentenceRow.line,
        RevisionRow.reason,
        RevisionRow.detail,
    )
    query = select(*columns).select_from(SentenceRow).join(CorpusRow).join(RevisionRow, IS_CURRENT_REVISION)
    if viewer:
        query = query.where(~double_annotation.build_awaiting_opinion_condition(viewer))
    rows = session.execute(
        query.where(SentenceRow.state == State.SET_ASIDE)
        .order_by(SentenceRow.id.desc())
        .limit(_MAX_LISTED_SENTENCES)
    )
    return [row._asdict() for row in rows]


def _describe_training(session: Session) -> dict[str, Any] | None:
    job = session.scalar(
        select(JobRow).where(JobRow.kind != JobKind.PARSE).order_by(JobRow.id.desc()).limit(1)
    )
    if job is None or job.state in (JobState.DONE, JobState.CANCELLED):
        return None
    return {"state": job.state, "progress": 100 * (job.progress or 0), "error": job.error}


def _describe_failed_batches(session: Session) -> dict[str, Any]:
    failed = select(func.count(), func.max(JobRow.error)).where(
        JobRow.state == JobState.FAILED, JobRow.kind == JobKind.PARSE
    )
    count, error = session.execute(failed).one()
    return {"count": count, "error": error}


def _describe_next_retraining(session: Session, settings: RetrainingSettings) -> str | None:
    remaining_count = count_sentences_until_retraining(session, settings) if settings.enabled else None
    if not remaining_count:
        return None
    return f"A running server retrains after {format_count(remaining_count, 'more annotated sentence')}."


def _suggest_next_step(status: dict[str, Any], project_type: ProjectType) -> str | None:
    sentences = status["sentences"]
    if status["model"] is None:
        if status["training"] and status["training"]["state"] == JobState.RUNNING:
            return None
        if (
            status["words"][State.GOLD] >= MIN_SEED_WORDS
            or status["words"][State.HUMAN] >= FIRST_TRAINING_WORDS
        ):
            return "Run `treebank train`."
        return (
            f"{project_type.import_hint} Without a seed, load sentences and annotate them in the queue: "
            f"the first parsers are trained after a few dozen sentences, or at {FIRST_TRAINING_WORDS} words."
            + (
                " `treebank train --pretrain auto` pre-annotates them."
                if project_type.supports(Feature.EDIT_TREES)
                else ""
            )
        )
    if status["failed_batches"]["count"]:
        return "Some batches failed. Fix the cause, then run `treebank retry`."
    if not all(corpus["complete"] for corpus in status["corpora"]):
        return "A load is unfinished. If it is not still running, load the same file again."
    if sentences[State.WAITING] and not status["workers"][TaskQueue.PARSING]:
        return "Sentences are waiting for a worker. Run `treebank serve` or `treebank worker`."
    if status["to_parse_again"] and not status["workers"][TaskQueue.PARSING]:
        return (
            "The new model will reparse the queue when a worker runs: `treebank serve` or `treebank worker`."
        )
    if sum(sentences.values()) == sentences[State.GOLD]:
        return project_type.load_hint
    return None
