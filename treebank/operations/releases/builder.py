"""Build a release: write it to a temporary directory, validate it as a whole, and store its files."""

import gzip
import hashlib
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from more_itertools import chunked
from sqlalchemy import select
from sqlalchemy.orm import Session

from treebank.enums import TIERS, DataSplit, State, format_count
from treebank.errors import TreebankError
from treebank.formats import ud_repository
from treebank.formats.files import compute_sha256
from treebank.formats.ud_validation import (
    STRUCTURE_ONLY,
    UD_FORMAT,
    get_max_validation_level,
    validate_treebank,
)
from treebank.operations.releases import metadata
from treebank.operations.releases.contents import (
    MAX_VALIDATION_LEVEL,
    VALIDATION_CACHE_FILE,
    ReleaseContents,
    ValidationSummary,
    encode_released,
)
from treebank.operations.releases.provenance import ProvenanceCounts
from treebank.operations.releases.store import RELEASE_LOCK, diff_releases
from treebank.operations.releases.ud_checks import count_ud_releasable
from treebank.operations.releases.ud_metadata import find_metadata_errors, find_parallel_errors
from treebank.operations.revisions.corpus_updates import update_corpus_thresholds
from treebank.operations.revisions.validation import get_project_level
from treebank.operations.ud.registry import UdRegistry
from treebank.project import Project
from treebank.storage.blobs import store_content
from treebank.storage.database import acquire_advisory_lock, copy_rows, open_snapshot_session
from treebank.storage.model_files import MODEL_LOCK
from treebank.storage.tables.releases import ReleasedSentenceRow, ReleaseFileRow, ReleaseRow
from treebank.utils.progress import ProgressCallback

log = logging.getLogger(__name__)

_VERSION_PATTERN = re.compile(r"[A-Za-z0-9][\w.+-]{0,63}", re.ASCII)
_BATCH_SENTENCES = 500


@dataclass(frozen=True)
class ReleaseOptions:
    """The version and the contents of a release to build."""

    version: str
    tiers: tuple[State, ...] = TIERS
    for_ud: bool = False
    despite_faults: bool = False  # release despite format errors; ignored with `for_ud`


def require_valid_version(version: str) -> None:
    """Raise a `TreebankError` unless `version` can name a release."""
    if not _VERSION_PATTERN.fullmatch(version):
        raise TreebankError(
            f"Invalid version {version[:80]!r}. A version has up to 64 letters, digits and characters of "
            ". + - _, like 1.0."
        )


def build_release(project: Project, options: ReleaseOptions, report: ProgressCallback) -> ReleaseRow:
    """Build, store and return a release. If its version exists, return that release unchanged."""
    require_valid_version(options.version)
    project.cache_directory.mkdir(exist_ok=True)
    with (
        project.sessions.begin() as session,
        tempfile.TemporaryDirectory(dir=project.cache_directory) as temp_directory,
    ):
        acquire_advisory_lock(session, RELEASE_LOCK)
        if release := session.scalar(select(ReleaseRow).filter_by(version=options.version)):
            if options.for_ud and not release.ud_name:
                raise TreebankError(
                    f"Release {options.version} was made without `--ud`. Choose another version."
                )
            log.info(
                "Release %s was frozen on %s, and is written as it was.",
                options.version,
                release.created_at.date(),
            )
            return release
        update_corpus_thresholds(project.sessions)  # with the latest audit results
        registry = UdRegistry(project.settings.ud_url, project.cache_directory, refresh=options.for_ud)
        try:
            with open_snapshot_session(project.sessions) as snapshot_session:
                release = _write_release(
                    project, session, snapshot_session, options, registry, Path(temp_directory), report
                )
        finally:  # an outdated registry file may explain a validation error
            for warning in registry.warnings:
                log.warning("%s", warning)
        _store_release_files(session, release, Path(temp_directory))
    return release


def _write_release(
    project: Project,
    session: Session,
    snapshot_session: Session,
    options: ReleaseOptions,
    registry: UdRegistry,
    directory: Path,
    report: ProgressCallback,
) -> ReleaseRow:
    """Write and validate the files in `directory`. Read from `snapshot_session`, and write to `session`."""
    settings = project.settings
    if options.for_ud:
        _raise_if_errors(
            [
                *find_metadata_errors(settings.release, settings.language, registry),
                *ud_repository.find_size_errors(*count_ud_releasable(snapshot_session)),
            ]
        )
    contents = ReleaseContents(snapshot_session, options.tiers, options.for_ud)
    if not contents.sentence_count:
        raise TreebankError("There is nothing to release: no sentence is in a tier that `--tier` selects.")
    is_same_kind = ReleaseRow.ud_name.is_not(None) if options.for_ud else ReleaseRow.ud_name.is_(None)
    previous = session.scalar(select(ReleaseRow).where(is_same_kind).order_by(ReleaseRow.id.desc()).limit(1))
    release = ReleaseRow(
        version=options.version, ud_name=settings.release.name if options.for_ud else None, summary={}
    )
    session.add(release)
    session.flush()
    has_ud_labels = options.for_ud or get_project_level(snapshot_session) != STRUCTURE_ONLY
    level = get_max_validation_level(settings.language, registry.validator_data) if has_ud_labels else 1
    provenance = ProvenanceCounts(snapshot_session)
    with ExitStack() as files:
        written = _write_sentences(
            session,
            release,
            contents,
            provenance,
            directory / metadata.get_file_prefix(settings, options.for_ud),
            files,
            report,
        )
        cache_path = project.cache_directory / VALIDATION_CACHE_FILE
        findings = ValidationSummary.from_findings(
            validate_treebank(written, settings.language, level, registry.validator_data, cache_path)
        )
    if options.for_ud:
        words = {split: sum(contents.words[split, tier] for tier in TIERS) for split in DataSplit}
        _raise_if_errors(
            [
                *ud_repository.find_size_errors(contents.sentences.total(), words),
                *find_parallel_errors(contents.parallel_collections, registry),
                *_format_errors(findings, MAX_VALIDATION_LEVEL),
            ]
        )
        if registry.contributing_notice:
            (directory / "CONTRIBUTING.md").write_bytes(registry.contributing_notice)
    elif not options.despite_faults:
        _raise_if_errors(
            _format_errors(findings, UD_FORMAT),
            " With `--despite-faults` the release is made anyway, and its README counts the errors.",
        )
    extras_directory = directory / "not-to-release" if options.for_ud else directory
    extras_directory.mkdir(exist_ok=True)
    release.summary = {
        "sizes": contents.get_sizes(),
        "previous": previous.version if previous else None,
        "changes": metadata.write_changes(extras_directory, diff_releases(session, previous, release))
        if previous
        else {},
        "licence": settings.release.licence,
        "validated_to": level,
        "label_lists": registry.describe_validator_data(),
        "faults": [
            {"level": group["level"], "test": group["test"], "count": group["count"]}
            for group in findings.list_errors()
        ],
        "left_out": contents.count_left_out(),
        "repeats_of_dev_and_test": contents.repeats,
    }
    metadata.write_metadata_files(snapshot_session, settings, release, contents, provenance, directory)
    checksum_lines = (
        f"{compute_sha256(path)}  {path.relative_to(directory).as_posix()}\n"
        for path in _list_files(directory)
    )
    (extras_directory / "SHA256SUMS").write_text("".join(checksum_lines), "utf-8")
    return release


def _write_sentences(
    session: Session,
    release: ReleaseRow,
    contents: ReleaseContents,
    provenance: ProvenanceCounts,
    prefix: Path,
    files: ExitStack,
    report: ProgressCallback,
) -> Iterator[str]:
    """Write each sentence to the file of its split, and yield its CoNLL-U. An empty split gets no file."""
    outputs: dict[DataSplit, TextIO] = {}
    for records in chunked(contents.iter_records(), _BATCH_SENTENCES):
        rows: list[dict[str, Any]] = []
        for record in records:
            sentence, row = record.sentence, record.row
            provenance.add_record(record)
            if row.split not in outputs:
                path = Path(f"{prefix}-{row.split}.conllu")
                outputs[row.split] = files.enter_context(path.open("w", encoding="utf-8", newline="\n"))
            outputs[row.split].write(text := encode_released(sentence))
            yield text
            digest = int.from_bytes(hashlib.blake2b(row.conllu.encode(), digest_size=8).digest(), signed=True)
            keys = {"release_id": release.id, "sent_id": row.sent_id, "revision": row.number}
            rows.append({**keys, "split": row.split.value, "tier": row.state.value, "digest": digest})
        copy_rows(session, ReleasedSentenceRow, rows)
        report(contents.sentences.total(), contents.sentence_count)


def _format_errors(findings: ValidationSummary, max_level: int) -> list[str]:
    return [
        format_count(group["count"], "error")
        + " of type {test} (level {level})".format(**group)
        + ", as in {sent_id}: {message}".format(**group["examples"][0])
        for group in findings.list_errors(max_level)
    ]


def _raise_if_errors(errors: list[str], hint: str = "") -> None:
    if errors:
        error_list = "".join(f"\n- {error}" for error in errors)
        raise TreebankError(f"No release was made.{error_list}\n`treebank validate` shows more.{hint}")


def _list_files(directory: Path) -> list[Path]:
    return sorted(filter(Path.is_file, directory.rglob("*")))


def _store_release_files(session: Session, release: ReleaseRow, directory: Path) -> None:
    compressed_paths = {}
    for path in _list_files(directory):
        compressed_paths[path.relative_to(directory).as_posix()] = target = path.with_name(path.name + ".gz")
        with path.open("rb") as source, gzip.GzipFile(target, "wb", compresslevel=4, mtime=0) as output:
            shutil.copyfileobj(source, output)
    acquire_advisory_lock(session, MODEL_LOCK)  # pruning deletes content that no stored file refers to yet
    for name, path in compressed_paths.items():
        session.add(ReleaseFileRow(release_id=release.id, path=name, sha256=store_content(session, path)))
