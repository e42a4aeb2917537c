"""Use a pretrained Stanza package instead of training the Stanza tagger and parser."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import stanza
import torch
from stanza.models.common.utils import unsort
from stanza.models.common.vocab import VOCAB_PREFIX_SIZE
from stanza.models.depparse.data import DataLoader
from stanza.models.depparse.model import EnsembleGraphParser, GraphParser
from stanza.models.depparse.trainer import unpack_batch
from stanza.resources.common import DEFAULT_MODEL_DIR

from treebank.errors import TreebankError
from treebank.models.device import get_device
from treebank.models.presets import TrainingConfig
from treebank.models.tagging.supervision import CLASSIFIED_COLUMNS, iter_labels
from treebank.trees.analysis import Analysis, decode_scores
from treebank.trees.sentence import BLANK, Sentence

PACKAGE_MANIFEST_FILE = "package.json"

_PROCESSORS = ("pos", "lemma", "depparse")  # the parser reads the package's own tags and lemmas
_LOCATION_SUFFIXES = ("_path", "_dir", "_file", "_url")
_BATCH_WORDS = 1000
_MAX_BATCHED_SENTENCE_WORDS = 100


class StanzaPackage:
    """The tagger and graph parser of a package that `copy_stanza_package` has copied to `directory`."""

    def __init__(self, directory: Path) -> None:
        manifest = json.loads((directory / PACKAGE_MANIFEST_FILE).read_text("utf-8"))
        _check_manifest(manifest)
        paths = {option: str(directory / name) for option, name in manifest["files"].items()}
        self._columns = manifest["columns"]
        self._pipeline = _create_pipeline(
            manifest["language"],
            dir=str(directory),
            allow_unknown_language=True,
            **paths,
            **manifest["switches"],
        )

    @torch.inference_mode()
    def parse(self, sentences: Sequence[Sentence], baselines: bool = False) -> list[Analysis]:
        """Tag `sentences` in place and return their analyses, like `GraphParser.parse`."""
        if not sentences:
            return []
        document = stanza.Document(
            [
                [{"id": id_, "text": form} for id_, form in enumerate(sentence.forms, 1)]
                for sentence in sentences
            ]
        )
        document = self._pipeline(document, processors=["pos", "lemma"])
        for sentence, tagged in zip(sentences, document.sentences, strict=True):
            for word, tagged_word in zip(sentence.words, tagged.words, strict=True):
                for column in self._columns:
                    setattr(word, column, getattr(tagged_word, column) or BLANK)
        return self._parse_document(document, sentences, baselines)

    def _parse_document(
        self, document: Any, sentences: Sequence[Sentence], baselines: bool
    ) -> list[Analysis]:
        """Run the parser model directly, because Stanza's pipeline returns trees without arc scores."""
        parser = self._pipeline.processors["depparse"]
        model, relations = parser.trainer.model.eval(), list(parser.vocab["deprel"])[VOCAB_PREFIX_SIZE:]
        batches = DataLoader(
            document, _BATCH_WORDS, parser.config, parser.pretrain, parser.vocab, evaluation=True,
            sort_during_eval=True, min_length_to_batch_separately=_MAX_BATCHED_SENTENCE_WORDS,
        )  # fmt: skip
        analyses: list[Analysis] = []
        for batch in batches:
            inputs, order, word_order, sizes, word_sizes, forms = unpack_batch(batch, get_device())
            _, (arcs, _, labels) = model(*inputs, word_order, sizes, word_sizes, forms)
            batch_analyses = []
            for row, size in enumerate(sizes):
                positions = [0, *range(size - 1, 0, -1)] if model.args.get("reversed") else range(size)
                unpadded = np.ix_(positions, positions)
                provided = sentences[batches.data_orig_idx[len(analyses) + order[row]]].provided
                batch_analyses.append(
                    decode_scores(arcs[row][unpadded], labels[row][unpadded], relations, baselines, provided)
                )
            analyses += unsort(batch_analyses, order)
        return unsort(analyses, batches.data_orig_idx)


def _check_manifest(manifest: dict[str, Any]) -> None:
    """Raise unless `manifest` only configures the processors, with files in its own directory.

    It may come from another user's archive, and other options make Stanza download or read other files.
    """
    files, switches = manifest["files"], manifest["switches"]
    for option, value in (files | switches).items():
        is_allowed = Path(value).name == value if option in files else not option.endswith(_LOCATION_SUFFIXES)
        if not option.startswith(_PROCESSORS) or not is_allowed:
            raise TreebankError(
                f"The model's {PACKAGE_MANIFEST_FILE} has the unsupported {option}={value!r}."
            )


def copy_stanza_package(treebank: Sequence[Sentence], config: TrainingConfig, directory: Path) -> None:
    """Copy the Stanza package of `config` to `directory`, so that the model works without a download.

    The package will predict only the tag columns that `treebank` has.
    """
    if "/" in config.stanza_package and not Path(config.stanza_package).is_dir():
        raise TreebankError(
            f"The Stanza package {config.stanza_package!r} is not a directory. "
            "Name a package such as `default`, or "
            f"a directory that holds resources.json. Stanza downloads to {DEFAULT_MODEL_DIR}."
        )
    source_options: dict[str, Any] = {"package": config.stanza_package}
    if Path(config.stanza_package).is_absolute():
        # With downloads enabled, Stanza would replace any file that differs from the published one.
        source_options = {"dir": config.stanza_package, "download_method": None}
    try:
        pipeline = _create_pipeline(config.language, **source_options)
        parser = pipeline.processors["depparse"].trainer.model
    except Exception as error:  # from the download, torch, transformers or Stanza
        raise TreebankError(
            f"Stanza's package {config.stanza_package!r} for {config.language!r} could not be "
            "downloaded or read: "
            f"{type(error).__name__}: {' '.join(str(error).split())[:300]}\n"
            "Name a package that has a parser, or the directory that holds Stanza's resources.json."
        ) from error
    if not isinstance(parser, GraphParser | EnsembleGraphParser):
        raise TreebankError(
            f"Stanza's package {config.stanza_package!r} has a transition parser, "
            "which does not score its arcs. "
            "Name one with a graph parser."
        )
    options = {key: value for key, value in pipeline.config.items() if key.startswith(_PROCESSORS)}
    paths = {key: Path(options.pop(key)) for key in list(options) if key.endswith("_path")}
    names = {path: f"{option}.pt" for option, path in paths.items()}  # processors share some files
    for path, name in names.items():
        shutil.copyfile(path, directory / name)
    manifest = {
        "language": config.language,
        "files": {option: names[path] for option, path in paths.items()},
        "switches": options,
        "columns": [
            column
            for column in CLASSIFIED_COLUMNS
            if any(label != BLANK for label in iter_labels(treebank, column))
        ],
    }
    (directory / PACKAGE_MANIFEST_FILE).write_text(json.dumps(manifest), "utf-8")
    (directory / "resources.json").write_text("{}")  # or Stanza would download one


def _create_pipeline(language: str, download_method: str | None = "reuse_resources", **options: Any) -> Any:
    return stanza.Pipeline(
        language, processors=",".join(("tokenize", *_PROCESSORS)), tokenize_pretokenized=True,
        device=get_device(), download_method=download_method, logging_level="ERROR", **options,
    )  # fmt: skip
