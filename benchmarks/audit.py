"""Measure whether a simulated audit brings the accepted trees of another domain to the minimum precision.

    python benchmarks/audit.py MODEL.zip GOLD...

The text of the gold files is loaded into a scratch project as one corpus. A simulated annotator takes audits
from the queue, and saves the gold tree, or rejects the sentence if its boundaries are wrong.
"""

import json
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from sqlalchemy import select
from tabulate import tabulate

from treebank.config import AnnotationSettings
from treebank.enums import InputFormat, JobKind, JobState, Reason, Role, State
from treebank.formats import conllu
from treebank.formats.files import open_sources
from treebank.operations.accounts.users import add_user
from treebank.operations.annotation.queue import QueueFilter, claim_next_sentence
from treebank.operations.corpora.text_loader import load_text
from treebank.operations.pipeline.job_runner import run_parse_job
from treebank.operations.revisions.corpus_precision import describe_corpus_precision
from treebank.operations.revisions.corpus_updates import update_corpus_thresholds
from treebank.operations.revisions.state_changes import set_min_precision
from treebank.operations.revisions.thresholds import Origin, get_confidence, get_rule, read_calibrations
from treebank.operations.revisions.writer import NewRevision, get_next_number, write_revisions
from treebank.operations.training.archive import import_model
from treebank.operations.training.evaluation import read_gold_trees
from treebank.project import Project, create_project, open_project
from treebank.selection.alignment import align_parses
from treebank.selection.length_buckets import get_length_bucket
from treebank.selection.metrics import is_exact_match
from treebank.selection.statistics import compute_percent
from treebank.selection.ud_metrics import reconstruct_paragraphs
from treebank.storage.sentences import CORPUS_ORDER, IS_CURRENT_REVISION, decode_revision
from treebank.storage.tables.annotation import AuditRow
from treebank.storage.tables.core import JobRow, RevisionRow, SentenceRow, UserRow
from treebank.trees.sentence import Sentence

_CORPUS_ID = 1
_REPORT_INTERVAL_AUDITS = 25

GoldTrees = Mapping[int, Sentence | None]  # by sentence id; None if the boundaries or the words are wrong


@click.command(help=__doc__)
@click.argument("archive", type=Path)
@click.argument("files", nargs=-1, required=True)
@click.option("--format", type=click.Choice(["text", "lines", "conllu"]), default="conllu", show_default=True)
@click.option("--audits", "audit_count", type=click.IntRange(1), default=100, show_default=True)
@click.option("--min-precision", type=click.FloatRange(0, 100), default=90, show_default=True)
def main(archive: Path, files: tuple[str, ...], format: str, audit_count: int, min_precision: float) -> None:
    with zipfile.ZipFile(archive) as archive_file:
        language = json.loads(archive_file.read("pair.json"))["options"]["language"]
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory) / "project"
        create_project(directory, language)
        with open_project(directory) as project:
            import_model(project, archive, force=True)
            with project.sessions.begin() as session, open_sources(files) as sources:
                set_min_precision(session, min_precision)
                gold = read_gold_trees(session, sources)
            gold_trees = load_and_parse(project, gold, InputFormat(format))
            rows = list(simulate_audit(project, gold_trees, audit_count))
    click.echo(f"{len(gold_trees):,} sentences.\n{tabulate(rows, 'keys', floatfmt='.1f', missingval='-')}")


def load_and_parse(project: Project, gold: Sequence[Sentence], format: InputFormat) -> GoldTrees:
    """Load the distinct sentences of `gold` in `format`, parse them, and return each one's gold tree."""
    gold = list({sentence.text: sentence for sentence in gold}.values())
    path = project.directory / "corpus"
    contents = {
        InputFormat.TEXT: "\n\n".join(reconstruct_paragraphs(gold)),
        InputFormat.LINES: "\n".join(sentence.text for sentence in gold),
        InputFormat.CONLLU: conllu.dumps(gold),
    }
    path.write_text(contents[format], "utf-8")
    with open_sources([str(path)]) as sources:
        load_text(project, sources, format)
    with project.sessions() as session:
        pending = select(JobRow.id).filter_by(kind=JobKind.PARSE, state=JobState.PENDING)
        job_ids = session.scalars(pending.order_by(JobRow.id)).all()
    for job_id in job_ids:
        run_parse_job(project, job_id)
    revisions = read_current_revisions(project)
    aligned = align_parses(gold, list(map(decode_revision, revisions)), [None] * len(revisions))
    return {revision.sentence_id: item.gold for revision, item in zip(revisions, aligned, strict=True)}


def read_current_revisions(project: Project) -> Sequence[RevisionRow]:
    """Return the current revision of each sentence, in corpus order."""
    with project.sessions() as session:
        query = select(RevisionRow).join(SentenceRow, IS_CURRENT_REVISION).order_by(*CORPUS_ORDER)
        return session.scalars(query).all()


def simulate_audit(project: Project, gold_trees: GoldTrees, audit_count: int) -> Iterator[dict[str, Any]]:
    """Yield a table row for the threshold from dev, for the corpus's own, and after every 25 audits."""
    with project.sessions.begin() as session:
        user_id = add_user(session, "simulated", Role.ANNOTATOR, None).id
    yield measure_dev_thresholds(project, gold_trees)
    yield measure_accepted(project, gold_trees, 0)
    for number in range(1, audit_count + 1):
        is_audited = audit_next_sentence(project, user_id, gold_trees)
        update_corpus_thresholds(project.sessions)
        if not is_audited or number % _REPORT_INTERVAL_AUDITS == 0 or number == audit_count:
            yield measure_accepted(project, gold_trees, number if is_audited else number - 1)
        if not is_audited:
            return


def audit_next_sentence(project: Project, user_id: int, gold_trees: GoldTrees) -> bool:
    """Decide the next audit of the queue. Return False if the queue has none."""
    with project.sessions.begin() as session:
        user = session.get_one(UserRow, user_id)
        sentence = claim_next_sentence(session, user, AnnotationSettings(audit_share=100), QueueFilter())
        if sentence is None or session.get(AuditRow, sentence.id) is None:
            return False
        gold = gold_trees[sentence.id]
        state, reason = (State.HUMAN, Reason.RESOLVED) if gold else (State.SET_ASIDE, Reason.REJECTED)
        tree = gold or decode_revision(session.get_one(RevisionRow, (sentence.id, sentence.revision)))
        number = get_next_number(sentence)
        write_revisions(
            session,
            [
                NewRevision(
                    sentence.id, number, state, reason, tree=tree, user_id=user_id, annotator_id=user_id
                )
            ],
        )
    return True


def measure_dev_thresholds(project: Project, gold_trees: GoldTrees) -> dict[str, Any]:
    """Return the table row of the trees that the thresholds from dev would accept."""
    revisions = read_current_revisions(project)
    with project.sessions() as session:
        rule, origin = get_rule(session), Origin(_CORPUS_ID, revisions[0].model_id or 0)
        thresholds = read_calibrations(session, rule, [origin])[origin].dev_thresholds
    accepted = [
        revision
        for revision in revisions
        if revision.reason in (Reason.AGREEMENT, Reason.LOW_CONFIDENCE)
        and get_confidence(revision).compute_score(rule.columns)
        >= thresholds[get_length_bucket(len(decode_revision(revision).words))]
    ]
    return {"thresholds": "from dev", **score_revisions(accepted, gold_trees)}


def measure_accepted(project: Project, gold_trees: GoldTrees, audit_count: int) -> dict[str, Any]:
    """Return the table row of the trees that are accepted now, none of which has been audited."""
    accepted = [revision for revision in read_current_revisions(project) if revision.state == State.AGREED]
    with project.sessions() as session:
        summary = describe_corpus_precision(session, [_CORPUS_ID])[_CORPUS_ID]["summary"]
    return {
        "thresholds": f"after {audit_count} audits",
        **score_revisions(accepted, gold_trees),
        "status": summary,
    }


def score_revisions(revisions: Sequence[RevisionRow], gold_trees: GoldTrees) -> dict[str, Any]:
    """Return the number of `revisions`, and the percentage of them that are exactly correct."""
    correct_count = sum(
        (gold := gold_trees[revision.sentence_id]) is not None
        and is_exact_match(gold, decode_revision(revision))
        for revision in revisions
    )
    return {"accepted": len(revisions), "precision": compute_percent(correct_count, len(revisions))}


if __name__ == "__main__":
    main()
