"""Score every layer from raw text, beside UDPipe 1 trained on the same seed file.

    pip install -e '.[benchmarks]'
    python benchmarks/layers.py WORK TREEBANK_DIRECTORY... [--preset P] [--seed-split S]

Both systems get the same paragraphs of the test file, and UD's scorer. UDPipe trains on the whole seed, of
which the project holds out a tenth as dev. It has its default options, except that its tokenizer gets fewer
epochs on a small seed unless --tokenizer-epochs is 100. Results and UDPipe's models are kept and reused.
"""

import hashlib
import json
import time
from pathlib import Path
from typing import Any

import click
from commands import measure_training, run_treebank
from prose_results import format_cost_and_acceptance
from tabulate import tabulate
from ud_files import find_split_file, read_trees
from ufal import udpipe

from treebank.formats import conllu
from treebank.operations.training.datasets import filter_scorable
from treebank.selection.layers import LAYER_LABELS
from treebank.selection.ud_metrics import compute_ud_scores, reconstruct_paragraphs
from treebank.trees.rule_tokenizer import add_placeholder_tree
from treebank.trees.sentence import Sentence

Scores = dict[str, float | None]

# An epoch of UDPipe's tokenizer samples 10,000 segments of 50 characters, whatever the size of the seed.
TOKENIZER_EPOCH_CHARACTERS = 500_000
TOKENIZER_PASS_COUNT = 25
MIN_TOKENIZER_EPOCHS, MAX_TOKENIZER_EPOCHS = 10, 100
FAST_TAGGER_OPTIONS = "iterations=4"  # of 20 by default
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


def compute_tokenizer_epochs(seed: list[Sentence]) -> int:
    """Return the number of epochs that pass over the text of `seed` `TOKENIZER_PASS_COUNT` times."""
    epochs = TOKENIZER_PASS_COUNT * sum(len(tree.text) for tree in seed) // TOKENIZER_EPOCH_CHARACTERS
    return min(max(epochs, MIN_TOKENIZER_EPOCHS), MAX_TOKENIZER_EPOCHS)


def train_udpipe(seed_path: Path, cache_directory: Path, tokenizer_epochs: int | None, fast: bool) -> Path:
    """Return the file of UDPipe's model for `seed_path`, which is trained unless it is cached."""
    seed = read_trees(seed_path)
    options = [  # of the tokenizer, the tagger and the parser
        f"epochs={tokenizer_epochs or compute_tokenizer_epochs(seed)}",
        FAST_TAGGER_OPTIONS if fast else udpipe.Trainer.DEFAULT,
        udpipe.Trainer.NONE if fast else udpipe.Trainer.DEFAULT,
    ]
    text = conllu.dumps(seed)
    digest = hashlib.sha256(json.dumps([udpipe.__version__, options, text]).encode()).hexdigest()[:12]
    model_path = cache_directory / f"{seed_path.name.partition('.')[0]}-{digest}.udpipe"
    if model_path.exists():
        return model_path
    reader, sentences, error = (
        udpipe.InputFormat.newConlluInputFormat(),
        udpipe.Sentences(),
        udpipe.ProcessingError(),
    )
    reader.setText(text)
    while reader.nextSentence(sentence := udpipe.Sentence(), error):
        sentences.append(sentence)
    raise_udpipe_error(error)
    started = time.process_time()
    model = udpipe.Trainer.train("morphodita_parsito", sentences, udpipe.Sentences(), *options, error)
    raise_udpipe_error(error)
    click.echo(f"Trained {model_path.name} in {time.process_time() - started:.0f} CPU seconds.", err=True)
    cache_directory.mkdir(parents=True, exist_ok=True)
    model_path.write_bytes(model)
    return model_path


def score_udpipe(model_path: Path, gold: list[Sentence], has_parser: bool) -> Scores:
    """Return the F1 of each layer when UDPipe annotates the raw text of `gold`."""
    model, error = udpipe.Model.load(str(model_path)), udpipe.ProcessingError()
    if model is None:
        raise click.ClickException(f"UDPipe cannot load {model_path}. Delete it to train it again.")
    parser_options = udpipe.Pipeline.DEFAULT if has_parser else udpipe.Pipeline.NONE
    pipeline = udpipe.Pipeline(model, "tokenize", udpipe.Pipeline.DEFAULT, parser_options, "conllu")
    output = pipeline.process("\n\n".join(reconstruct_paragraphs(gold)), error)
    raise_udpipe_error(error)
    if has_parser:
        return compute_ud_scores(gold, conllu.loads(output))
    tagged = list(map(add_placeholder_tree, conllu.loads(output, trees=False)))
    return compute_ud_scores(gold, tagged) | {"uas": None, "las": None}


def raise_udpipe_error(error: Any) -> None:
    """Raise the `ProcessingError` that a UDPipe call has filled in, if any."""
    if error.occurred():
        raise click.ClickException(f"UDPipe failed: {error.message}")


def train_and_evaluate(project: Path, seed_path: Path, test_path: Path, preset: str) -> dict[str, Any]:
    """Train `project` on `seed_path`, and return its cost and test scores. The result is cached beside it."""
    result_path = project.with_suffix(".json")
    if not result_path.exists():
        if not project.exists():
            run_treebank(Path(), "init", project, "--lang", seed_path.name.partition("_")[0])
        run_treebank(project, "import", seed_path, "--split", "train")
        result = measure_training(project, "--preset", preset)
        result["test"] = json.loads(run_treebank(project, "evaluate", test_path, "--json")[0])
        result_path.write_text(json.dumps(result, indent=1))
    return json.loads(result_path.read_text())


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("work", type=Path)
@click.argument("treebank_directories", nargs=-1, required=True, type=DIRECTORY)
@click.option("--preset", default="quick", help="Training preset.")
@click.option("--seed-split", type=click.Choice(["dev", "train"]), default="dev", help="File to train on.")
@click.option(
    "--tokenizer-epochs", type=click.IntRange(1), help="Of UDPipe (default: 10 to 100, by seed size)."
)
@click.option("--fast", is_flag=True, help="Train UDPipe without a parser, and its tagger for 4 iterations.")
@click.option("--udpipe-only", is_flag=True, help="Train and score UDPipe alone.")
def main(
    work: Path,
    treebank_directories: tuple[Path, ...],
    preset: str,
    seed_split: str,
    tokenizer_epochs: int | None,
    fast: bool,
    udpipe_only: bool,
) -> None:
    rows, results = [], {}
    for directory in treebank_directories:
        seed_path, test_path = find_split_file(directory, seed_split), find_split_file(directory, "test")
        model_path = train_udpipe(seed_path, work, tokenizer_epochs, fast)
        baseline = score_udpipe(model_path, filter_scorable(read_trees(test_path)), has_parser=not fast)
        systems = {"UDPipe 1, --fast" if fast else "UDPipe 1": baseline}
        if not udpipe_only:
            project = work / f"{directory.name}-{preset}-{seed_split}"
            results[directory.name] = result = train_and_evaluate(project, seed_path, test_path, preset)
            systems["ensemble"] = scores = result["test"]["from_raw_text"]
            systems["difference"] = {
                layer: score - baseline_score
                for layer, score in scores.items()
                if score is not None and (baseline_score := baseline[layer]) is not None
            }
        rows += [[directory.name, name, *map(scores.get, LAYER_LABELS)] for name, scores in systems.items()]
    headers = ["treebank", "F1 from raw text", *LAYER_LABELS.values()]
    click.echo(tabulate(rows, headers, tablefmt="github", floatfmt=".2f", missingval="-"))
    if results:
        click.echo("\n" + format_cost_and_acceptance(results))


if __name__ == "__main__":
    main()
