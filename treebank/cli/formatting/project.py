"""Format project, corpus and search results for a terminal. Most functions take what `--json` prints."""

from collections.abc import Iterable, Iterator

from treebank.cli.formatting.metrics import JsonObject, format_table
from treebank.cli.formatting.models import format_effort_table, format_model_table
from treebank.enums import Reason, State, format_count


def format_settings(values: JsonObject) -> str:
    """Return one `key = value` line for each setting."""
    from treebank.config import format_setting  # slow to import

    return "\n".join(f"{key} = {format_setting(value)}" for key, value in values.items())


def format_ingest_reports(result: JsonObject) -> str:
    """Return one summary line for each loaded or imported file."""
    return "\n".join(map(_format_ingest_report, result["files"]))


def format_ingest_warnings(files: Iterable[JsonObject]) -> Iterator[str]:
    """Yield the notes and warnings of each loaded or imported file."""
    for report in files:
        yield from (f"{report['source']}: {note}." for note in report["notes"])
        if unlisted_count := report["renamed"] - len(report["notes"]):
            yield (
                f"{report['source']}: {unlisted_count:,} more sentences "
                "were given a new sent_id in the same way."
            )
        yield from (f"{report['source']}: {warning}." for warning in report["remarks"])


def format_update_summary(summary: JsonObject) -> str:
    """Return the output of `treebank update`."""
    lines = []
    for sentence in summary["sentences"]:
        lines += [
            "{outcome} {name} ({source}, line {line})".format(
                name=sentence["sent_id"] or "a sentence without sent_id", **sentence
            ),
            *(f"  {detail}" for detail in sentence["details"]),
        ]
    lines.append(f"Sentences: {_format_counts(summary['counts']) or 'none'}.")
    if summary["counts"]["outdated"]:
        lines.append("Outdated sentences were not edited in the file, and keep their newer revisions.")
    if summary["counts"]["changed"]:
        lines.append(
            "The changes are stored." if summary["applied"] else "Nothing has been stored; --apply does that."
        )
    return "\n".join(lines)


def format_corpus_move(result: JsonObject) -> str:
    """Return the output of `treebank move`."""
    moved = format_count(result["moved_sentences"], "sentence")
    return f"Moved {moved}. Corpus {result['corpus']} now has {_format_counts(result['splits'])}."


def format_load_summary(project_status: JsonObject, waited: bool) -> str:
    """Return the sentence counts and the next step. If `waited`, also explain the parsing results."""
    lines = [f"The project has {_format_counts(project_status['sentences']) or 'no'} sentences."]
    lines += _format_set_aside(
        sentence
        for sentence in project_status["set_aside"]
        if waited and sentence["reason"] == Reason.UNPARSABLE
    )
    agreed_count, queued_count = (
        project_status["sentences"][state] for state in (State.AGREED, State.QUEUED)
    )
    if waited and agreed_count < queued_count / 4:
        lines.append(
            f"{agreed_count:,} of {agreed_count + queued_count:,} parsed sentences accepted."
            if agreed_count
            else "Nothing was accepted."
        )
        lines += _get_active_model(project_status)["explanation"]
        lines += _format_corpus_precision(project_status["corpora"])
    return "\n".join([*lines, *filter(None, [project_status["next_step"]])])


def format_export_summary(summary: JsonObject) -> str:
    """Return the counts and warnings of an export."""
    lines = [
        f"Exported {_format_counts(summary['exported']) or 'no'} sentences. "
        f"Left out: {_format_counts(summary['left_out']) or 'none'}."
    ]
    if count := summary["held_out_repeats"]:
        lines.append(
            f"Left out of train because dev or test has the same text: {format_count(count, 'sentence')}. "
            "An export without --split keeps them."
        )
    if count := summary["with_faults"]:
        lines.append(f"{count:,} of them were saved by an annotator despite UD validation errors.")
    if summary["mixes_enhanced"]:
        lines.append(
            "Only some of the gold has enhanced graphs, which UD's validator will report. Try --corpus."
        )
    return "\n".join(lines)


def format_status(project_status: JsonObject) -> str:
    """Return the output of `treebank status`."""
    sections = [
        format_table(
            ("state", "sentences", "words"),
            [
                (state, f"{project_status['sentences'][state]:,}", f"{project_status['words'][state]:,}")
                for state in State
            ],
        )
    ]
    if project_status["corpora"]:
        rows = [
            (_format_corpus_name(corpus), *(f"{count:,}" for count in corpus["sentences"].values()))
            for corpus in project_status["corpora"]
        ]
        sections.append(format_table(("corpus", *State), rows))
    if precision_lines := _format_corpus_precision(project_status["corpora"]):
        sections.append("\n".join(precision_lines))
    if project_status["models"]:
        sections.append(format_model_table(project_status["models"]))
    if project_status["model"]:
        sections.append("\n".join(_get_active_model(project_status)["explanation"]))
        if effort_rows := _get_active_model(project_status)["effort_table"]:
            sections.append(format_effort_table([row for row in effort_rows if row["is_current"]]))
    lines = [
        "Workers: "
        + ", ".join(f"{count} {queue}" for queue, count in project_status["workers"].items())
        + "."
    ]
    lines += _format_set_aside(project_status["set_aside"])
    if project_status["flagged"]:
        lines.append(f"Flagged for a reviewer: {project_status['flagged']:,}.")
    lines += [
        "Audit of {corpus}, model {model}: {precision:.1f}% of {audited:,} correct".format(**audit)
        + " ({:.1f} to {:.1f}).".format(*audit["interval"])
        for audit in project_status["audit"]
    ]
    lines += [
        f"Agreement of {' and '.join(row['people'])}, "
        f"from {'scratch' if row['from_scratch'] else 'the parse'}: "
        f"LAS {row['las']:.1f} on {format_count(row['sentences'], 'sentence')}."
        for row in project_status["double_annotation"]
        if row["las"] is not None
    ]
    if training := project_status["training"]:
        lines.append(
            f"Training: {training['state']}, at {training['progress']:.0f}%. {training['error'] or ''}"
        )
    if project_status["to_parse_again"]:
        lines.append(
            "To be parsed again by the new model: "
            f"{format_count(project_status['to_parse_again'], 'sentence')}."
        )
    if project_status["failed_batches"]["count"]:
        lines.append("{count} batches failed: {error}".format(**project_status["failed_batches"]))
    return "\n\n".join([*sections, "\n".join([*lines, *filter(None, [project_status["next_step"]])])])


def _format_corpus_name(corpus: JsonObject) -> str:
    name = corpus["name"]
    if not corpus["complete"]:
        name += " (incomplete)"
    if not corpus["exported"]:
        name += " (training only)"
    return name


def _format_corpus_precision(corpora: Iterable[JsonObject]) -> list[str]:
    return [
        f"Precision of corpus {corpus['name']}: {corpus['precision']['summary']}."
        if corpus["sentences"][State.AGREED]
        else f"Nothing is accepted in corpus {corpus['name']}."
        + (
            " Its threshold is stricter than on dev, and correct audits in the queue lower it."
            if corpus["precision"]["is_stricter"]
            else ""
        )
        for corpus in corpora
        if corpus["precision"]
    ]


def _format_ingest_report(report: JsonObject) -> str:
    if report["corpus"] is None and report.get("skipped") and not report["machine_trees"]:
        return f"{report['source']}: added nothing; every sentence was skipped."
    if report["corpus"] is None and not (report["machine_trees"] or report["already_there"]):
        return f"{report['source']}: the file is empty."
    if not report["added"]:
        verb = "was" if report["already_there"] == 1 else "were"
        stored = format_count(report["already_there"], report["unit"])
        return f"{report['source']}: added nothing; {stored} {verb} there already."
    added = f"added {format_count(report['added'], report['unit'])}"
    existing_clause = f"; {report['already_there']:,} were there already" if report["already_there"] else ""
    splits = f" ({_format_counts(report['splits'])})" if report["splits"] else ""
    return f"{report['source']}: {added} to corpus {report['corpus']}{existing_clause}{splits}."


def _format_set_aside(sentences: Iterable[JsonObject]) -> list[str]:
    return [
        f"Set aside: {sentence['source']}, line {sentence['line']}: "
        f"{sentence['detail'] or sentence['reason']}."
        for sentence in sentences
    ]


def _format_counts(counts: JsonObject) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)


def _get_active_model(project_status: JsonObject) -> JsonObject:
    return next(model for model in project_status["models"] if model["id"] == project_status["model"])
