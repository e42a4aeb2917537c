"""Plan and cache the continued pretraining of the parsers' encoders on the project's raw text."""

import hashlib
import json
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from treebank.models.presets import (
    GRAMMAR_COMPONENT,
    NO_ENCODER,
    PARSER_COMPONENTS,
    TrainingConfig,
    TrainingOptions,
    get_adaptation_characters,
    make_adaptation_configs,
)
from treebank.models.training.orchestrator import TrainingData, are_trained, prepare_workspace, train_ensemble
from treebank.operations.training.datasets import load_raw_text
from treebank.operations.training.plan import TrainingPlan
from treebank.project import Project
from treebank.utils.progress import ProgressCallback

log = logging.getLogger(__name__)

_MIN_CHARACTERS = 50_000
_GROWTH_FACTOR = 4  # the cache has one entry for each power of this in the size of the raw text
_CACHE_DIRECTORY = "adapted-encoders"


@dataclass
class AdaptationPlan:
    """The inputs of the adaptation. The text components segment the raw text for it."""

    training_data: TrainingData
    configs: dict[str, TrainingConfig]
    key: str  # unlike the workspace's hash, it stays the same while the text is annotated

    def find_cached(self, cache_directory: Path) -> Path | None:
        """Return the directory of the components, if they are completely trained."""
        return next(
            (
                workspace / "pair"
                for workspace in (cache_directory / _CACHE_DIRECTORY).glob(f"{self.key}/*")
                if are_trained(workspace, self.configs)
            ),
            None,
        )


def plan_adaptation(project: Project, options: TrainingOptions, plan: TrainingPlan) -> AdaptationPlan | None:
    """Return the plan for the encoders that cover the seed poorly, if any, given enough raw text."""
    from treebank.models.encoders.coverage import measure_coverage

    parsers = [config for name, config in plan.configs.items() if name in PARSER_COMPONENTS]
    encoders = sorted({config.encoder for config in parsers if not config.stanza_package} - {NO_ENCODER})
    if plan.parent or not encoders or GRAMMAR_COMPONENT in plan.configs:
        return None
    with project.sessions() as session:
        raw_text = load_raw_text(session, plan.datasets.excluded_keys, get_adaptation_characters(options))
    character_count = sum(map(len, raw_text.passages))
    if character_count < _MIN_CHARACTERS:
        return None
    poor_encoders = []
    for encoder in encoders:
        coverage = measure_coverage(encoder, [tree.forms for tree in plan.datasets.train])
        if coverage and coverage.is_poor:
            poor_encoders.append(encoder)
            log.info(
                "%s covers this language poorly, with %.1f pieces a word and a masked-word loss of %.1f. "
                "Its pretraining is continued on the loaded text, and the result is cached.",
                encoder,
                *coverage,
            )
    if not poor_encoders:
        return None
    data = plan.training_data
    size_class = int(math.log(character_count / _MIN_CHARACTERS, _GROWTH_FACTOR))
    identity = [poor_encoders, options.preset, options.effort, size_class]
    return AdaptationPlan(
        TrainingData(data.samples.get("tokenizer", data.trees), [], raw_text),
        make_adaptation_configs(poor_encoders, options),
        hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16],
    )


def adapt_encoders(
    plan: AdaptationPlan, cache_directory: Path, on_progress: ProgressCallback
) -> dict[str, Path]:
    """Run `plan` unless it is cached, and return the directory of each adapted encoder by its name."""
    directory = plan.find_cached(cache_directory) or train_ensemble(
        prepare_workspace(
            plan.training_data, plan.configs, cache_directory / _CACHE_DIRECTORY / plan.key, None
        ),
        plan.configs,
        on_progress,
    )
    return {
        config.encoder: directory / component
        for component, config in plan.configs.items()
        if config.reads_raw_text
    }


def mark_adapted(
    configs: Mapping[str, TrainingConfig], directories: Mapping[str, Path]
) -> dict[str, TrainingConfig]:
    """Return `configs` with each parser starting from its encoder's adaptation in `directories`, if any."""
    return {
        component: replace(config, adaptation_directory=str(directories[config.encoder]))
        if component in PARSER_COMPONENTS and config.encoder in directories
        else config
        for component, config in configs.items()
    }
