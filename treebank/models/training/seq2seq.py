"""The training loop of Stanza's small character models."""

from collections.abc import Callable, Iterable
from itertools import chain, islice, repeat
from typing import Any

from stanza.models.common.utils import change_lr

from treebank.models.presets import TrainingConfig
from treebank.utils.progress import ProgressCallback

SEQ2SEQ_BATCH_SIZE = 50
MAX_WORD_CHARACTERS = 40  # longer words are left as they are: the decoder stops at 50
_MIN_EXAMPLES = 500  # a smaller training set gets proportionally more epochs


def train_seq2seq(
    trainer: Any,
    start_epoch: Callable[[], Iterable[Any]],
    example_count: int,
    seconds_per_step: float,
    config: TrainingConfig,
    on_progress: ProgressCallback,
) -> None:
    """Update the Stanza `trainer` for the budget of `config`, with a linearly decaying learning rate.

    `start_epoch` returns the batches of one epoch. `seconds_per_step` is the estimated cost of one
    update.
    """
    step_count = max(
        int(
            min(
                config.budget_seconds / seconds_per_step,
                config.max_epochs * max(example_count, _MIN_EXAMPLES) / SEQ2SEQ_BATCH_SIZE,
            )
        ),
        1,
    )
    stream = chain.from_iterable(start() for start in repeat(start_epoch))
    for step, batch in enumerate(islice(stream, step_count)):
        change_lr(trainer.optimizer, 5e-3 * (1 - step / step_count))
        trainer.update(batch)
        on_progress(step + 1, step_count)
