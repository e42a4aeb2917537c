"""Export each corpus's profile as it was imported, with this project's decisions in place of its own."""

import gzip
import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from sqlalchemy import select
from sqlalchemy.orm import Session

from treebank.enums import Reason, State, format_count
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.hpsg.derivations import read_derivation
from treebank.hpsg.discriminants import decode_decisions
from treebank.hpsg.lexicon import read_lexical_types
from treebank.hpsg.profile_writer import ItemAnnotation, write_item_annotations
from treebank.hpsg.profiles import SCHEMA_FILENAME, Profile
from treebank.project import Project
from treebank.storage.blobs import read_content
from treebank.storage.database import open_snapshot_session
from treebank.storage.sentences import CORPUS_ORDER, IS_CURRENT_REVISION, get_corpus_id
from treebank.storage.tables.core import CorpusRow, RevisionRow, SentenceRow, UserRow
from treebank.storage.tables.hpsg import ItemRow, ProfileFileRow

log = logging.getLogger(__name__)

_AUTOMATIC_AUTHOR = "ensemble-treebank"


class ProfileSummary(TypedDict):
    """The result of exporting one profile. The keys are those of `hpsg export --json`."""

    profile: str
    items: Counter[str]  # by tier, "rejected" or "undecided"


def export_profiles(
    project: Project,
    output_directory: Path,
    tiers: Sequence[State],
    corpus: str | None = None,
    lexicon_paths: Sequence[Path] = (),
) -> list[ProfileSummary]:
    """Write a profile for each corpus under `output_directory`, and return their summaries.

    Items outside `tiers` are left undecided, unless they were rejected. `lexicon_paths` are TDL files
    that supply lexical types.
    """
    lexical_types = read_lexical_types(lexicon_paths)
    with open_snapshot_session(project.sessions) as session:
        query = (
            select(CorpusRow).where(CorpusRow.id.in_(select(ProfileFileRow.corpus_id))).order_by(CorpusRow.id)
        )
        corpora = session.scalars(
            query.filter_by(id=get_corpus_id(session, corpus)) if corpus else query
        ).all()
        if not corpora:
            raise TreebankError(
                "There are no profiles to export. Run `treebank hpsg import` or `treebank hpsg load` first."
            )
        if existing_names := [
            corpus_row.name for corpus_row in corpora if (output_directory / corpus_row.name).exists()
        ]:
            raise TreebankError(
                f"{output_directory / existing_names[0]} exists already. Choose another output directory."
            )
        output_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=output_directory) as temp_directory:
            summaries = [
                _export_corpus(
                    session, corpus_row, tiers, Path(temp_directory, corpus_row.name), lexical_types
                )
                for corpus_row in corpora
            ]
            for corpus_row in corpora:
                Path(temp_directory, corpus_row.name).rename(output_directory / corpus_row.name)
    return summaries


def _export_corpus(
    session: Session,
    corpus: CorpusRow,
    tiers: Sequence[State],
    output_directory: Path,
    lexical_types: dict[str, str],
) -> ProfileSummary:
    output_directory.mkdir()
    for file in session.scalars(select(ProfileFileRow).filter_by(corpus_id=corpus.id)).all():
        with (compressed_path := output_directory / f"{file.path}.gz").open("wb") as output:
            output.writelines(read_content(session, file.sha256))
        if file.path == SCHEMA_FILENAME:
            (output_directory / SCHEMA_FILENAME).write_bytes(gzip.decompress(compressed_path.read_bytes()))
            compressed_path.unlink()
    query = (
        select(ItemRow.parse_id, RevisionRow, UserRow.name)
        .select_from(SentenceRow)
        .join(ItemRow, ItemRow.sentence_id == SentenceRow.id)
    )
    query = query.outerjoin(RevisionRow, IS_CURRENT_REVISION).outerjoin(
        UserRow, UserRow.id == RevisionRow.annotator_id
    )
    annotations: dict[str, ItemAnnotation | None] = {}
    item_counts: Counter[str] = Counter()
    for parse_id, revision, author in session.execute(
        query.where(SentenceRow.corpus_id == corpus.id, ItemRow.content.is_not(None)).order_by(*CORPUS_ORDER)
    ):
        is_rejected = revision is not None and revision.reason == Reason.REJECTED
        is_exported = revision is not None and (revision.state in tiers or is_rejected)
        item_counts["rejected" if is_rejected else revision.state if is_exported else "undecided"] += 1
        is_unchanged = corpus.is_gold and revision.number == 1
        if not is_unchanged or (revision.state == State.GOLD and not is_exported):
            annotations[parse_id or ""] = _build_annotation(revision, author) if is_exported else None
    if ambiguous_count := write_item_annotations(Profile(output_directory), annotations, lexical_types):
        log.warning(
            "%s: in FFTB, the decisions on %s leave other readings beside the preferred one. FFTB "
            "distinguishes lexical entries only by type; --lexicon FILE supplies the grammar's types.",
            corpus.name,
            format_count(ambiguous_count, "item"),
        )
    return {"profile": corpus.name, "items": item_counts}


def _build_annotation(revision: RevisionRow, author: str | None) -> ItemAnnotation:
    is_rejected = revision.state == State.SET_ASIDE
    is_manual = is_rejected or revision.state in (State.GOLD, State.HUMAN)
    return ItemAnnotation(
        reading=None if is_rejected else read_derivation(conllu.decode(revision.conllu or "")),
        decisions=decode_decisions(revision.decisions) if is_manual else None,
        author=author or _AUTOMATIC_AUTHOR,
        time=revision.created_at,
        comment=revision.detail or "" if is_rejected else f"tier = {revision.state}",
    )
