"""The measurements in a release's README: the precision of its agreed trees, and annotator agreement."""

from collections import Counter
from typing import Any

from sqlalchemy.orm import Session

from treebank.enums import InputFormat, InputKind
from treebank.operations.releases.contents import ReleaseContents
from treebank.operations.revisions.audits import compute_audit_results
from treebank.operations.revisions.corpus_precision import describe_corpus_precision
from treebank.operations.revisions.double_annotation import compute_annotator_agreement
from treebank.operations.revisions.thresholds import get_rule
from treebank.selection.calibration import Calibration
from treebank.selection.statistics import compute_percent, compute_wilson_interval
from treebank.storage.tables.core import CorpusRow, ModelRow

_INPUT_LABELS = {InputKind.TEXT: "prose", InputKind.LINES: "lines", InputKind.TOKENS: "gold tokens"}


def describe_agreed_precision(session: Session, contents: ReleaseContents) -> dict[str, Any] | None:
    """Return the precision of the agreed trees by corpus, on dev and in audits, or None if there are none."""
    tree_counts: Counter[int] = Counter()
    for (_, corpus_id), count in contents.agreed_counts.items():
        tree_counts[corpus_id] += count
    if not tree_counts:
        return None
    names = {corpus_id: session.get_one(CorpusRow, corpus_id).name for corpus_id in sorted(tree_counts)}
    estimates = describe_corpus_precision(session, tree_counts.keys())
    return {
        "rule": get_rule(session),
        "corpora": [
            {
                "name": name,
                "sentences": tree_counts[corpus_id],
                "summary": estimates[corpus_id]["summary"] if corpus_id in estimates else "not measured",
            }
            for corpus_id, name in names.items()
        ],
        "dev": _compute_dev_precision(session, contents),
        "audits": [audit for audit in compute_audit_results(session) if audit["corpus"] in names.values()],
    }


def describe_annotator_agreement(session: Session) -> list[dict[str, Any]]:
    """Return the agreement of each pair of annotators, with numbers in place of their account names."""
    rows = compute_annotator_agreement(session)
    names = dict.fromkeys(name for row in rows for name in row["people"])
    numbers = {name: number for number, name in enumerate(names, 1)}
    return [{**row, "people": sorted(numbers[name] for name in row["people"])} for row in rows]


def _compute_dev_precision(session: Session, contents: ReleaseContents) -> list[dict[str, Any]]:
    """Return a row for each model and each kind of input that its agreed trees were parsed from."""
    model_ids = {model_id for model_id, _ in contents.agreed_counts}
    calibrations = {
        key: Calibration.from_dict(session.get_one(ModelRow, key).calibration) for key in model_ids
    }
    tree_counts: Counter[tuple[int, InputKind]] = Counter()
    for (model_id, corpus_id), count in contents.agreed_counts.items():
        input_kind = InputFormat(session.get_one(CorpusRow, corpus_id).format).kind
        tree_counts[model_id, calibrations[model_id].get_measured_kind(input_kind)] += count
    rows, rule = [], get_rule(session)
    for (model_id, input_kind), tree_count in sorted(tree_counts.items()):
        accepted_count, correct_count = calibrations[model_id].get_results(input_kind).count_accepted(rule)
        rows.append(
            {
                "model": model_id,
                "sentences": tree_count,
                "input": _INPUT_LABELS[input_kind],
                "accepted": accepted_count,
                "precision": compute_percent(correct_count, accepted_count),
                "interval": compute_wilson_interval(correct_count, accepted_count),
            }
        )
    return rows
