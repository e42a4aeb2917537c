"""The subprocess that trains one component of an ensemble. Its arguments are WORKSPACE COMPONENT THREADS.

Progress is written to stdout, one fraction per line. If the parent dies, the broken pipe ends this
process.
"""

import json
import logging
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import stage_file
from treebank.models.presets import ADAPTATION_PREFIX, NO_ENCODER, PARSER_COMPONENTS, TrainingConfig
from treebank.models.training.orchestrator import (
    CONFIGS_FILE,
    DEV_FILE,
    ERROR_PREFIX,
    NOTICE_PREFIX,
    PARENT_DIRECTORY,
    PROGRESS_PREFIX,
    RAW_TEXT_FILE,
    SAMPLE_FILE,
    SOFT_TREES_FILE,
    TREES_FILE,
)
from treebank.trees.analysis import Arc, SoftTree
from treebank.trees.sentence import Sentence, compute_text_key
from treebank.utils.system import reduce_gc_frequency

_PASSAGES_PER_BATCH = 500


def main(workspace: Path, component: str, thread_count: int) -> None:
    """Train `component` from the inputs in `workspace`, using `thread_count` threads.

    A config's `entry_point` is called with the workspace, the training trees, the output directory and
    a progress callback.
    """
    reduce_gc_frequency()
    _forward_warnings()
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(
        thread_count
    )  # before torch is imported
    config = TrainingConfig.from_dict(json.loads((workspace / CONFIGS_FILE).read_text("utf-8"))[component])
    sample_path = workspace / SAMPLE_FILE.format(component=component)
    treebank = conllu.loads(
        (sample_path if sample_path.exists() else workspace / TREES_FILE).read_text("utf-8")
    )
    directory = workspace / "pair" / component
    directory.mkdir(parents=True, exist_ok=True)
    try:
        if config.entry_point:
            resolve_name(config.entry_point)(workspace, treebank, directory, _print_progress)
        elif component in PARSER_COMPONENTS:
            _train_parser(workspace, component, treebank, config, directory)
        elif component.startswith(ADAPTATION_PREFIX):
            _adapt_encoder(workspace, component, config, directory)
        elif config.encoder_component:
            _train_head(workspace, component, treebank, config, directory)
        else:
            _train_text_component(component, treebank, config, directory)
    except TreebankError as error:
        print(ERROR_PREFIX, json.dumps(str(error)), flush=True)
        sys.exit(1)


def _forward_warnings() -> None:
    """Write the product's warnings to stdout as notices, which the parent process logs."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setLevel(logging.WARNING)
    handler.setFormatter(logging.Formatter(f"{NOTICE_PREFIX} %(message)s"))
    logging.getLogger("treebank").addHandler(handler)


def _train_parser(
    workspace: Path, component: str, treebank: list[Sentence], config: TrainingConfig, directory: Path
) -> None:
    from treebank.models.ensemble import PARSER_CLASSES
    from treebank.models.parsers.stanza_package import copy_stanza_package
    from treebank.models.training.parser_training import train_parser

    if config.stanza_package:
        copy_stanza_package(treebank, config, directory)
        return
    config = _prepare_encoder(workspace, component, config)
    raw_sentences = _segment_raw_text(workspace) if config.reads_raw_text else []
    soft_trees = [
        SoftTree(forms, [Arc(*arc) for arc in arcs], weights)
        for forms, arcs, weights in json.loads((workspace / SOFT_TREES_FILE).read_text("utf-8"))
    ]
    parent_directory = workspace / PARENT_DIRECTORY / component if config.has_parent else None
    train_parser(
        PARSER_CLASSES[component],
        treebank,
        config,
        directory,
        _print_progress,
        raw_sentences,
        soft_trees,
        parent_directory,
    )


def _adapt_encoder(workspace: Path, component: str, config: TrainingConfig, directory: Path) -> None:
    from treebank.models.training.adaptation import train_adaptation

    config = _prepare_encoder(workspace, component, config)
    train_adaptation(_segment_raw_text(workspace), config, directory, _print_progress)


def _prepare_encoder(workspace: Path, component: str, config: TrainingConfig) -> TrainingConfig:
    """Announce any download, and return `config` with the measured slowdown. A resumed run keeps it."""
    from treebank.models.encoders.transformer import needs_download
    from treebank.models.training.cpu_speed import measure_slowdown

    if config.encoder == NO_ENCODER:
        return config
    if not config.has_parent and needs_download(config.encoder):
        print(NOTICE_PREFIX, f"Downloading {config.encoder}. This happens once.", flush=True)
    if not (path := workspace / f"{component}.slowdown").exists():
        with stage_file(path) as staged_path:
            staged_path.write_text(str(measure_slowdown()), "utf-8")
    return replace(config, slowdown=float(path.read_text("utf-8")))


def _train_head(
    workspace: Path, component: str, treebank: list[Sentence], config: TrainingConfig, directory: Path
) -> None:
    """Train `component` on a parser's encoder. A warm start finds the parent's files in `directory`."""
    if config.has_parent:
        parent_directory = workspace / PARENT_DIRECTORY / component
        if not parent_directory.exists():
            return  # the parent's other components were trained on more data than this one would be
        shutil.copytree(parent_directory, directory, dirs_exist_ok=True)
    dev = conllu.loads((workspace / DEV_FILE).read_text("utf-8"))
    if component == "tagger":
        from treebank.models.tagging.training import train_tagger

        train_tagger(treebank, dev, config, directory, _print_progress)
        # The tagger replaces the lemmatizer that a parent without a tagger has.
        shutil.rmtree(directory.with_name("lemmatizer"), ignore_errors=True)
        return
    from treebank.models.network import Network
    from treebank.models.text.segmenter_training import train_segmenter

    parser_directory = workspace / "pair" / config.encoder_component
    encoder = None if config.encoder == NO_ENCODER else Network.load(parser_directory).encoder
    train_segmenter(treebank, config, directory, encoder, _print_progress, dev=dev)


def _train_text_component(
    component: str, treebank: list[Sentence], config: TrainingConfig, directory: Path
) -> None:
    # Imported apart from the parsers, whose libraries take seconds to import.
    from treebank.models.text import mwt_expander, tokenizer

    # The keys are the names of the stored model directories.
    trainers = {
        "tokenizer": tokenizer.train_tokenizer,
        "expander": mwt_expander.train_expander,
    }
    trainers[component](treebank, config, directory, _print_progress)


def _segment_raw_text(workspace: Path) -> list[list[str]]:
    """Return the raw text's sentences, split by the tokenizer from this same training."""
    from treebank.models.text.segmenter import Segmenter

    passages, stored_keys = json.loads((workspace / RAW_TEXT_FILE).read_text("utf-8"))
    if not passages:
        return []
    segmenter = Segmenter(workspace / "pair")
    excluded_keys = set(stored_keys)
    return [
        sentence.forms
        for start in range(0, len(passages), _PASSAGES_PER_BATCH)
        for segments in segmenter.segment(passages[start : start + _PASSAGES_PER_BATCH], True)
        for _, sentence in segments
        if compute_text_key(sentence.text) not in excluded_keys
    ]


def _print_progress(done: float, total: float) -> None:
    print(PROGRESS_PREFIX, done / total, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
