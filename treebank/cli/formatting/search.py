"""Text output of the commands that search, replace and find inconsistencies."""

from treebank.cli.formatting.metrics import JsonObject
from treebank.enums import format_count


def format_search_hit(sent_id: str, forms: list[str], matched_word_ids: list[int]) -> str:
    """Return `sent_id` and the sentence, with the matched words (1-based IDs) in brackets."""
    marked = (f"[{form}]" if word_id in matched_word_ids else form for word_id, form in enumerate(forms, 1))
    return f"{sent_id}\t{' '.join(marked)}"


def format_variations(result: JsonObject) -> str:
    """Return the output of `treebank inconsistencies`."""
    lines = []
    for variation in result["variations"]:
        heading = f"{variation['before']} [{' '.join(variation['words'])}] {variation['after']}".strip()
        lines.append(
            f"{heading} ({variation['column']})" if variation["column"] in ("lemma", "feats") else heading
        )
        for label, variant in variation["variants"].items():
            examples = ", ".join(example["sent_id"] for example in variant["examples"])
            lines.append(f"  {label}, {variant['count']:,}: {examples}")
    return "\n".join(lines) or "No inconsistencies were found."


def format_groups(result: JsonObject) -> str:
    """Return a table of the groups of a search, with their counts."""
    from tabulate import tabulate

    return (
        tabulate(result["groups"], "keys", disable_numparse=True, missingval="(none)") or "Nothing matches."
    )


def format_replacement(result: JsonObject) -> str:
    """Return the first changes of a replacement, and whether it was stored."""
    if not result["sentences"]:
        return "Nothing would change."
    lines = [
        f"{change['sent_id']}, word {change['word']} {change['form']}: {change['column']} "
        f"{change['before']} -> {change['after']}"
        for change in result["examples"]
    ]
    if result["flagged"]:
        lines.append(f"Flagged for a new guideline error: {format_count(result['flagged'], 'sentence')}.")
    counts = f"{format_count(result['words'], 'word')} in {format_count(result['sentences'], 'sentence')}"
    if "id" in result:
        return "\n".join([*lines, f"Changed {counts}. `treebank replace --undo {result['id']}` reverts it."])
    return "\n".join([*lines, f"This would change {counts}. Add --apply to store it."])


def format_undo(result: JsonObject) -> str:
    """Return how many sentences were restored."""
    skipped = f" Changed since, and left: {result['skipped']:,}." if result["skipped"] else ""
    return f"Undone in {format_count(result['restored'], 'sentence')}.{skipped}"
