"""Commands that query the stored trees: search and inconsistencies."""

import math
import sys
from dataclasses import asdict
from itertools import chain, islice
from typing import Any

import click

from treebank.cli.formatting import search as search_formatting
from treebank.cli.options import (
    author_option,
    corpus_option,
    json_option,
    open_current_project,
    print_message,
    print_result,
    tier_option,
)
from treebank.enums import TIERS, State


@click.command()
@click.argument("query")
@tier_option(*TIERS)
@click.option("--all", "with_queued", is_flag=True, help="Also search the queued sentences (default: off).")
@corpus_option
@click.option(
    "--limit",
    type=click.IntRange(1),
    help="Maximum number of sentences or table rows to list (default: no limit).",
)
@click.option(
    "--conllu",
    "as_conllu",
    is_flag=True,
    help="Print the matching trees as CoNLL-U (default: one line per sentence).",
)
@click.option(
    "--group-by",
    "group_keys",
    multiple=True,
    metavar="KEY",
    help="Count the matches by a key such as N.lemma. May be repeated (default: list the sentences).",
)
@click.option("--tsv", "as_tsv", is_flag=True, help="Print a TSV row for each match or group (default: off).")
@json_option
def search(
    query: str,
    tiers: tuple[State, ...],
    with_queued: bool,
    corpus: str | None,
    limit: int | None,
    as_conllu: bool,
    group_keys: tuple[str, ...],
    as_tsv: bool,
    as_json: bool,
) -> None:
    """List the sentences that match QUERY.

    QUERY is plain text, or a tree pattern such as 'V [upos=VERB]; V -[obj]-> N'.
    """
    from treebank.formats import conllu, tsv
    from treebank.operations.search import service
    from treebank.operations.search.tables import tabulate_hits
    from treebank.search.budget import Budget
    from treebank.search.grouping import parse_group_keys
    from treebank.search.patterns import parse_query

    if (as_tsv and (as_conllu or as_json)) or (as_conllu and group_keys):
        raise click.UsageError("--tsv excludes --conllu and --json, and --group-by excludes --conllu.")
    parsed_query = parse_query(query)
    keys = parse_group_keys(group_keys, parsed_query)
    scope = service.SearchScope((*tiers, State.QUEUED) if with_queued else tiers, corpus)
    with open_current_project() as project, project.sessions() as session:
        hit_count = 0
        hits = service.search_sentences(session, parsed_query, scope, budget=Budget(total_steps=math.inf))
        if keys or as_tsv:
            rows = islice(tabulate_hits(hits, parsed_query.nodes, keys), limit and limit + 1)
            if as_tsv:
                sys.stdout.writelines(tsv.encode_rows(rows))
            else:
                header = next(rows)
                groups = [dict(zip(header, row, strict=True)) for row in rows]
                print_result({"groups": groups}, as_json, search_formatting.format_groups)
            return
        for hit_count, hit in enumerate(islice(hits, limit), 1):
            if as_json:  # streamed, one hit at a time
                for chunk in chain("[" if hit_count == 1 else ",", service.encode_hit_json(hit), "\n"):
                    click.echo(chunk, nl=False)
            elif as_conllu:
                click.echo(conllu.encode(hit.tree), nl=False)
            else:
                click.echo(search_formatting.format_search_hit(hit.sent_id, hit.tree.forms, hit.words))
        hint = "" if hit_count else service.explain_empty_result(session, parsed_query, scope)
    if as_json:
        click.echo("]" if hit_count else "[]")
    print_message(f"Sentences found: {hit_count:,}. {hint}".rstrip())


@click.command()
@click.argument("query", required=False)
@click.argument("assignments", metavar="[EDIT]...", nargs=-1)
@tier_option(*TIERS)
@corpus_option
@click.option("--apply", is_flag=True, help="Store the changes (default: only show them).")
@click.option(
    "--undo",
    "undo_id",
    type=click.IntRange(1, 2**31 - 1),
    metavar="N",
    help="Undo replacement N (default: none).",
)
@author_option
@json_option
def replace(
    query: str | None,
    assignments: tuple[str, ...],
    tiers: tuple[State, ...],
    corpus: str | None,
    apply: bool,
    undo_id: int | None,
    author: str | None,
    as_json: bool,
) -> None:
    """Change labels, lemmas and features in all matches of QUERY.

    Each EDIT is NODE.KEY=VALUE, such as N.upos=PRON. An empty value removes a feature.
    """
    from treebank.operations.annotation.external_edits import resolve_author
    from treebank.operations.search import replace as replacements
    from treebank.operations.search.service import SearchScope
    from treebank.search.label_edit import LabelEdit

    if (query is not None) if undo_id else not assignments:
        raise click.UsageError("Give a QUERY and at least one EDIT, or else --undo N.")
    edits, scope = list(map(LabelEdit.from_assignment, assignments)), SearchScope(tiers, corpus)
    result: dict[str, Any]
    with open_current_project() as project, project.sessions.begin() as session:
        if undo_id:
            restored, skipped = replacements.revert_replacement(
                session, resolve_author(session, author), undo_id
            )
            result, format_result = {"restored": restored, "skipped": skipped}, search_formatting.format_undo
        else:
            assert query is not None
            preview = replacements.preview_replacement(session, query, scope, edits)
            result, format_result = preview.to_dict(), search_formatting.format_replacement
            if apply and preview.sentences:
                user = resolve_author(session, author)
                stored = replacements.replace_labels(session, user, query, scope, edits, preview.as_of)
                result |= {"id": stored.id, "sentences": stored.sentences}
    print_result(result, as_json, format_result)


@click.command()
@tier_option(State.GOLD, State.HUMAN)
@corpus_option
@json_option
def inconsistencies(tiers: tuple[State, ...], corpus: str | None, as_json: bool) -> None:
    """List word sequences that are annotated differently in identical contexts."""
    from treebank.operations.search import service

    with open_current_project() as project, project.sessions() as session:
        variations = service.find_inconsistencies(session, service.SearchScope(tiers, corpus))
    print_result({"variations": list(map(asdict, variations))}, as_json, search_formatting.format_variations)
