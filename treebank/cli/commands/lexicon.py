"""`treebank lexicon`: list the analyses of each form, and correct them in bulk."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from treebank.cli.formatting import lexicon as lexicon_formatting
from treebank.cli.formatting.search import format_undo
from treebank.cli.options import (
    author_option,
    encoding_option,
    json_option,
    open_current_project,
    open_output,
    output_option,
    print_result,
)
from treebank.utils.progress import open_progress_bar

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from treebank.annotation.lexicon_rules import LexiconRule

_COLUMNS = ("lemma", "upos", "feats")

_apply_option = click.option(
    "--apply", is_flag=True, help="Store the decision (default: only show its effect)."
)


def _filter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    form = click.option(
        "--form", default="", metavar="TEXT", help="Only forms that start with TEXT (default: all)."
    )
    return form(
        click.option("--upos", default="", metavar="TAG", help="Only this UPOS (default: all).")(command)
    )


def _parse_assignments(
    context: click.Context, parameter: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, str]:
    values = {
        key.lower(): value for key, _, value in (assignment.partition("=") for assignment in assignments)
    }
    if len(values) < len(assignments) or not all(key in _COLUMNS and value for key, value in values.items()):
        raise click.BadParameter("Write lemma=VALUE, upos=VALUE or feats=VALUE, each at most once.")
    return values


@contextmanager
def _open_lexicon() -> Iterator["Session"]:
    """Yield a transaction in which the lexicon's counts are current."""
    from treebank.operations.lexicon.counts import update_lexicon

    with open_current_project() as project:
        with open_progress_bar("Counting", "sentences") as on_progress:
            update_lexicon(project.sessions, report=on_progress)
        with project.sessions.begin() as session:
            yield session


@click.group(invoke_without_command=True)
@_filter_options
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, help="Number of entries (default: 50).")
@json_option
@click.pass_context
def lexicon(context: click.Context, form: str, upos: str, limit: int, as_json: bool) -> None:
    """List, correct, export or import the lemma, UPOS and features of each form.

    Without a subcommand, list the entries with the most expected errors first.
    """
    if context.invoked_subcommand is None:
        from treebank.operations.lexicon.entries import EntryFilter, describe_entry, select_entries

        with _open_lexicon() as session:
            rows = session.scalars(select_entries(EntryFilter(form, upos)).limit(limit))
            print_result(
                {"entries": list(map(describe_entry, rows))}, as_json, lexicon_formatting.format_entries
            )


@lexicon.command("export")
@_filter_options
@output_option
def export_lexicon(form: str, upos: str, output: Path | None) -> None:
    """Write the entries as TSV. Edit the file, and `lexicon import` applies the edits."""
    from treebank.operations.lexicon.entries import EntryFilter, encode_lexicon

    with _open_lexicon() as session, open_output(output) as file:
        file.write("\ufeff" if output and str(output) != "-" else "")  # or Excel would not read it as UTF-8
        file.writelines(encode_lexicon(session, EntryFilter(form, upos)))


@lexicon.command("set")
@click.argument("form")
@click.argument("values", metavar="COLUMN=VALUE...", nargs=-1, required=True, callback=_parse_assignments)
@click.option(
    "--if",
    "conditions",
    multiple=True,
    metavar="COLUMN=VALUE",
    callback=_parse_assignments,
    help="Change only the occurrences that have this value. May be repeated (default: all occurrences).",
)
@_apply_option
@author_option
@json_option
def set_entry(
    form: str,
    values: dict[str, str],
    conditions: dict[str, str],
    apply: bool,
    author: str | None,
    as_json: bool,
) -> None:
    """Set the lemma, upos or feats of FORM wherever a model has annotated it, now and in later parses."""
    from treebank.annotation.lexicon_rules import LexiconRule
    from treebank.operations.lexicon.entries import normalize_values

    rule = LexiconRule(
        normalize_values({"form": form})["form"], normalize_values(conditions), normalize_values(values)
    )
    with _open_lexicon() as session:
        result = _make_decision(session, [rule], "", apply, author)
    print_result(result, as_json, lexicon_formatting.format_decision)


@lexicon.command("import")
@click.argument("file")
@_apply_option
@author_option
@encoding_option
@json_option
def import_lexicon(file: str, apply: bool, author: str | None, encoding: str, as_json: bool) -> None:
    """Apply the TSV FILE, which is an edited export or a dictionary, as one decision."""
    from treebank.formats.files import open_sources
    from treebank.operations.lexicon.entries import read_rules

    with open_sources([file], encoding) as sources, _open_lexicon() as session:
        rules = [rule for source in sources for rule in read_rules(session, source)]
        result = _make_decision(session, rules, sources[0].base_name.name, apply, author)
    print_result(result, as_json, lexicon_formatting.format_decision)


@lexicon.command("decisions")
@json_option
def list_stored_decisions(as_json: bool) -> None:
    """List the decisions that are in force, newest first."""
    from treebank.operations.lexicon.decisions import list_decisions

    with open_current_project() as project, project.sessions() as session:
        print_result({"decisions": list_decisions(session)}, as_json, lexicon_formatting.format_decisions)


@lexicon.command()
@click.argument("decision_id", metavar="N", type=click.IntRange(1, 2**31 - 1))
@author_option
@json_option
def undo(decision_id: int, author: str | None, as_json: bool) -> None:
    """Undo decision N, also in the text that was parsed since."""
    from treebank.operations.annotation.external_edits import resolve_author
    from treebank.operations.search.replace import revert_replacement

    with open_current_project() as project, project.sessions.begin() as session:
        restored, skipped = revert_replacement(session, resolve_author(session, author), decision_id)
    print_result({"restored": restored, "skipped": skipped}, as_json, format_undo)


def _make_decision(
    session: "Session", rules: "list[LexiconRule]", origin: str, apply: bool, author: str | None
) -> dict[str, Any]:
    from treebank.operations.annotation.external_edits import resolve_author
    from treebank.operations.lexicon.decisions import apply_decision, preview_decision

    result = preview_decision(session, rules)
    if apply and rules:
        stored = apply_decision(session, resolve_author(session, author), rules, origin)
        result |= {"id": stored.id, "sentences": stored.sentences}
    return result
