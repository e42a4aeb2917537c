"""Paths, builders and process helpers that the tests share."""

import io
import json
import signal
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
import pytest
from sqlalchemy import select
from udtools.validator import Validator

from tests.fork_server import build_fork_command
from treebank.enums import InputFormat, JobKind, JobState
from treebank.formats import conllu
from treebank.formats.files import open_sources
from treebank.operations.corpora.exporter import ExportFilter, write_export
from treebank.operations.corpora.gold_importer import import_gold
from treebank.operations.corpora.text_loader import load_text
from treebank.operations.pipeline.job_runner import run_parse_job
from treebank.operations.revisions.state_changes import set_min_precision
from treebank.storage.sentences import CORPUS_ORDER, count_states
from treebank.storage.tables.core import JobRow, SentenceRow
from treebank.trees import sentence as trees
from treebank.trees.analysis import Analysis, Arc, Parse, combine_analyses
from treebank.utils.system import build_module_command

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
SEED = ROOT / "treebank" / "sample" / "seed.conllu"
RAW = ROOT / "treebank" / "sample" / "raw.txt"
SHARED = ROOT.parent / "shared" / "data"
PROGRAM = None  # the command line of an installed `treebank`, in place of the checkout's

needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the data sets in ../shared/data")


def make_tree(text, sent_id=None):
    """Build a sentence from space-separated `form/UPOS/head/deprel` entries."""
    rows = (word.split("/") for word in text.split())
    sentence = trees.Sentence([trees.Word(f, upos=u, head=int(h), deprel=d) for f, u, h, d in rows])
    if sent_id:
        sentence.set_comment("sent_id", sent_id)
        sentence.set_comment("text", sentence.text)
    return sentence


def make_analysis(sentence, confidence=0.9):
    """Return an analysis that gives each arc of `sentence` the probability `confidence`."""
    arcs = {Arc(number, word.head, word.deprel): confidence for number, word in enumerate(sentence.words, 1)}
    return Analysis(sentence.heads, sentence.deprels, arcs)


def make_stub_parse(first, second=None, confidence=0.9):
    """Return a parse in which Stanza predicts `first` and SuPar `second` (default: `first`)."""
    analyses = {
        "stanza": make_analysis(first, confidence),
        "supar": make_analysis(second or first, confidence),
    }
    best = combine_analyses(list(analyses.values()))
    return Parse(first.with_tree(best.heads, best.deprels), analyses, best)


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def import_files(project, *paths, split=None, **options):
    with open_sources(map(str, paths)) as sources:
        return import_gold(project, sources, split, **options)


def load_files(project, *paths, format="lines", **options):
    with open_sources(map(str, paths)) as sources:
        return load_text(project, sources, InputFormat(format), **options)


def change_min_precision(project, min_precision):
    with project.sessions.begin() as session:
        return set_min_precision(session, min_precision)


def list_pending_batches(project):
    with project.sessions() as session:
        query = select(JobRow.id).filter_by(kind=JobKind.PARSE, state=JobState.PENDING)
        return session.scalars(query.order_by(JobRow.id)).all()


def parse_pending(project):
    for job_id in list_pending_batches(project):
        run_parse_job(project, job_id)


def export_text(project, **filters):
    """Return the export of `project` as a string."""
    output = io.StringIO()
    write_export(project, ExportFilter(**filters), output)
    return output.getvalue()


def get_state_counts(project):
    """Return the number of sentences in each non-empty state."""
    with project.sessions() as session:
        return {state.value: count for state, count in count_states(session).sentences.items() if count}


def list_stored_sentences(project, **conditions):
    with project.sessions() as session:
        return session.scalars(select(SentenceRow).filter_by(**conditions).order_by(*CORPUS_ORDER)).all()


def list_validator_errors(text, level):
    """Return the errors that the UD validator reports for `text` at `level`."""
    state = Validator(lang="en", level=level, output=None).validate_file_handle(io.StringIO(text))
    assert conllu.loads(text), "nothing to validate"
    return [str(incident) for incident in state.error_tracker if incident.is_error()]


def build_command(directory, *arguments, is_forked=False):
    program = PROGRAM or (build_fork_command if is_forked else build_module_command)("treebank")
    return [*program, "-C", str(directory), *map(str, arguments)]


def run_cli(directory, *arguments, status=0, stdin=""):
    """Run a command in a subprocess. Assert exit code `status` and no traceback."""
    command = build_command(directory, *arguments, is_forked=True)
    result = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


def run_cli_json(directory, *arguments):
    return json.loads(run_cli(directory, *arguments, "--json").stdout)


@contextmanager
def start_cli(directory, *arguments):
    """Run a command in the background, and terminate it when the context exits."""
    # If pytest runs as a background job, the child would inherit an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(
        build_command(directory, *arguments), stdout=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    )
    try:
        yield process
    finally:
        process.terminate()
        process.communicate(timeout=60)


def wait_until(condition, timeout_seconds=180, interval_seconds=0.2):
    """Poll `condition` and return its first truthy result. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition not met within {timeout_seconds} s"
        time.sleep(interval_seconds)
    return result


def list_project_processes(directory):
    """Return the running processes of the project in `directory`, including PostgreSQL."""
    data = directory / "database" / "data"
    markers = [str(directory), *([f"-{data.stat().st_dev}-{data.stat().st_ino}"] if data.exists() else [])]
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if any(mark in argument for argument in process.info["cmdline"] or () for mark in markers)
    ]
