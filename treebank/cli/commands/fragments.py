"""The `treebank fragments` commands, which find the reliable parts of ungrammatical sentences' trees."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from treebank.cli.formatting.metrics import JsonObject, format_metrics, format_table
from treebank.cli.options import (
    corpus_option,
    encoding_option,
    format_option,
    json_option,
    make_enum_choice,
    open_current_project,
    open_output,
    output_option,
    print_message,
    print_result,
)
from treebank.cli.parallel_options import method_option, open_files, parallel_arguments, read_pairs
from treebank.enums import ArcFeatureSet, FragmenterMethod, InputFormat, format_count
from treebank.errors import TreebankError
from treebank.utils.progress import open_progress_bar

if TYPE_CHECKING:
    from treebank.operations.ungrammatical.fragmenting import GoldMethod

_SCORE_KEYS = ("precision", "recall", "f1")

gold_option = click.option(
    "--gold",
    type=click.Choice(["reference", "pgold"], case_sensitive=False),
    default="reference",
    help="How to derive gold fragments: reference cuts the tree of the source sentence, and pgold cuts the "
    "tree of its correction (default: reference).",
)


@click.group()
def fragments() -> None:
    """Cut the arcs that grammatical errors make unreliable."""


@fragments.command()
@click.argument("files", metavar="[SOURCE CORRECTED... | M2...]", nargs=-1)
@click.option(
    "--method",
    type=make_enum_choice(FragmenterMethod),
    default=FragmenterMethod.CLASSIFICATION,
    help="Fragmentation method. classification: gradient boosting over the ensemble's arcs. parser: a "
    "parser trained on fragments. seq2seq: a transition-based LSTM (default: classification).",
)
@click.option(
    "--features",
    type=make_enum_choice(ArcFeatureSet),
    default=ArcFeatureSet.ALL,
    help="Feature set of the classification method. basic: depth, height, tags and n-grams. ensemble: also "
    "parser disagreement and confidence. all: also a neural error detector (default: all).",
)
@click.option(
    "--effort",
    type=click.FloatRange(0.001, 100),
    default=1.0,
    help="Multiplier for the training time and amount of training data (default: 1).",
)
@click.option(
    "--wait",
    is_flag=True,
    help="Wait until the fragmenter has processed all queued sentences (default: exit after training).",
)
@encoding_option
@json_option
def train(
    files: tuple[str, ...],
    method: FragmenterMethod,
    features: ArcFeatureSet,
    effort: float,
    wait: bool,
    encoding: str,
    as_json: bool,
) -> None:
    """Train a fragmenter, and use it in the queue.

    The training data is the given sentences, each with any number of corrections, plus treebank
    sentences with synthetic errors. Without files, only the synthetic errors are used.
    """
    from treebank.formats.parallel import read_all_pairs
    from treebank.operations.jobs.dispatcher import dispatch_jobs
    from treebank.operations.pipeline.supervisor import wait_until_parsed
    from treebank.operations.ungrammatical.training import train_fragmenter

    if features != ArcFeatureSet.ALL and method != FragmenterMethod.CLASSIFICATION:
        raise click.UsageError(f"--features {features} requires --method classification, not {method}.")
    with open_files(files, encoding) as sources:
        pairs = read_all_pairs(sources)
    if files and not pairs:
        raise TreebankError(f"{files[0]} has no sentence with a correction.")
    with open_current_project() as project:
        with open_progress_bar("Training") as report:
            metadata = train_fragmenter(project, pairs, method, features, effort, report)
        dispatch_jobs(project)
        if wait:
            with open_progress_bar("Parsing") as report:
                wait_until_parsed(project, report, include_reparses=True)
    print_result(metadata, as_json, _format_training_summary)


@fragments.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@format_option
@method_option
@encoding_option
@output_option
def predict(
    files: tuple[str, ...],
    format: InputFormat | None,
    method: FragmenterMethod | None,
    encoding: str,
    output: Path | None,
) -> None:
    """Write each sentence's fragments as a partial tree, with its likely errors and its fluency."""
    from treebank.formats import conllu
    from treebank.formats.files import open_sources
    from treebank.operations.ungrammatical import fragmenting

    with (
        open_current_project() as project,
        open_sources(files, encoding) as sources,
        open_output(output) as file,
        open_progress_bar("Parsing") as report,
    ):
        for sentence, diagnosis in fragmenting.predict_fragments(project, sources, format, method, report):
            file.write(conllu.encode(diagnosis.build_annotated_tree() if diagnosis else sentence))


@fragments.command()
@parallel_arguments
@method_option
@gold_option
@json_option
def evaluate(
    source: str,
    corrected: str | None,
    annotator: int,
    encoding: str,
    method: FragmenterMethod | None,
    gold: "GoldMethod",
    as_json: bool,
) -> None:
    """Score a fragmenter against gold fragments derived from corrections."""
    from treebank.operations.ungrammatical.fragmenting import evaluate_fragments

    pairs = read_pairs(source, corrected, annotator, encoding)
    with open_current_project() as project, open_progress_bar("Parsing") as report:
        result = evaluate_fragments(project, pairs, method, gold, report)
    print_result(result, as_json, _format_evaluation)


@fragments.command("gold")
@parallel_arguments
@gold_option
@output_option
def gold_(
    source: str, corrected: str | None, annotator: int, encoding: str, gold: "GoldMethod", output: Path | None
) -> None:
    """Write gold fragments derived from corrections.

    With two CoNLL-U files, their trees are used and no project is needed.
    """
    from treebank.formats import conllu
    from treebank.operations.ungrammatical.fragmenting import derive_gold_fragments

    pairs = read_pairs(source, corrected, annotator, encoding)
    with (
        nullcontext() if pairs[0].has_trees else open_current_project() as project,
        open_output(output) as file,
        open_progress_bar("Parsing") as report,
    ):
        for sentence_number, sentence_fragments in enumerate(
            derive_gold_fragments(project, pairs, gold, report), 1
        ):
            tree = sentence_fragments.build_partial_tree()
            tree.set_comment("sent_id", tree.get_comment("sent_id") or str(sentence_number))
            tree.set_comment("text", tree.text)
            file.write(conllu.encode(tree))


@fragments.command()
@corpus_option
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 100),
    default=90,
    metavar="PERCENT",
    help="Minimum confidence that every parser must have in an arc to keep it (default: 90).",
)
@output_option
def export(corpus: str | None, min_confidence: float, output: Path | None) -> None:
    """Export the reliable fragments of queued sentences as partial trees. Needs no fragmenter."""
    from treebank.formats import conllu
    from treebank.operations.ungrammatical.partial_trees import iter_queued_fragments

    reliable_count = word_count = 0
    with open_current_project() as project, open_output(output) as file:
        for tree in iter_queued_fragments(project, corpus, min_confidence):
            file.write(conllu.encode(tree))
            reliable_count += sum(head >= 0 for head in tree.heads)
            word_count += len(tree.words)
    print_message(
        f"{reliable_count:,} of {format_count(word_count, 'word')} in the queue have a reliable arc."
    )


@fragments.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the stored fragmenters, newest first. The first one is active."""
    from treebank.storage.auxiliary_models import list_auxiliary_models

    with open_current_project() as project, project.sessions() as session:
        fragmenters = [row.facts for row in list_auxiliary_models(session, list(FragmenterMethod))]
    print_result(
        {"fragmenters": fragmenters},
        as_json,
        lambda _: (
            "\n\n".join(map(_format_training_summary, fragmenters)) or "No fragmenter has been trained."
        ),
    )


@fragments.command()
@click.option(
    "--method",
    type=make_enum_choice(FragmenterMethod),
    help="Method of the fragmenter to delete (default: all fragmenters).",
)
def drop(method: FragmenterMethod | None) -> None:
    """Delete a fragmenter.

    Without any fragmenter, the queue shows no fragments and parsing is faster.
    """
    from treebank.operations.ungrammatical.training import drop_fragmenter

    with open_current_project() as project:
        drop_fragmenter(project, method)
    print_message(f"Deleted the {method} fragmenter." if method else "Deleted all fragmenters.")


def _format_training_summary(metadata: JsonObject) -> str:
    return (
        f"Trained on {metadata['real']:,} real and {metadata['made_up']:,} synthetic pairs.\n"
        f"Scores on the {metadata['held_out']['sentences']:,} tuning sentences (optimistic):\n\n"
        + _format_score_table({metadata["method"]: metadata["held_out"]})
    )


def _format_evaluation(result: JsonObject) -> str:
    score_table = _format_score_table(result["methods"])
    return f"Evaluated on {format_count(result['sentences'], 'sentence')}.\n\n{score_table}"


def _format_score_table(scores_by_method: JsonObject) -> str:
    headers = ("", "UAS", "cut: P", "R", "F1", "set-to-set: P", "R", "F1", "fragments", "mean size")
    rows = [
        (
            name,
            *format_metrics(scores, ["uas"]),
            *format_metrics(scores["cut"], _SCORE_KEYS),
            *format_metrics(scores["set_to_set"], _SCORE_KEYS),
            *format_metrics(scores, ["fragments", "size"]),
        )
        for name, scores in scores_by_method.items()
    ]
    return format_table(headers, rows)
