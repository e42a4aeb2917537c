"""Commands that run the models in the foreground: train and evaluate."""

from typing import get_args

import click

from treebank.cli.commands.models import force_option
from treebank.cli.formatting import metrics as metrics_formatting
from treebank.cli.formatting import models
from treebank.cli.options import (
    encoder_option,
    encoding_option,
    json_option,
    open_current_project,
    print_message,
    print_result,
)
from treebank.models.presets import Preset
from treebank.utils.progress import open_progress_bar


@click.command()
@click.option(
    "--preset",
    type=click.Choice(get_args(Preset)),
    help="Trade-off between training time and accuracy (default: training.preset, initially standard).",
)
@click.option(
    "--effort",
    type=float,
    metavar="FACTOR",
    help="Multiply the preset's training budget by FACTOR: 0.5 halves it and 2 doubles it (default: "
    "training.effort).",
)
@encoder_option
@click.option(
    "--stanza-package",
    metavar="NAME",
    help="Use Stanza's pretrained tagger and parser: a package name such as `default`, or a Stanza "
    "resources directory (default: training.stanza_package).",
)
@click.option(
    "--pretrain",
    metavar="SOURCE",
    multiple=True,
    help="First train on other treebanks, which helps with a small seed or none. SOURCE is `auto` for a "
    "download of openly licensed UD treebanks, a CoNLL-U file or directory, a name such as UD_Finnish-TDT, "
    "or `none`. Repeatable (default: training.pretrain, or else as the active model).",
)
@click.option("--seed", type=int, help="Random seed (default: training.seed).")
@click.option(
    "--from-scratch",
    is_flag=True,
    help="Train from scratch (default: warm start from the active model where possible).",
)
@force_option
@click.option(
    "--wait",
    is_flag=True,
    help="Wait until the new model has reparsed the queue (default: return after training).",
)
@click.option(
    "--cancel",
    is_flag=True,
    help="Cancel the running or pending training job, and do not train (default: off).",
)
@json_option
def train(
    from_scratch: bool, force: bool, wait: bool, cancel: bool, as_json: bool, **settings: object
) -> None:
    """Train both parsers and the text pipeline.

    The new model is activated unless it scores worse on dev. After an interruption, the same command
    resumes the training.
    """
    from treebank.operations.jobs.dispatcher import dispatch_jobs
    from treebank.operations.pipeline.supervisor import wait_until_parsed
    from treebank.operations.revisions.thresholds import get_rule
    from treebank.operations.training.job import train_model
    from treebank.operations.training.model_summary import describe_model
    from treebank.operations.training.options import resolve_training_options
    from treebank.operations.training.scheduler import cancel_training

    with open_current_project() as project:
        if cancel:
            with project.sessions.begin() as session:
                cancel_training(session)
            print_message("The training is cancelled.")
            return
        options = resolve_training_options(
            project, {key: value for key, value in settings.items() if value not in (None, ())}
        )
        with open_progress_bar("Training") as on_progress:
            model = train_model(project, options, force, on_progress, from_scratch)
        dispatch_jobs(project)
        if wait:
            with open_progress_bar("Parsing") as on_progress:
                wait_until_parsed(project, on_progress, include_reparses=True)
        with project.sessions() as session:
            print_result(
                describe_model(
                    model, *get_rule(session), with_table=True, queue_settings=project.settings.queue
                ),
                as_json,
                models.format_training_result,
            )


@click.command()
@click.argument("files", metavar="[GOLD]...", nargs=-1)
@click.option(
    "--raw",
    is_flag=True,
    help="Require scores from raw text, which an HPSG project lacks (default: give them where possible).",
)
@encoding_option
@json_option
def evaluate(files: tuple[str, ...], raw: bool, encoding: str, as_json: bool) -> None:
    """Score every layer and the automatic selection.

    GOLD is a CoNLL-U file or a directory (default: the test split).
    """
    from treebank.formats.files import open_sources
    from treebank.operations.extensions.project_types import Feature, get_project_type
    from treebank.operations.training import evaluation

    with (
        open_current_project() as project,
        open_sources(files, encoding, ".conllu") as sources,
        open_progress_bar("Evaluating") as on_progress,
    ):
        with project.sessions() as session:
            from_raw_text = raw or get_project_type(session).supports(Feature.PARSE_FILES)
        metrics = evaluation.evaluate_model(project, sources, from_raw_text, on_progress)
    print_result(metrics, as_json, metrics_formatting.format_evaluation)
