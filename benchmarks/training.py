"""Compare the CPU time to reach a dev LAS: the project's training of Stanza's parser, and Stanza's trainer.

    python benchmarks/training.py TREEBANK_DIRECTORY [--sentences 1000] [--encoder NAME] [--epochs N]...

Both fine-tune the same encoder on the same sentences, on one core, with no tags as input. The project also
trains the tagger. Stanza uses its defaults with smaller batches, and is stopped once it matches the project's
best LAS or has used `--limit` times its time. Scoring dev is not timed. LAS ignores relation subtypes.
"""

import logging
import random
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import torch
from stanza.models import parser as stanza_trainer
from tabulate import tabulate
from ud_files import read_split

from treebank.formats import conllu
from treebank.models.parsers.stanza import StanzaParser
from treebank.models.presets import TrainingConfig
from treebank.models.training.parser_training import train_parser
from treebank.selection.ud_metrics import compute_ud_scores
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ignore_progress

_DEV_SENTENCES = 300
_EVALUATION_INTERVAL_STEPS = 10

Point = tuple[float, float]  # seconds and LAS


class StopTraining(BaseException):
    """Raised from a log handler to interrupt Stanza's trainer."""

    pass


class LearningCurveHandler(logging.Handler):
    """Collect dev scores from Stanza's log, and stop training at `target_las` or the timeout."""

    def __init__(self, target_las: float, timeout_seconds: float) -> None:
        super().__init__()
        self.target_las, self.timeout_seconds, self.started_at = (
            target_las,
            timeout_seconds,
            time.process_time(),
        )
        self.curve: list[Point] = []

    def emit(self, record: logging.LogRecord) -> None:
        """Record a dev score with the CPU time so far, excluding time spent on evaluation."""
        message = record.getMessage()
        if message.startswith("Evaluating on dev"):
            self.paused_at = time.process_time()
        elif "dev_score = " in message:
            self.started_at += time.process_time() - self.paused_at
            self.curve.append((time.process_time() - self.started_at, 100 * float(message.split()[-1])))
            if self.curve[-1][0] > self.timeout_seconds or self.curve[-1][1] >= self.target_las:
                raise StopTraining


def time_project_training(
    train: list[Sentence], dev: list[Sentence], config: TrainingConfig, directory: Path
) -> Point:
    """Train the Stanza parser with `config`, and return the CPU seconds and the dev LAS."""
    started = time.process_time()
    train_parser(StanzaParser, train, config, directory, ignore_progress)
    seconds = time.process_time() - started
    analyses = StanzaParser.load(directory).parse([tree.copy_unannotated() for tree in dev])
    parsed = [
        tree.with_tree(analysis.heads, analysis.deprels) for tree, analysis in zip(dev, analyses, strict=True)
    ]
    return seconds, compute_ud_scores(dev, parsed)["las"] or 0.0


def run_stanza_training(
    train: list[Sentence], dev: list[Sentence], encoder: str, directory: Path, handler: LearningCurveHandler
) -> None:
    """Run Stanza's trainer until `handler` stops it."""
    for name, trees in (("train", train), ("dev", dev)):
        (directory / name).write_text(conllu.dumps(trees), "utf-8")
    logging.getLogger("stanza").addHandler(handler)
    logging.getLogger("stanza").setLevel(logging.INFO)
    flags = "--no_pretrain --no_upos --no_xpos --no_ufeats --bert_finetune --no_checkpoint --cpu"
    flags += " --batch_size 1000"  # the default of 5,000 words takes over 12 GB
    with suppress(StopTraining):
        stanza_trainer.main([
            *flags.split(), "--bert_model", encoder, "--train_file", str(directory / "train"),
            "--eval_file", str(directory / "dev"), "--save_dir", str(directory), "--lang", "xx",
            "--shorthand", "xx_trial", "--eval_interval", str(_EVALUATION_INTERVAL_STEPS),
        ])  # fmt: skip


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("treebank_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--sentences", default=1000, help="Number of training sentences.")
@click.option(
    "--encoder", default="sentence-transformers/all-MiniLM-L6-v2", help="Encoder name or directory."
)
@click.option("--epochs", multiple=True, default=(2.0, 6.0), type=float, help="Epoch count of a run.")
@click.option(
    "--limit", default=8.0, help="Time limit of Stanza's trainer, as a multiple of the project's time."
)
def main(
    treebank_directory: Path, sentences: int, encoder: str, epochs: tuple[float, ...], limit: float
) -> None:
    torch.set_num_threads(1)

    def sample_split(split: str, size: int) -> list[Sentence]:
        trees = read_split(treebank_directory, split)
        return random.Random(1).sample(trees, min(size, len(trees)))

    train, dev = sample_split("train", sentences), sample_split("dev", _DEV_SENTENCES)
    with tempfile.TemporaryDirectory() as name:
        points = [
            time_project_training(
                train, dev, TrainingConfig(encoder, 10**6, count, 1), Path(name, f"{count}")
            )
            for count in epochs
        ]
        seconds, las = max(points)
        run_stanza_training(
            train, dev, encoder, Path(name), handler := LearningCurveHandler(las, limit * seconds)
        )
    last_seconds, best = handler.curve[-1][0], max(score for _, score in handler.curve)
    rows = []
    for seconds, las in points:
        reached = next((elapsed_seconds for elapsed_seconds, score in handler.curve if score >= las), None)
        rows.append(
            (las, seconds, reached or f"over {last_seconds:.0f}", seconds / (reached or last_seconds))
        )
    click.echo(tabulate(rows, ("LAS", "ours, s", "Stanza's, s", "ratio, at most"), "github", floatfmt=".2f"))
    click.echo(f"Stanza's trainer reached {best:.1f}.")


if __name__ == "__main__":
    main()
