"""Presets: the encoder and the training budget of each component of an ensemble. Does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from treebank.models.scripts import is_script_supported

Preset = Literal["quick", "standard", "best"]

AUTO_ENCODER = "auto"
NO_ENCODER = "none"
AUTO_PRETRAINING = "auto"
NO_PRETRAINING = "none"
PARSER_COMPONENTS = ("stanza", "supar")
GRAMMAR_COMPONENT = "grammar"  # the component that ranks a grammar's readings
ADAPTATION_PREFIX = "adaptation-"  # of the component that adapts a parser's encoder to raw text
TEXT_COMPONENTS = ("tokenizer", "expander")
HEAD_COMPONENTS = ("segmenter", "tagger")  # read a parser's encoder, so they are retrained with it
WARM_START_BUDGET_FRACTION = 0.6  # of the budget for training from scratch


@dataclass(frozen=True)
class TrainingConfig:
    """How to train one component.

    Training ends after `max_epochs`, or after the computation that one fast core does in
    `budget_seconds`.
    """

    encoder: str
    budget_seconds: float
    max_epochs: float
    seed: int
    language: str = ""
    stanza_package: str = ""  # a pretrained Stanza package to use instead of training
    reads_raw_text: bool = False
    is_warm_start: bool = False  # start from the parent model's weights
    entry_point: str = ""  # `module:function` that trains a component which an add-on defines
    encoder_component: str = ""  # the parser whose trained encoder this component reads
    base_id: str = ""  # start from this base model's weights; its labels stay only if `is_warm_start`
    adaptation_directory: str = ""  # add this continued pretraining to the encoder's initial weights
    slowdown: float = 1.0  # of this machine, as measured by the training process; not stored

    @property
    def has_parent(self) -> bool:
        """Whether training starts from stored weights: those of an earlier model, or of a base model."""
        return self.is_warm_start or bool(self.base_id)

    def to_dict(self) -> dict[str, Any]:
        """Return the form that is stored in a training workspace."""
        stored = {
            "encoder": self.encoder,
            "seconds": self.budget_seconds,
            "max_epochs": self.max_epochs,
            "seed": self.seed,
            "language": self.language,
            "package": self.stanza_package,
            "reads_raw_text": self.reads_raw_text,
            "is_warm": self.is_warm_start,
        }
        if self.entry_point:
            stored["entry_point"] = self.entry_point
        if self.encoder_component:
            stored["encoder_component"] = self.encoder_component
        if self.base_id:
            stored["base_id"] = self.base_id
        if self.adaptation_directory:
            stored["adaptation_directory"] = self.adaptation_directory
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the config that `to_dict` stored."""
        return cls(
            stored["encoder"],
            stored["seconds"],
            stored["max_epochs"],
            stored["seed"],
            stored["language"],
            stored["package"],
            stored["reads_raw_text"],
            stored["is_warm"],
            stored.get("entry_point", ""),
            stored.get("encoder_component", ""),
            stored.get("base_id", ""),
            stored.get("adaptation_directory", ""),
        )


@dataclass(frozen=True)
class TrainingOptions:
    """The user's options for training an ensemble.

    The field names are also keys of the `training` settings and of a model archive's manifest.
    """

    language: str
    preset: Preset
    encoder: str  # `auto`, `none`, a hub name or a directory; or two of these, as `STANZA,SUPAR`
    seed: int
    stanza_package: str = ""  # a package's name, or the absolute path of Stanza's resources
    effort: float = 1.0  # scales the preset's time and epochs
    pretrain: Sequence[str] = ()  # `auto`, paths and UD names; or `none`; if empty, as the active model

    @property
    def pretraining_sources(self) -> list[str]:
        """The names in `pretrain`, without `none`."""
        return [name for name in self.pretrain if name != NO_PRETRAINING]

    def to_dict(self) -> dict[str, Any]:
        """Return the form that is stored in the column `models.options`."""
        return {
            "language": self.language,
            "preset": self.preset,
            "encoder": self.encoder,
            "seed": self.seed,
            "stanza_package": self.stanza_package,
            "effort": self.effort,
            "pretrain": list(self.pretrain),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the options that `to_dict` stored."""
        return cls(
            language=stored["language"],
            preset=stored["preset"],
            encoder=stored["encoder"],
            seed=stored["seed"],
            stanza_package=stored.get("stanza_package", ""),
            effort=stored.get("effort", 1.0),
            pretrain=stored.get("pretrain", ()),
        )

    def strip_directory_paths(self) -> "TrainingOptions":
        """Return a copy with each absolute path reduced to its last segment, for use on another machine."""

        def strip_path(name: str) -> str:
            return Path(name).name if Path(name).is_absolute() else name

        return replace(
            self,
            encoder=",".join(map(strip_path, self.encoder.split(","))),
            stanza_package=strip_path(self.stanza_package),
            pretrain=list(map(strip_path, self.pretrain)),
        )


class _Budget(NamedTuple):
    seconds: float
    max_epochs: float


_BUDGETS: dict[Preset, dict[str, _Budget]] = {
    "quick": {
        "supar": _Budget(205, 25), "stanza": _Budget(170, 25),
        "tokenizer": _Budget(35, 40), "tagger": _Budget(70, 10), "expander": _Budget(8, 30),
        "segmenter": _Budget(55, 16),
    },
    "standard": {
        "supar": _Budget(2050, 30), "stanza": _Budget(1750, 30),
        "tokenizer": _Budget(180, 100), "tagger": _Budget(360, 12), "expander": _Budget(25, 60),
        "segmenter": _Budget(300, 20),
    },
    "best": {
        "supar": _Budget(20_000, 50), "stanza": _Budget(20_000, 50),
        "tokenizer": _Budget(1200, 200), "tagger": _Budget(2400, 15), "expander": _Budget(200, 100),
        "segmenter": _Budget(1500, 20),
    },
}  # fmt: skip
_PRETRAINING_BUDGET_FACTORS: dict[Preset, float] = {"quick": 3.5, "standard": 1.0, "best": 1.0}
_PRETRAINING_WORDS: dict[Preset, int] = {"quick": 110_000, "standard": 300_000, "best": 1_000_000}  # a parser
_ADAPTATION_BUDGETS: dict[Preset, _Budget] = {
    "quick": _Budget(420, 10), "standard": _Budget(1800, 20), "best": _Budget(20_000, 40),
}  # fmt: skip
_ADAPTATION_CHARACTERS_PER_SECOND = 2000
_FRAGMENTER_SECONDS: dict[Preset, float] = {"quick": 400, "standard": 1200, "best": 6000}

# The default encoders, as (Stanza's, SuPar's). They were selected by benchmark.
_SMALL_ENGLISH_ENCODERS = ("sentence-transformers/all-MiniLM-L12-v2", "distilbert/distilroberta-base")
_LARGE_ENGLISH_ENCODERS = ("FacebookAI/roberta-base", "FacebookAI/roberta-base")
# Multilingual BERT as the second encoder lowers the ensemble's LAS, and does not raise coverage.
_MULTILINGUAL_ENCODERS = ("FacebookAI/xlm-roberta-base", "FacebookAI/xlm-roberta-base")
_GPU_ENCODER = "FacebookAI/xlm-roberta-large"  # for `best`, in every language
_MIN_GPU_ENCODER_GIB = 11  # of the GPU's total memory
_GPU_ENCODER_TRAINING_GIB = 9
_TRAINING_GIB = 4.5  # of a base-size encoder


def estimate_training_gib(config: TrainingConfig) -> float:
    """Estimate the GPU memory that the training of `config` needs."""
    return _GPU_ENCODER_TRAINING_GIB if config.encoder == _GPU_ENCODER else _TRAINING_GIB


def make_training_configs(
    options: TrainingOptions, seed_text: str, cuda_memory_gib: float = 0
) -> dict[str, TrainingConfig]:
    """Return the training config of each component, in the order in which they start if ready.

    The default encoder depends on the script of `seed_text`, the training text, and on `cuda_memory_gib`,
    the memory of the GPU to train on.
    """
    budget_scale = options.effort
    configs = {
        component: TrainingConfig(
            NO_ENCODER,
            seconds * budget_scale,
            epochs * budget_scale,
            options.seed * 10 + index,
            options.language,
        )
        for index, (component, (seconds, epochs)) in enumerate(_BUDGETS[options.preset].items())
    }
    encoders = _select_encoders(options, seed_text, cuda_memory_gib)
    for component, encoder in zip(PARSER_COMPONENTS, encoders, strict=True):
        config = configs[component]
        if component == "stanza" and options.stanza_package:
            configs[component] = replace(config, budget_seconds=10, stanza_package=options.stanza_package)
        elif encoder == NO_ENCODER:
            configs[component] = replace(config, reads_raw_text=True)
        else:
            configs[component] = replace(config, encoder=encoder)
    parser = "supar" if options.stanza_package else "stanza"
    for component in configs.keys() & HEAD_COMPONENTS:
        configs[component] = replace(
            configs[component], encoder=configs[parser].encoder, encoder_component=parser
        )
    if configs[parser].encoder == NO_ENCODER:
        del configs["segmenter"]  # it needs a pretrained encoder
    return configs


def make_warm_start_configs(configs: dict[str, TrainingConfig], generation: int) -> dict[str, TrainingConfig]:
    """Return the parsers' configs for a warm start from the weights of model `generation`."""
    return {
        component: replace(
            config,
            budget_seconds=config.budget_seconds * WARM_START_BUDGET_FRACTION,
            max_epochs=config.max_epochs * WARM_START_BUDGET_FRACTION,
            seed=config.seed + 10**9 + 10 * generation,
            is_warm_start=True,
        )
        for component, config in configs.items()
        if component in PARSER_COMPONENTS and not config.stanza_package
    }


def make_head_configs(configs: dict[str, TrainingConfig], is_warm_start: bool) -> dict[str, TrainingConfig]:
    """Return the configs of the components that a warm start of the parsers must also train."""
    return {
        component: replace(config, is_warm_start=is_warm_start)
        for component, config in configs.items()
        if config.encoder_component
    }


def make_pretraining_configs(
    configs: dict[str, TrainingConfig], options: TrainingOptions
) -> dict[str, TrainingConfig]:
    """Return the configs of the base model for `configs`. They do not depend on the random seed."""
    # Word vectors are trained on raw text, which the text components have to segment.
    reads_raw_text = any(config.reads_raw_text for config in configs.values())
    components = (*PARSER_COMPONENTS, "tagger", *(TEXT_COMPONENTS if reads_raw_text else ()))
    factor = _PRETRAINING_BUDGET_FACTORS[options.preset]
    return {
        component: replace(
            config,
            budget_seconds=config.budget_seconds * (factor if component in PARSER_COMPONENTS else 1),
            seed=components.index(component),
        )
        for component, config in configs.items()
        if component in components
    }


def make_adaptation_configs(encoders: Sequence[str], options: TrainingOptions) -> dict[str, TrainingConfig]:
    """Return a config for adapting each of `encoders`, and those that segment the raw text for it."""
    configs = make_training_configs(options, "")
    seconds, epochs = (options.effort * limit for limit in _ADAPTATION_BUDGETS[options.preset])
    return {component: configs[component] for component in TEXT_COMPONENTS} | {
        f"{ADAPTATION_PREFIX}{index}": TrainingConfig(encoder, seconds, epochs, seed=0, reads_raw_text=True)
        for index, encoder in enumerate(encoders)
    }


def get_adaptation_characters(options: TrainingOptions) -> int:
    """Return the size of the raw text that an encoder is adapted to, which a fast machine covers once."""
    return int(_ADAPTATION_CHARACTERS_PER_SECOND * _ADAPTATION_BUDGETS[options.preset].seconds)


def get_pretraining_words(options: TrainingOptions) -> int:
    """Return the size of each parser's pretraining sample, which its budget covers about once."""
    return int(_PRETRAINING_WORDS[options.preset] * options.effort)


def make_fragmenter_config(options: TrainingOptions, budget_scale: float) -> TrainingConfig:
    """Return a fragmenter's training config, with a budget that follows the ensemble's preset."""
    return TrainingConfig(NO_ENCODER, _FRAGMENTER_SECONDS[options.preset] * budget_scale, 3, options.seed)


def _select_encoders(options: TrainingOptions, seed_text: str, cuda_memory_gib: float) -> tuple[str, str]:
    """Return the encoder names for the Stanza and SuPar parsers, with `auto` resolved."""
    if options.language == "en" and AUTO_PRETRAINING not in options.pretrain:
        defaults = _SMALL_ENGLISH_ENCODERS if options.preset == "quick" else _LARGE_ENGLISH_ENCODERS
    else:
        defaults = _MULTILINGUAL_ENCODERS if is_script_supported(seed_text) else (NO_ENCODER, NO_ENCODER)
    if options.preset == "best" and cuda_memory_gib >= _MIN_GPU_ENCODER_GIB and NO_ENCODER not in defaults:
        defaults = (_GPU_ENCODER, _GPU_ENCODER)
    first, _, second = options.encoder.partition(",")
    stanza, supar = first.strip(), second.strip() or first.strip()
    return defaults[0] if stanza == AUTO_ENCODER else stanza, defaults[1] if supar == AUTO_ENCODER else supar
