"""Format splits, validation errors and releases for a terminal. Each function takes what `--json` prints."""

from collections import Counter
from collections.abc import Iterable, Iterator

from treebank.cli.formatting.metrics import JsonObject, format_table
from treebank.enums import format_count


def format_splits(result: JsonObject) -> str:
    """Return the output of `treebank splits`."""
    keys = ("words", "words_for_ud", "checked", "requested")
    rows = [
        (split, *(f"{sizes[key]:,}" if key in sizes else "" for key in keys))
        for split, sizes in result["splits"].items()
    ]
    headers = ("split", "words", "words eligible for UD", "fully reviewed sentences", "awaiting review")
    return "\n\n".join([format_table(headers, rows), *_format_unmet_requirements(result["short_for_ud"])])


def format_validation(result: JsonObject) -> str:
    """Return the output of `treebank validate`."""
    error_count = sum(error_group["count"] for error_group in result["faults"])
    sections = [
        f"{format_count(error_count, 'validation error')} in {result['sentences']:,} sentences, "
        f"up to level {result['level']}."
    ]
    if result["level"] == 1:
        sections[0] += " The labels are not UD's, so only the structure and the scheme are checked."
    else:
        sections[0] += f" The label lists are those of {result['label_lists']}."
    if result["warnings"]:
        sections.append("\n".join(result["warnings"]))
    for error_group in result["faults"]:
        examples = (f"\n  {example['sent_id']}: {example['message']}" for example in error_group["examples"])
        origin = f"Level {error_group['level']}" if error_group["level"] else "The project's scheme"
        sections.append(f"{origin}, {error_group['test']}: {error_group['count']:,}" + "".join(examples))
    if labels := result["labels_to_register"]:
        sections.append(
            "To correct, or to register with UD:"
            + "".join(f"\n- {label} ({count:,})" for label, count in labels.items())
        )
    if duplicate_count := result["gold_repeats_of_dev_and_test"]:
        sections.append(
            f"Imported sentences in train that repeat one of dev or test: {duplicate_count:,}. "
            "None is trained on or released."
        )
    return "\n\n".join(
        [
            *sections,
            *(
                _format_unmet_requirements(result["ud"]["missing"])
                or ["The sizes and the metadata meet UD's requirements."]
            ),
        ]
    )


def format_release(release: JsonObject) -> str:
    """Return the summary of a release that was written to a directory."""
    summary = "Release {version} is in {folder}: {sentences:,} sentences, {words:,} words.".format(**release)
    return "\n".join([summary, *release["warnings"]])


def format_release_list(result: JsonObject) -> str:
    """Return the output of `treebank release --list`."""
    rows = [
        (
            release["version"],
            release["made_at"][:10],
            f"{release['sentences']:,}",
            f"{release['words']:,}",
            release["ud_name"] or "",
        )
        for release in result["releases"]
    ]
    return (
        format_table(("version", "created", "sentences", "words", "for UD"), rows)
        if rows
        else "There are no releases."
    )


def format_release_diff(change_records: Iterable[JsonObject]) -> Iterator[str]:
    """Yield the lines of `treebank release --diff`, each with its newline."""
    counts: Counter[str] = Counter()
    for change in change_records:
        counts[change["kind"]] += 1
        yield "{kind} {split} {tier} {sent_id}\n".format(**change)
        yield from (f"  {line}\n" for line in change["details"])
    yield (", ".join(f"{count:,} {kind}" for kind, count in sorted(counts.items())) or "No changes") + ".\n"


def _format_unmet_requirements(requirements: list[str]) -> list[str]:
    if not requirements:
        return []
    return ["For a UD release:" + "".join(f"\n- {requirement}" for requirement in requirements)]
