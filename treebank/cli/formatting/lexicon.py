"""Text output of `treebank lexicon`."""

from treebank.cli.formatting.metrics import JsonObject
from treebank.enums import format_count


def format_entries(result: JsonObject) -> str:
    """Return a table of the entries."""
    from tabulate import tabulate

    columns = ("form", "lemma", "upos", "count", "verified", "risk", "feats")
    rows = [[entry[column] for column in columns] for entry in result["entries"]]
    headers = [f"{column} %" if column == "risk" else column for column in columns]
    return tabulate(rows, headers, disable_numparse=[0, 1, 2, 6]) if rows else "No entry matches."


def format_decision(result: JsonObject) -> str:
    """Return the entries that a decision changes, and whether it was stored."""
    if not result["rules"]:
        return "No row differs from the lexicon, so nothing would change."
    lines = [
        f"{change['form']}, {format_count(change['words'], 'word')}: "
        + " -> ".join(" ".join(change[side].values()) for side in ("before", "after"))
        for change in result["changes"]
    ]
    if omitted_count := result["entries"] - len(lines):
        lines.append(f"and {omitted_count:,} more")
    if "id" in result:
        summary = (
            f"Changed {format_count(result['sentences'], 'sentence')}. This holds for later parses too. "
            f"`treebank lexicon undo {result['id']}` reverts it."
        )
    else:
        summary = (
            f"This would change up to {format_count(result['words'], 'word')}, and hold for later parses. "
            "Add --apply to store it."
        )
    return "\n".join([*lines, summary])


def format_decisions(result: JsonObject) -> str:
    """Return a line for each decision."""
    lines = ["{id}  {created_at}  {author}  {description}".format(**row) for row in result["decisions"]]
    return "\n".join(lines) or "The lexicon has no decisions."
