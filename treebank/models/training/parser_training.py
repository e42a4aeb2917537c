"""Train one parser: choose its initial weights and its schedule, and run the training loop."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from treebank.errors import TreebankError
from treebank.models.device import get_device
from treebank.models.encoders.base import Encoder, Forms
from treebank.models.encoders.transformer import PretrainedEncoder
from treebank.models.parsers.base import GraphParser
from treebank.models.presets import NO_ENCODER, TrainingConfig
from treebank.models.training.adaptation import apply_adaptation
from treebank.models.training.head_pretraining import PretrainingPlan, VectorCache, plan_head_pretraining
from treebank.models.training.loop import is_resumable, run_training_loop
from treebank.models.training.schedule import TrainingBatch, build_parser_schedule, create_encoder
from treebank.trees.analysis import SoftTree
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ProgressCallback, scale_progress

log = logging.getLogger(__name__)

_PRETRAINING_PROGRESS = 0.35  # of the progress bar
_PRETRAINED_HEAD_RATE_SCALE = 0.33
_WARNING_UNKNOWN_FRACTION = 0.2  # of the training words
_MAX_UNKNOWN_FRACTION = 0.99  # of the training words


def train_parser(
    parser_class: type[GraphParser],
    treebank: Sequence[Sentence],
    config: TrainingConfig,
    directory: Path,
    on_progress: ProgressCallback,
    raw_sentences: Sequence[Forms] = (),
    soft_trees: Sequence[SoftTree] = (),
    parent_directory: Path | None = None,
) -> None:
    """Train a parser and save it in `directory`, resuming from a checkpoint there if one exists.

    `raw_sentences` are used for word vectors if there is no pretrained encoder. `soft_trees` are
    pseudo-labels. `parent_directory` holds the weights of the earlier model or of the base model.
    """
    torch.manual_seed(config.seed)
    labels = parser_class.collect_labels(treebank)
    soft_deprels = (arc.deprel for tree in soft_trees for arc in tree.arcs)
    labels["deprel"] = list(dict.fromkeys([*labels["deprel"], *soft_deprels]))
    if not parent_directory:
        parser = parser_class(create_encoder(treebank, config, raw_sentences), labels)
    elif config.is_warm_start:
        parser = parser_class.restore(parent_directory, labels)
    else:
        parser = parser_class.restore_with_labels(parent_directory, labels)
    _check_coverage(parser.encoder, treebank, config)
    if config.adaptation_directory:
        assert isinstance(parser.encoder, PretrainedEncoder)
        apply_adaptation(parser.encoder, Path(config.adaptation_directory))
    directory.mkdir(parents=True, exist_ok=True)
    checkpoint = directory / "checkpoint.pt"

    def compute_loss(batch: TrainingBatch) -> torch.Tensor:
        if not batch.is_synthetic:
            sentences = [treebank[index] for index in batch.indices]
            return parser.compute_loss(sentences, parser.encoder([sentence.forms for sentence in sentences]))
        with parser.encoder.enable_word_dropout():
            return parser.compute_soft_loss([soft_trees[index] for index in batch.indices])

    with parser.to(get_device()).train().add_training_parameters():
        head_rate_scale = _PRETRAINED_HEAD_RATE_SCALE if config.base_id else 1.0
        if plan := plan_head_pretraining(parser.encoder, treebank, config):
            if not is_resumable(checkpoint, parser):
                _pretrain_head(
                    parser, plan, config.seed, scale_progress(on_progress, 0, _PRETRAINING_PROGRESS)
                )
            config = replace(config, budget_seconds=max(config.budget_seconds - plan.seconds, 0))
            on_progress = scale_progress(on_progress, _PRETRAINING_PROGRESS, 1)
            head_rate_scale = _PRETRAINED_HEAD_RATE_SCALE
        training_schedule = build_parser_schedule(parser.encoder, treebank, soft_trees, config)
        run_training_loop(
            parser, training_schedule, compute_loss, config.seed, on_progress, checkpoint, head_rate_scale
        )
    parser.save(directory)
    checkpoint.unlink(missing_ok=True)


def _pretrain_head(
    parser: GraphParser, plan: PretrainingPlan, seed: int, on_progress: ProgressCallback
) -> None:
    """Run `plan`. The cached vectors have no gradient, so the encoder does not change."""
    cache = VectorCache(
        parser, [sentence.forms for sentence in plan.sentences], scale_progress(on_progress, 0, 0.5)
    )

    def compute_loss(batch: TrainingBatch) -> torch.Tensor:
        sentences = [plan.sentences[index] for index in batch.indices]
        return parser.compute_loss(sentences, cache.get_vectors(batch.indices))

    run_training_loop(parser, plan.schedule, compute_loss, seed, scale_progress(on_progress, 0.5, 1))


def _check_coverage(encoder: Encoder, treebank: Sequence[Sentence], config: TrainingConfig) -> None:
    """Raise if almost all training words are unknown to `encoder`, and warn if many are."""
    unknown_fraction = encoder.measure_unknown_fraction([sentence.forms for sentence in treebank])
    finding = f"{unknown_fraction:.0%} of the training words are unknown to the encoder {config.encoder!r}."
    if unknown_fraction > _MAX_UNKNOWN_FRACTION:
        raise TreebankError(
            f"{finding} If its directory lacks the tokenizer files, write them with "
            "`tokenizer.save_pretrained` and train with `--from-scratch`. If it does not cover this script, "
            f"name another encoder or `--encoder {NO_ENCODER}`."
        )
    if unknown_fraction > _WARNING_UNKNOWN_FRACTION:
        log.warning("%s Another encoder or `--encoder %s` may be more accurate.", finding, NO_ENCODER)
