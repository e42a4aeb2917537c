"""`treebank models`: manage the stored models."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from treebank.cli.formatting import models as models_formatting
from treebank.cli.options import json_option, open_current_project, print_message, print_result
from treebank.enums import ModelState
from treebank.errors import TreebankError

if TYPE_CHECKING:
    from treebank.project import Project
    from treebank.storage.tables.core import ModelRow

MODEL_ID_TYPE = click.IntRange(1, 2**31 - 1)
force_option = click.option(
    "--force", is_flag=True, help="Activate the model even if it scores worse on dev (default: off)."
)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def models(context: click.Context, as_json: bool) -> None:
    """List, compare, promote, roll back, prune, export or import models.

    Without a subcommand, list the stored models.
    """
    if context.invoked_subcommand is None:
        context.invoke(list_stored_models, as_json=as_json)


@models.command("list")
@json_option
def list_stored_models(as_json: bool) -> None:
    """List each model with its parent, training data, dev scores and the reason for its state."""
    from treebank.operations.training.registry import list_models

    with open_current_project() as project, project.sessions() as session:
        print_result({"models": list_models(session)}, as_json, models_formatting.format_model_list)


@models.command()
@click.argument("first", type=MODEL_ID_TYPE)
@click.argument("second", type=MODEL_ID_TYPE)
@json_option
def compare(first: int, second: int, as_json: bool) -> None:
    """Compare two models on the current dev split.

    FIRST and SECOND are model IDs. A change within the bootstrap margin may be due to chance.
    """
    from treebank.operations.training.registry import compare_models

    with open_current_project() as project:
        print_result(
            compare_models(project, first, second), as_json, models_formatting.format_model_comparison
        )


@models.command()
@click.argument("model", type=MODEL_ID_TYPE)
@force_option
@json_option
def promote(model: int, force: bool, as_json: bool) -> None:
    """Activate the stored model with ID MODEL, unless it scores worse on dev."""
    from treebank.operations.training import registry

    with open_current_project() as project:
        _report_activation(project, registry.promote_stored_model(project, model, force), as_json)


@models.command()
@json_option
def rollback(as_json: bool) -> None:
    """Reactivate the previously active model."""
    from treebank.operations.training.registry import roll_back_model

    with open_current_project() as project:
        with project.sessions.begin() as session:
            model = roll_back_model(session)
        _report_activation(project, model, as_json)


@models.command()
@click.option(
    "--keep",
    type=click.IntRange(0, 10**6),
    default=1,
    help="Number of retired models whose weights are kept (default: 1).",
)
@json_option
def prune(keep: int, as_json: bool) -> None:
    """Delete the weights of rejected and old retired models.

    Their records and scores are kept.
    """
    from treebank.operations.training import registry

    with open_current_project() as project, project.sessions.begin() as session:
        pruned = registry.prune_models(session, keep)
    print_result({"pruned": pruned}, as_json, models_formatting.format_pruned_models)


@models.command()
@click.argument("file", type=Path)
@click.option("--model", type=MODEL_ID_TYPE, help="ID of the model to export (default: the active model).")
def export(file: Path, model: int | None) -> None:
    """Write a calibrated model to the archive FILE."""
    from treebank.operations.training.archive import export_model

    with open_current_project() as project:
        print_message(f"Wrote model {export_model(project, model, file).id} to {file}.")


@models.command("import")
@click.argument("file", type=Path)
@force_option
@json_option
def import_archive(file: Path, force: bool, as_json: bool) -> None:
    """Import a model from the archive FILE.

    The model is activated if it is the first one or scores no worse on dev.
    """
    from treebank.operations.training.archive import import_model

    with open_current_project() as project:
        _report_activation(project, import_model(project, file, force), as_json)


def _report_activation(project: "Project", model: "ModelRow", as_json: bool) -> None:
    """Dispatch the pending jobs and print the outcome. Raise TreebankError if `model` is not active."""
    from treebank.operations.jobs.dispatcher import dispatch_jobs
    from treebank.operations.revisions.thresholds import get_rule
    from treebank.operations.training.model_summary import describe_model

    if model.state != ModelState.ACTIVE:
        raise TreebankError(
            f"Model {model.id} is stored, but not active: {model.reason}. "
            f"`treebank models promote {model.id} --force` activates it anyway."
        )
    dispatch_jobs(project)
    with project.sessions() as session:
        print_result(
            describe_model(model, *get_rule(session)),
            as_json,
            models_formatting.format_promotion_outcome,
        )
