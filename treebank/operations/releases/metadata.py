"""Write the metadata files of a release: the README, the license, the citation and the list of changes."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import UTC
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, StrictUndefined
from sqlalchemy import select
from sqlalchemy.orm import Session

from treebank.config import Settings
from treebank.enums import format_count
from treebank.formats import ud_repository
from treebank.operations.extensions.project_types import Feature, get_project_type
from treebank.operations.releases.citation import Citation
from treebank.operations.releases.contents import ReleaseContents
from treebank.operations.releases.notices import describe_omissions
from treebank.operations.releases.provenance import ProvenanceCounts
from treebank.operations.releases.quality import describe_agreed_precision, describe_annotator_agreement
from treebank.operations.releases.store import ReleaseChange
from treebank.operations.training.model_card import get_model_card
from treebank.selection.layers import list_scored_layers
from treebank.storage.tables.core import CorpusRow, ModelRow
from treebank.storage.tables.releases import ReleaseRow
from treebank.utils.markdown import escape_markdown


def get_file_prefix(settings: Settings, for_ud: bool) -> str:
    """Return the prefix of the data files' names, such as `en_harbour-ud`."""
    name = re.sub(r"[^a-z]", "", settings.release.name.rpartition("-")[2].lower())
    prefix = f"{settings.language}_{name or 'treebank'}"
    return f"{prefix}-ud" if for_ud else prefix


def write_changes(directory: Path, changes: Iterable[ReleaseChange]) -> dict[str, int]:
    """Write CHANGES.txt, and return the number of changes of each kind.

    No line starts with a `sent_id`, which a spreadsheet might interpret as a formula.
    """
    counts: Counter[str] = Counter()
    with (directory / "CHANGES.txt").open("w", encoding="utf-8", newline="\n") as file:
        for change in changes:
            counts[change.kind] += 1
            file.write(f"{change.kind} {change.split} {change.tier} {change.sent_id}\n")
    return dict(sorted(counts.items()))


def write_metadata_files(
    session: Session,
    settings: Settings,
    release: ReleaseRow,
    contents: ReleaseContents,
    provenance: ProvenanceCounts,
    directory: Path,
) -> None:
    """Write README.md, LICENSE.txt and CITATION.cff. All sentences of `contents` must have been counted."""
    for_ud = bool(release.ud_name)
    citation = Citation.from_release(release, settings, get_file_prefix(settings, for_ud))
    earlier_releases = (
        select(ReleaseRow).where(ReleaseRow.ud_name.is_not(None) == for_ud).order_by(ReleaseRow.id.desc())
    )
    template_context = {
        "about": settings.release,
        "language": settings.language,
        "release": release,
        "history": [release, *session.scalars(earlier_releases)],
        "contents": contents,
        "provenance": provenance,
        "omissions": describe_omissions(release.summary, for_ud),
        "is_converted": not get_project_type(session).supports(Feature.EDIT_TREES),
        **_describe_corpora(session, contents),
        **_describe_models(session, provenance),
        "precision": describe_agreed_precision(session, contents),
        "agreement": describe_annotator_agreement(session),
        "citation": citation,
        "product": version("ensemble-treebank"),
        "licence_url": _get_license_url(settings.release.licence),
        "ud_metadata": for_ud and ud_repository.format_metadata_block(_build_ud_fields(settings, contents)),
    }
    environment = Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "count": "{:,}".format,
        "count_of": format_count,
        "decimal": lambda number: "–" if number is None else f"{number:.1f}",
        "text": escape_markdown,
        "file_name": lambda name: PurePath(name).name,
        "day": lambda time: time.astimezone(UTC).date(),
    }
    for name in ("README.md", "LICENSE.txt"):
        template = environment.from_string(
            (files("treebank.templates") / f"release_{name}.jinja").read_text("utf-8")
        )
        (directory / name).write_text(template.render(template_context), "utf-8", newline="\n")
    if citation.authors and not for_ud:  # UD allows no other file in a repository
        (directory / "CITATION.cff").write_text(citation.format_cff(), "utf-8", newline="\n")


def _describe_corpora(session: Session, contents: ReleaseContents) -> dict[str, Any]:
    """Return the template variables for the released corpora and the training-only ones."""
    query = select(CorpusRow).where(CorpusRow.id.in_(contents.corpora) | CorpusRow.is_training_only)
    corpora = session.scalars(query.order_by(CorpusRow.id)).all()
    return {
        "corpora": [corpus for corpus in corpora if not corpus.is_training_only],
        "seeds": [corpus for corpus in corpora if corpus.is_training_only],
        "licenses": {
            corpus.id: "; ".join(sorted(contents.licences[corpus.id]))
            or corpus.meta.get("licence")
            or "not recorded"
            for corpus in corpora
        },
    }


def _describe_models(session: Session, provenance: ProvenanceCounts) -> dict[str, Any]:
    """Return the template variables for the models that proposed the released trees."""
    cards = {
        model_id: get_model_card(session, session.get_one(ModelRow, model_id))
        for model_id in sorted(provenance.model_trees)
    }
    sources = dict.fromkeys(source for card in cards.values() for source in card.sources)
    return {
        "cards": cards,
        "layers": list_scored_layers(card.scores for card in cards.values()),
        "pretrained_sources": [source for source in sources if source.kind in ("encoder", "pretraining")],
    }


def _build_ud_fields(settings: Settings, contents: ReleaseContents) -> dict[str, str]:
    release_settings = settings.release

    def describe_origin(column: str) -> str:
        return release_settings.tags if column in contents.filled_columns else "not available"

    return {
        "Data available since": release_settings.since,
        "License": release_settings.licence,
        "Includes text": "yes",
        "Parallel": " ".join(sorted(contents.parallel_collections)) or "no",
        "Genre": release_settings.genre,
        "Lemmas": describe_origin("lemma"),
        "UPOS": release_settings.trees,
        "XPOS": describe_origin("xpos"),
        "Features": describe_origin("feats"),
        "Relations": release_settings.trees,
        "Contributors": release_settings.contributors,
        "Contributing": "elsewhere",
        "Contact": release_settings.contact,
    }


def _get_license_url(license_name: str) -> str | None:
    if license_name == "CC0 1.0":
        return "https://creativecommons.org/publicdomain/zero/1.0/legalcode"
    match = re.fullmatch(r"CC (BY(?:-NC)?(?:-SA|-ND)?) (\d\.\d)", license_name)
    return match and f"https://creativecommons.org/licenses/{match[1].lower()}/{match[2]}/legalcode"
