"""Export a stored model to an archive, and import one into the project."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from treebank.config import AnnotationSettings
from treebank.enums import InputKind, ModelState
from treebank.errors import TreebankError
from treebank.formats.files import stage_file
from treebank.formats.ud_validation import STRUCTURE_ONLY
from treebank.models.presets import TrainingOptions
from treebank.operations.extensions.project_types import get_project_type, set_project_type_for_model
from treebank.operations.inference.parser import require_active_model
from treebank.operations.revisions.scheme_store import load_scheme
from treebank.operations.training.model_card import IMPORTED_SOURCES_KEY, list_model_sources
from treebank.operations.training.model_summary import describe_model
from treebank.operations.training.registry import promote_stored_model, require_stored_model
from treebank.project import Project
from treebank.selection.calibration import Calibration
from treebank.selection.selector import Selector
from treebank.standalone.archive import encode_archive, open_archive
from treebank.standalone.manifest import Manifest
from treebank.storage.model_files import read_model_file, store_model_files
from treebank.storage.review import read_lexicon_rules
from treebank.storage.tables.core import ModelFileRow, ModelRow
from treebank.trees.analysis import ROOT_RELATION, Analysis, Parse
from treebank.trees.sentence import Sentence

_SMOKE_TEST_PRECISION_PERCENT = 90
_IMPORT_KEYS = ("imported_from", IMPORTED_SOURCES_KEY)
# The parts of a scheme that do not affect a parse. They can quote the project's text or its intranet.
_LABEL_PROSE = {"__all__": {"description", "link"}}
_SCHEME_PROSE: dict[str, Any] = {
    **dict.fromkeys(("relations", "upos", "xpos", "rules"), _LABEL_PROSE),
    "features": {"__all__": _LABEL_PROSE},
}


def export_model(project: Project, model_id: int | None, path: Path) -> ModelRow:
    """Write model `model_id`, or the active model if it is None, to the archive `path`. Return the model."""
    model, blocks = stream_model(project, model_id)
    with stage_file(path) as staged_path, staged_path.open("wb") as file:
        file.writelines(blocks)
    return model


def stream_model(project: Project, model_id: int | None) -> tuple[ModelRow, Iterator[bytes]]:
    """Return the model that `export_model` selects, and its archive, which is read as it is consumed."""
    with project.sessions() as session:
        model = require_stored_model(session, model_id or require_active_model(session).id)
        manifest = _build_manifest(session, model)
        files = {
            file.path: file for file in session.scalars(select(ModelFileRow).filter_by(model_id=model.id))
        }
    hashes = {name: file.sha256 for name, file in files.items()}
    return model, encode_archive(
        manifest, hashes, lambda name: read_model_file(project.sessions, files[name])
    )


def import_model(project: Project, path: Path, force: bool) -> ModelRow:
    """Store the model in the archive `path`, and promote it by the same rule as a locally trained one.

    `force` promotes it without a comparison.
    """
    project.cache_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=project.cache_directory) as temp_directory:
        directory = Path(temp_directory)
        with open_archive(path) as archive:
            manifest, language = archive.manifest, project.settings.language
            if manifest.options.language != language:
                raise TreebankError(
                    f"{path} is for {manifest.options.language!r}, and this project is in {language!r}."
                )
            archive.extract(directory)
        model = _build_model_row(manifest, path.name.encode(errors="replace").decode())
        with project.sessions.begin() as session:
            set_project_type_for_model(session, directory)
            session.add(model)
            session.flush()
            _run_smoke_test(session, model, directory, path)
            store_model_files(session, model, directory)
    return promote_stored_model(project, model.id, force)


def _build_manifest(session: Session, model: ModelRow) -> Manifest:
    scheme = load_scheme(session)
    snapshot = {key: value for key, value in model.snapshot.items() if key not in _IMPORT_KEYS}
    return Manifest.model_validate(
        {
            "options": TrainingOptions.from_dict(model.options).strip_directory_paths().to_dict(),
            "trained_on": model.trained_on,
            "snapshot": snapshot,
            "scores": model.scores,
            "calibration": model.calibration,
            "labels": model.labels,
            "risk_model": model.risk_model,
            "validity_level": model.validity_level,
            "training_seconds": model.training_seconds,
            "learnt": model.learnt,
            "sources": list_model_sources(session, model),
            "scheme": scheme and scheme.declaration.model_dump(exclude_defaults=True, exclude=_SCHEME_PROSE),
            "lexicon_rules": [rule._asdict() for rule in read_lexicon_rules(session).list_rules()],
        }
    )


def _build_model_row(manifest: Manifest, archive_name: str) -> ModelRow:
    sources = [source.model_dump() for source in manifest.sources]
    return ModelRow(
        state=ModelState.REJECTED,
        reason="imported",
        options=manifest.options.model_dump(),
        trained_on=manifest.trained_on,
        snapshot=manifest.snapshot | {"imported_from": archive_name, IMPORTED_SOURCES_KEY: sources},
        scores=manifest.scores,
        calibration=manifest.calibration,
        labels=manifest.labels,
        risk_model=manifest.risk_model.model_dump() if manifest.risk_model else None,
        validity_level=manifest.validity_level,
        training_seconds=manifest.training_seconds,
        learnt=manifest.learnt,
    )


def _run_smoke_test(session: Session, model: ModelRow, directory: Path, path: Path) -> None:
    project_type = get_project_type(session)
    try:
        describe_model(
            model, _SMOKE_TEST_PRECISION_PERCENT, queue_settings=AnnotationSettings(), with_table=True
        )
        _check_calibration(model)
        project_type.open_ensemble(directory).run_smoke_test()
    except Exception as error:  # of torch, transformers or Stanza
        raise TreebankError(f"The model in {path} does not work: {type(error).__name__}: {error}") from error


def _check_calibration(model: ModelRow) -> None:
    """Classify a one-word tree as each kind of input, which raises an error if the calibration is damaged."""
    sentence = Sentence.of_forms(["a"]).with_tree([0], [ROOT_RELATION])
    analysis = Analysis.from_sentence(sentence)
    parse = Parse(sentence, dict.fromkeys(model.scores["parsers"], analysis), analysis)
    selector = Selector(
        STRUCTURE_ONLY, Calibration.from_dict(model.calibration), _SMOKE_TEST_PRECISION_PERCENT
    )
    for input_kind in InputKind:
        selector.classify_parse(parse, input_kind=input_kind)
