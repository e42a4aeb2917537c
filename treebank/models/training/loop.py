"""The training loop of the parsers, the encoder's adaptation and the fragmenters.

The schedule does not depend on scores, and the final weights are kept. The dev split therefore does
not influence training, and gives unbiased metrics for promotion and for the minimum precision.
"""

import time
from collections.abc import Callable
from pathlib import Path

import torch

from treebank.models.device import get_device, use_mixed_precision
from treebank.models.network import Network
from treebank.models.training.schedule import Schedule, TrainingBatch
from treebank.models.training.time_limit import StepTimer, get_next_step
from treebank.utils.progress import ProgressCallback

_CHECKPOINT_SECONDS = 120
_WARMUP_FRACTION = 0.06
_MAX_BASE_LAYERS = 12
_MAX_LARGE_ENCODER_RATE = 2e-5  # the usual rate for XLM-R large, which can diverge at higher ones

_TrainingPosition = tuple[int, float]  # steps and seconds


def run_training_loop(
    network: Network,
    training_schedule: Schedule,
    compute_loss: Callable[[TrainingBatch], torch.Tensor],
    seed: int,
    on_progress: ProgressCallback,
    checkpoint: Path | None = None,
    head_rate_scale: float = 1.0,
) -> None:
    """Optimize `network` over `training_schedule` with AdamW, linear warmup and linear decay.

    If `checkpoint` is given, resume from that file and save to it periodically. `head_rate_scale`
    multiplies the learning rate of the parameters outside the pretrained encoder.
    """
    encoder = network.encoder
    pretrained = encoder.get_pretrained_parameters()
    pretrained_ids = set(map(id, pretrained))
    new_parameters = [
        parameter
        for parameter in network.parameters()
        if parameter.requires_grad and id(parameter) not in pretrained_ids
    ]
    if training_schedule.is_short:
        encoder.disable_dropout()
    # Wide encoders need a lower learning rate.
    encoder_rate = 2.5e-4 * min(384 / encoder.output_size, 1.3) ** 1.6
    if encoder.layer_count > _MAX_BASE_LAYERS:
        encoder_rate = min(encoder_rate, _MAX_LARGE_ENCODER_RATE)
    peak_rates = [head_rate_scale * encoder.learning_rate, encoder_rate]
    optimizer = torch.optim.AdamW(
        [{"params": new_parameters}, {"params": pretrained}], betas=(0.9, 0.98), weight_decay=0.01, fused=True
    )
    step, seconds = _restore_checkpoint(checkpoint, network, optimizer)
    saved_at = time.monotonic()
    while step < len(training_schedule.batches):
        fraction = (step + 0.5) / len(training_schedule.batches)
        timer = StepTimer()
        torch.manual_seed(seed * 1_000_003 + step)  # makes a resumed run equal an uninterrupted one
        for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
            group["lr"] = peak_rate * min(
                fraction / _WARMUP_FRACTION, (1 - fraction) / (1 - _WARMUP_FRACTION)
            )
        with use_mixed_precision():
            loss = compute_loss(training_schedule.batches[step])
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(new_parameters + pretrained, 1.0).isfinite():
            optimizer.step()
        optimizer.zero_grad()
        seconds += timer.get_seconds()
        step = get_next_step(step, len(training_schedule.batches), seconds, training_schedule.time_limit)
        if checkpoint and time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            _save_checkpoint(checkpoint, network, optimizer, (step, seconds))
            saved_at = time.monotonic()
        on_progress(step, len(training_schedule.batches))


def _save_checkpoint(
    checkpoint: Path, network: Network, optimizer: torch.optim.Optimizer, position: _TrainingPosition
) -> None:
    weights = {name: value for name, value in network.named_parameters() if value.requires_grad}
    partial_path = checkpoint.with_suffix(".partial")
    torch.save({"weights": weights, "optimizer": optimizer.state_dict(), "done": position}, partial_path)
    partial_path.replace(checkpoint)


def is_resumable(checkpoint: Path, network: Network) -> bool:
    """Return whether `checkpoint` has every trainable weight. One from another version may lack some."""
    if not checkpoint.exists():
        return False
    weights = torch.load(checkpoint, map_location="cpu", weights_only=True, mmap=True)["weights"]
    return set(weights) == {name for name, value in network.named_parameters() if value.requires_grad}


def _restore_checkpoint(
    checkpoint: Path | None, network: Network, optimizer: torch.optim.Optimizer
) -> _TrainingPosition:
    """Load `checkpoint` if it is usable, and return the steps and seconds already completed."""
    if not checkpoint or not is_resumable(checkpoint, network):
        return 0, 0.0
    state = torch.load(checkpoint, map_location=get_device(), weights_only=True)
    network.load_state_dict(state["weights"], strict=False)
    optimizer.load_state_dict(state["optimizer"])
    return state["done"]
