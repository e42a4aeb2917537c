"""Train the components of an ensemble in parallel. Does not import torch.

Each component is trained in a subprocess, so that its memory is released when it finishes.
"""

import base64
import errno
import hashlib
import json
import logging
import os
import selectors
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.models.device_selection import CPU_DEVICE, DEVICE_VARIABLE, list_device_slots, list_gpus
from treebank.models.presets import (
    ADAPTATION_PREFIX,
    GRAMMAR_COMPONENT,
    TrainingConfig,
    estimate_training_gib,
)
from treebank.trees.analysis import SoftTree
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ProgressCallback
from treebank.utils.system import build_module_command, count_cores, get_memory_gib

log = logging.getLogger(__name__)

TREES_FILE = "train.conllu"
SAMPLE_FILE = "train-{component}.conllu"
DEV_FILE = "dev.conllu"
SOFT_TREES_FILE = "soft.json"
RAW_TEXT_FILE = "raw.json"
CONFIGS_FILE = "recipes.json"
PARENT_DIRECTORY = "parent"
ITEMS_FILE = "items.json"
PROGRESS_PREFIX = "progress"
NOTICE_PREFIX = "notice"
ERROR_PREFIX = "message"
_MAX_RESTARTS = 3  # of one component at the same progress; after that, assume a lack of memory
_MIN_FREE_BYTES = 2**24
_SEGMENTER_COMPONENTS = ("tokenizer", "expander")


class RawText(NamedTuple):
    """Unannotated text for training word vectors."""

    passages: list[str]
    excluded_keys: list[int]  # text keys of sentences that must not be trained on


class TrainingData(NamedTuple):
    """The data that an ensemble is trained on."""

    trees: Sequence[Sentence]  # human-annotated
    soft_trees: Sequence[SoftTree]  # pseudo-labels
    raw_text: RawText
    dev: Sequence[Sentence] = ()  # only for calibration and for weighting the members of an ensemble
    samples: Mapping[str, Sequence[Sentence]] = MappingProxyType({})  # by component, in place of `trees`

    def encode_files(self, configs: dict[str, TrainingConfig]) -> dict[str, str]:
        """Return the content of a workspace's input files by name, except for dev."""
        items = [base64.b64encode(tree.parser_input).decode() for tree in self.trees if tree.parser_input]
        return {
            TREES_FILE: conllu.dumps(self.trees),
            SOFT_TREES_FILE: json.dumps([[tree.forms, tree.arcs, tree.weights] for tree in self.soft_trees]),
            ITEMS_FILE: json.dumps(items),
            RAW_TEXT_FILE: json.dumps([self.raw_text.passages, self.raw_text.excluded_keys]),
            CONFIGS_FILE: json.dumps({name: config.to_dict() for name, config in configs.items()}),
            **{
                SAMPLE_FILE.format(component=name): conllu.dumps(trees)
                for name, trees in self.samples.items()
            },
        }

    def compute_id(self, configs: dict[str, TrainingConfig]) -> str:
        """Return the workspace's name. Dev is not hashed, because reviews during a training change it."""
        return _hash_files(self.encode_files(configs))


def _hash_files(files: dict[str, str]) -> str:
    return hashlib.sha256("".join(files.values()).encode()).hexdigest()[:16]


@dataclass
class _TrainingProcess:
    component: str
    device: str
    process: subprocess.Popen[bytes]
    error_message: str = ""
    partial_line: bytes = b""


def prepare_workspace(
    training_data: TrainingData,
    configs: dict[str, TrainingConfig],
    workspaces_directory: Path,
    parent_directory: Path | None,
) -> Path:
    """Write the training inputs to a directory in `workspaces_directory`, and return its path.

    The same data and configs give the same directory, so that an interrupted training resumes. All
    other workspaces are deleted. Components in `parent_directory` that have no config are reused
    unchanged.
    """
    files = training_data.encode_files(configs)
    workspace = workspaces_directory / _hash_files(files)
    workspace.mkdir(parents=True, exist_ok=True)
    for outdated in set(workspaces_directory.iterdir()) - {workspace}:
        shutil.rmtree(outdated, ignore_errors=True)
    files[DEV_FILE] = conllu.dumps(training_data.dev)
    for name, content in files.items():
        (workspace / name).write_text(content, "utf-8")
    for component_directory in parent_directory.iterdir() if parent_directory else ():
        destination = (
            workspace
            / (PARENT_DIRECTORY if component_directory.name in configs else "pair")
            / component_directory.name
        )
        shutil.copytree(component_directory, destination, dirs_exist_ok=True)
    return workspace


def train_ensemble(
    workspace: Path, configs: dict[str, TrainingConfig], on_progress: ProgressCallback
) -> Path:
    """Train the unfinished components in `workspace`, and return the new ensemble's directory.

    `on_progress` is called about once a second, and may raise to stop the training.
    """
    progress = {component: float(are_trained(workspace, [component])) for component in configs}
    pending = [component for component in configs if not progress[component]]
    free_devices = list_training_devices(configs)
    max_processes = len(free_devices)
    total_seconds = sum(config.budget_seconds for config in configs.values())
    restart_counts: Counter[tuple[str, float]] = Counter()
    with ExitStack() as cleanup, selectors.DefaultSelector() as running:
        while pending or running.get_map():
            ready = [component for component in pending if _is_ready(workspace, configs, component)]
            for component in ready[: len(free_devices)]:
                pending.remove(component)
                # The adaptation runs alone, because it waits for the other components of its workspace.
                process_count = 1 if component.startswith(ADAPTATION_PREFIX) else max_processes
                thread_count = max(count_cores() // process_count, 1)
                run = _start_process(workspace, component, free_devices.pop(0), thread_count, cleanup)
                assert run.process.stdout
                running.register(run.process.stdout, selectors.EVENT_READ, run)
            for key, _ in running.select(timeout=1):
                if output := os.read(key.fd, 65536):
                    _handle_output(key.data, output, progress)
                else:
                    running.unregister(key.fileobj)
                    free_devices.append(key.data.device)
                    component = key.data.component
                    restart_key = (component, round(progress[component], 2))
                    if key.data.process.wait() < 0 and restart_counts[restart_key] < _MAX_RESTARTS:
                        log.warning(
                            "Training the %s model was killed. Resuming from its checkpoint.", component
                        )
                        restart_counts[restart_key] += 1
                        pending.insert(0, component)
                    else:
                        _handle_exit(key.data, workspace)
                        progress[component] = 1.0
            on_progress(
                sum(progress[component] * config.budget_seconds for component, config in configs.items()),
                total_seconds,
            )
    return workspace / "pair"


def list_training_devices(configs: Mapping[str, TrainingConfig]) -> list[str]:
    """Return the device of each process that may train one of `configs` at the same time."""
    # The ranker trains quickly, so the parser beside it gets all cores.
    max_processes = (
        2 if count_cores() > 1 and get_memory_gib() > 7 and GRAMMAR_COMPONENT not in configs else 1
    )
    gpus = list_gpus() if configs else []
    if not gpus:
        return [CPU_DEVICE] * max_processes
    return list_device_slots(gpus, max(map(estimate_training_gib, configs.values())))[:max_processes]


def are_trained(workspace: Path, components: Iterable[str]) -> bool:
    """Return whether all `components` have finished training in `workspace`."""
    return all((workspace / f"{component}.done").exists() for component in components)


def _is_ready(workspace: Path, configs: dict[str, TrainingConfig], component: str) -> bool:
    """Return whether each component that `component` reads is trained, or is reused from the parent."""
    config = configs[component]
    dependencies = {config.encoder_component}
    if config.reads_raw_text or component == "segmenter":  # its mixture is tuned against Stanza's
        dependencies.update(_SEGMENTER_COMPONENTS)
    return are_trained(workspace, dependencies & configs.keys())


def _start_process(
    workspace: Path, component: str, device: str, thread_count: int, cleanup: ExitStack
) -> _TrainingProcess:
    with (workspace / f"{component}.log").open("w") as error_log:
        process = subprocess.Popen(
            build_module_command(
                "treebank.models.training.worker", str(workspace), component, str(thread_count)
            ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=error_log,
            env={**os.environ, DEVICE_VARIABLE: device},
            # A separate process group leaves Ctrl-C to the caller, which then stops this process. A
            # separate session would get a full CPU share from Linux, regardless of its nice value.
            process_group=0,
        )
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    return _TrainingProcess(component, device, process)


def _handle_output(run: _TrainingProcess, output: bytes, progress: dict[str, float]) -> None:
    *lines, run.partial_line = (run.partial_line + output).split(b"\n")
    for line in lines:
        prefix, _, value = line.decode(errors="replace").partition(" ")
        if prefix == PROGRESS_PREFIX:
            progress[run.component] = float(value)
        elif prefix == NOTICE_PREFIX:
            log.info(value)
        elif prefix == ERROR_PREFIX:
            run.error_message = json.loads(value)


def _handle_exit(run: _TrainingProcess, workspace: Path) -> None:
    """Mark the component as done if its process succeeded, and otherwise raise its error."""
    status = run.process.wait()
    if status == 0:
        (workspace / f"{run.component}.done").touch()
        return
    error_log = workspace / f"{run.component}.log"
    last_line = error_log.read_text(errors="replace").strip().rpartition("\n")[2]
    disk_full_message = os.strerror(errno.ENOSPC)
    # Each library reports a full disk differently, so check the free space too.
    if disk_full_message in last_line or shutil.disk_usage(workspace).free < _MIN_FREE_BYTES:
        raise OSError(errno.ENOSPC, disk_full_message, str(workspace))
    reason = f"it was ended by signal {-status}, perhaps for lack of memory" if status < 0 else last_line
    raise TreebankError(
        run.error_message
        or f"Training the {run.component} model failed: {reason}\nThe full log is {error_log}"
    )
