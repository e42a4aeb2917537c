"""`treebank scheme`: print, declare and extend the annotation scheme."""

import json
from typing import Any

import click

from treebank.cli.options import encoding_option, json_option, open_current_project, print_message


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def scheme(context: click.Context, as_json: bool) -> None:
    """Print, declare or extend the annotation scheme: the allowed labels and the forbidden patterns.

    Without a subcommand, print it as TOML, which `scheme set` reads.
    """
    if context.invoked_subcommand is None:
        from treebank.operations.revisions.scheme_store import require_scheme

        with open_current_project() as project, project.sessions() as session:
            declaration = require_scheme(session).declaration
        click.echo(
            json.dumps(declaration.to_dict(), indent=2, ensure_ascii=False)
            if as_json
            else declaration.to_toml()
        )


@scheme.command("set")
@click.argument("file")
@encoding_option
def set_scheme(file: str, encoding: str) -> None:
    """Declare the scheme from the TOML FILE. A section that it omits has the default."""
    from treebank.errors import TreebankError
    from treebank.formats.files import open_sources
    from treebank.operations.revisions.scheme_store import declare_scheme
    from treebank.scheme.declaration import Declaration

    with open_sources([file], encoding) as sources:
        declaration = Declaration.from_lines(line for _, line in sources[0].read_lines())
    if not declaration.model_fields_set:
        raise TreebankError(f"{file} declares nothing. `treebank scheme reset` restores the default scheme.")
    with open_current_project() as project, project.sessions.begin() as session:
        message = declare_scheme(session, declaration)
    print_message(f"{message}\n`treebank validate` checks the stored trees.")


@scheme.command()
def reset() -> None:
    """Restore the default scheme, without any added label."""
    from treebank.operations.revisions.scheme_store import declare_scheme
    from treebank.scheme.declaration import Declaration

    with open_current_project() as project, project.sessions.begin() as session:
        declare_scheme(session, Declaration())
    print_message("The project has the default scheme.")


@scheme.command()
@click.argument("kind", type=click.Choice(["relation", "upos", "xpos", "feature"], case_sensitive=False))
@click.argument("label")
@click.option("--upos", default="", metavar="TAG", help="UPOS that may have the feature (default: any).")
@click.option("--description", default="", help="What the label means (default: none).")
@click.option("--link", default="", metavar="URL", help="Address of its guideline (default: none).")
def add(kind: Any, label: str, upos: str, description: str, link: str) -> None:
    """Add LABEL to the scheme. A feature is written as Name=Value."""
    from treebank.operations.revisions.scheme_store import add_label

    with open_current_project() as project, project.sessions.begin() as session:
        add_label(session, kind, label, upos, description, link)
    print_message(f"The scheme has the {kind} {label}.")
