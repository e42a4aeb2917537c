"""Validate the treebank, and report what it lacks for an official UD release."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Row, func, select
from sqlalchemy.orm import Session

from treebank.enums import DataSplit, State
from treebank.formats import ud_repository
from treebank.formats.ud_validation import (
    STRUCTURE_ONLY,
    ValidationFinding,
    get_max_validation_level,
    validate_treebank,
)
from treebank.operations.corpora.duplicates.held_out import build_leak_condition
from treebank.operations.releases.contents import (
    DEFAULT_MAX_EXAMPLES,
    IS_FOR_UD,
    VALIDATION_CACHE_FILE,
    ReleaseContents,
    ValidationSummary,
    encode_released,
    select_publishable,
)
from treebank.operations.releases.ud_metadata import find_metadata_errors, find_parallel_errors
from treebank.operations.revisions.scheme_store import load_scheme
from treebank.operations.revisions.validation import get_project_level
from treebank.operations.ud.registry import UdRegistry
from treebank.project import Project
from treebank.storage.database import open_snapshot_session
from treebank.storage.tables.core import DocumentRow, SentenceRow
from treebank.utils.progress import ProgressCallback


def validate_project(
    project: Project,
    tiers: tuple[State, ...],
    report: ProgressCallback,
    max_examples: int = DEFAULT_MAX_EXAMPLES,
) -> dict[str, Any]:
    """Check the trees in `tiers` by UD and by the scheme, and return the JSON of `treebank validate`."""
    settings = project.settings
    registry = UdRegistry(settings.ud_url, project.cache_directory)
    metadata_errors = find_metadata_errors(settings.release, settings.language, registry)
    with open_snapshot_session(project.sessions) as session:
        contents = ReleaseContents(session, tiers, for_ud=False, whole_treebank=True)
        has_ud_labels = not contents.sentence_count or get_project_level(session) != STRUCTURE_ONLY
        level = get_max_validation_level(settings.language, registry.validator_data) if has_ud_labels else 1
        scheme, findings = load_scheme(session), ValidationSummary(max_examples)

        def encode_sentences() -> Iterator[str]:
            for index, record in enumerate(contents.iter_records()):
                report(index, contents.sentence_count)
                tree = record.sentence
                errors = [*scheme.find_label_errors(tree), *scheme.find_rule_errors(tree)] if scheme else []
                for error in errors:
                    sent_id = tree.get_comment("sent_id") or ""
                    findings.add_finding(ValidationFinding(STRUCTURE_ONLY, error.test, sent_id, str(error)))
                yield encode_released(tree)

        cache_path = project.cache_directory / VALIDATION_CACHE_FILE
        for finding in validate_treebank(
            encode_sentences(), settings.language, level, registry.validator_data, cache_path
        ):
            findings.add_finding(finding)
        sentence_count, words = count_ud_releasable(session)
    metadata_errors += find_parallel_errors(contents.parallel_collections, registry)
    return {
        "sentences": contents.sentence_count,
        "level": level,
        "label_lists": registry.describe_validator_data(),
        "warnings": registry.warnings,
        "faults": findings.list_errors(),
        "labels_to_register": dict(findings.labels.most_common()),
        "gold_repeats_of_dev_and_test": contents.repeats["in_gold"],
        "ud": {
            "words": words,
            "missing": [*metadata_errors, *ud_repository.find_size_errors(sentence_count, words)],
        },
    }


def find_example_sentences(
    session: Session, validation_result: dict[str, Any]
) -> dict[str, Row[int, str, str]]:
    """Return the id and text of each example in a result of `validate_project` that is still stored."""
    sent_ids = {example["sent_id"] for group in validation_result["faults"] for example in group["examples"]}
    query = select(SentenceRow.id, SentenceRow.sent_id, SentenceRow.text)
    return {row.sent_id: row for row in session.execute(query.where(SentenceRow.sent_id.in_(sent_ids)))}


def count_ud_releasable(session: Session) -> tuple[int, dict[DataSplit, int]]:
    """Return the sentence count of a UD release, and its word count in each split."""
    query = select_publishable(DocumentRow.split, func.count(), func.sum(SentenceRow.words)).where(IS_FOR_UD)
    words, sentence_count = dict.fromkeys(DataSplit, 0), 0
    for sign, rows in ((1, query), (-1, query.where(build_leak_condition(session)))):
        for split, count, word_count in session.execute(rows.group_by(DocumentRow.split)):
            sentence_count += sign * count
            words[split] += sign * word_count
    return sentence_count, words
