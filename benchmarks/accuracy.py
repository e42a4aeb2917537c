"""Train on UD treebanks and evaluate on their test splits, through the command-line interface.

    python benchmarks/accuracy.py WORK TREEBANK_DIRECTORY... [--preset P] [--sentences N] [--encoder E]

A treebank without a train file is trained on its dev file, of which a tenth is held out. With --sentences,
the other training sentences are loaded as raw text, for parsers without a pretrained encoder. Projects and
full results are kept in WORK, and a treebank that has a result there is not trained again.
"""

import json
import random
from pathlib import Path
from typing import Any

import click
from commands import measure_training, run_treebank
from prose_results import format_cost_and_acceptance
from tabulate import tabulate
from ud_files import read_trees

from treebank.formats import conllu
from treebank.selection.metrics import PAPER_COVERAGE_PERCENT

HEADERS = (
    "treebank", "Stanza", "SuPar", "ensemble", "from raw text",
    "4-20: agree", "precision", "accepted", "precision (95%)", f"precision at {PAPER_COVERAGE_PERCENT}%",
    "best baseline there",
)  # fmt: skip


def train_and_evaluate(
    treebank_directory: Path, project: Path, options: list[str], sentences: int | None
) -> dict[str, Any]:
    """Train `project` on the treebank, and return the time, peak memory, model and test scores."""
    train, dev, test = (
        next(treebank_directory.glob(f"*-ud-{split}.conllu*"), None) for split in ("train", "dev", "test")
    )
    training_path = train or dev
    if training_path is None or test is None:
        raise click.UsageError(f"{treebank_directory} needs a test file, and a train or a dev file.")
    if not project.exists():
        run_treebank(Path(), "init", project, "--lang", test.name.partition("_")[0])
    if sentences:
        trees = read_trees(training_path)
        training_path = project / "sample.conllu"
        sample = random.Random(1).sample(trees, min(sentences, len(trees)))
        training_path.write_text(conllu.dumps(sample), "utf-8")
        (project / "raw.txt").write_text(
            "\n".join(tree.text for tree in trees if tree not in sample), "utf-8"
        )
    run_treebank(project, "import", training_path, "--split", "train")
    if train and dev:
        run_treebank(project, "import", dev)
    if sentences:
        run_treebank(project, "load", project / "raw.txt", "--format", "lines", "--keep-duplicates")
    result = measure_training(project, *options)
    return result | {"test": json.loads(run_treebank(project, "evaluate", test, "--json")[0])}


def get_precision_at_paper_coverage(curve: dict[str, Any]) -> float | None:
    """Return the curve's precision at the coverage that the paper reports."""
    return next(
        (point["precision"] for point in curve["points"] if point["coverage"] == PAPER_COVERAGE_PERCENT), None
    )


def build_table_row(name: str, result: dict[str, Any]) -> list[Any]:
    """Return the cells of `result` in the order of `HEADERS`."""
    test = result["test"]
    bucket = test["by_length"]["4-20"]
    accepted = bucket["selection"]
    baselines = [curve for methods in bucket["baselines"].values() for curve in methods.values()]
    return [
        name,
        *(test["parsers"][parser]["las"] for parser in ("stanza", "supar")),
        test["ensemble"]["las"],
        test["from_raw_text"]["las"],
        bucket["agreement"]["coverage"],
        bucket["agreement"]["precision"],
        accepted["coverage"],
        "{:.1f} ({:.1f}-{:.1f})".format(accepted["precision"], *accepted["intervals"]["precision"])
        if accepted["coverage"]
        else None,
        get_precision_at_paper_coverage(bucket["curve"]),
        max(get_precision_at_paper_coverage(curve) or 0 for curve in baselines),
    ]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("work", type=Path)
@click.argument(
    "treebank_directories",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option("--preset", default="standard", help="Training preset.")
@click.option("--encoder", default="auto", help="Encoder name or directory.")
@click.option("--sentences", type=int, help="Train on a random sample of this many sentences (default: all).")
def main(
    work: Path, treebank_directories: tuple[Path, ...], preset: str, encoder: str, sentences: int | None
) -> None:
    results = {}
    for treebank_directory in treebank_directories:
        variant = [str(sentences or ""), Path(encoder).name if encoder != "auto" else ""]
        name = "-".join(filter(None, [treebank_directory.name, preset, *variant]))
        result_path = work / f"{name}.json"
        if not result_path.exists():
            result = train_and_evaluate(
                treebank_directory, work / name, ["--preset", preset, "--encoder", encoder], sentences
            )
            result_path.write_text(json.dumps(result, indent=1))
        results[name] = json.loads(result_path.read_text())
    rows = [build_table_row(name, result) for name, result in results.items()]
    from_raw_text = [
        {"from raw text, F1": name, **result["test"]["from_raw_text"]} for name, result in results.items()
    ]
    for table, headers in ((rows, HEADERS), (from_raw_text, "keys")):
        click.echo(tabulate(table, headers, tablefmt="github", floatfmt=".1f", missingval="-") + "\n")
    click.echo(format_cost_and_acceptance(results))


if __name__ == "__main__":
    main()
