"""Time `load_model` and `parse --model` on 10 sentences and on a text of a given size.

    python benchmarks/standalone.py ARCHIVE FILE [--words N] [--json]

FILE is running text or CoNLL-U, and must have N words: nothing is repeated, since a repeated sentence may be
parsed only once. Each run is a new process. The first starts with an empty cache of extracted archives.
The words per second of `load_model` are those of the call, and those of `parse --model` include its startup.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from more_itertools import chunked
from tabulate import tabulate

from treebank.formats import conllu
from treebank.formats import text as text_format
from treebank.formats.boundaries import find_sentence_boundaries
from treebank.formats.files import Source
from treebank.trees.sentence import count_words
from treebank.utils.system import build_module_command

_SHORT_SENTENCE_COUNT = 10
_PARAGRAPH_SENTENCE_COUNT = 5
_PYTHON_SCRIPT = """
import json, sys, time
import treebank
model = treebank.load_model(sys.argv[1])
text, start_time, word_count = open(sys.argv[2], encoding="utf-8").read(), time.perf_counter(), 0
for sentence in model.iter_sentences(text):
    if not word_count:
        print(flush=True)
    word_count += len(sentence.words)
print(json.dumps([word_count, time.perf_counter() - start_time]))
"""


@click.command(help=__doc__)
@click.argument("archive", type=click.Path(exists=True, dir_okay=False))
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--words", "word_count", type=click.IntRange(1), default=100_000, show_default=True)
@click.option("--json", "as_json", is_flag=True)
def main(archive: str, file: Path, word_count: int, as_json: bool) -> None:
    sentences = read_distinct_sentences(file, word_count)
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["XDG_CACHE_HOME"] = temp_directory
        short_path = write_paragraphs(Path(temp_directory, "short.txt"), sentences[:_SHORT_SENTENCE_COUNT])
        long_path = write_paragraphs(Path(temp_directory, "long.txt"), sentences)
        rows = [
            {"run": name, **measure(archive, path)}
            for name, measure, path in [
                ("parse --model, 10 sentences, empty cache", measure_command, short_path),
                ("parse --model, 10 sentences", measure_command, short_path),
                ("load_model, 10 sentences", measure_python, short_path),
                ("parse --model, long text", measure_command, long_path),
                ("load_model, long text", measure_python, long_path),
            ]
        ]
    click.echo(json.dumps(rows, indent=2) if as_json else tabulate(rows, "keys", floatfmt=".1f"))


def read_distinct_sentences(path: Path, word_count: int) -> list[str]:
    """Return the first distinct sentences of `path` that have `word_count` space-separated words in all."""
    source, sentences, total_count = Source(path, str(path)), dict[str, None](), 0
    format = text_format.infer_format(source)
    for passage in text_format.read(source, format):
        starts = [0, *(find_sentence_boundaries(passage.text) if format.is_running_text else ())]
        for start, stop in zip(starts, [*starts[1:], len(passage.text)], strict=True):
            words = passage.text[start:stop].split()
            if (sentence := " ".join(words)) not in sentences:
                sentences[sentence] = None
                total_count += len(words)
            if total_count >= word_count and len(sentences) >= _SHORT_SENTENCE_COUNT:
                return list(sentences)
    raise click.ClickException(f"{path} has only {total_count:,} words in distinct sentences. Lower --words.")


def write_paragraphs(path: Path, sentences: list[str]) -> Path:
    path.write_text("\n\n".join(map(" ".join, chunked(sentences, _PARAGRAPH_SENTENCE_COUNT))), "utf-8")
    return path


def measure_command(archive: str, path: Path) -> dict[str, float]:
    output, timings = run_timed(build_module_command("treebank", "parse", "--model", archive, str(path)))
    word_count = count_words(conllu.loads(output, trees=False))
    return {"words": word_count, **timings, "words_per_second": word_count / timings["total_seconds"]}


def measure_python(archive: str, path: Path) -> dict[str, float]:
    output, timings = run_timed([sys.executable, "-P", "-c", _PYTHON_SCRIPT, archive, str(path)])
    word_count, call_seconds = json.loads(output)
    return {"words": word_count, **timings, "words_per_second": word_count / call_seconds}


def run_timed(command: list[str]) -> tuple[str, dict[str, float]]:
    """Run `command`, and return its output with the times to its first line and to its exit."""
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        assert process.stdout
        first_line = process.stdout.readline()
        first_result_seconds = time.perf_counter() - start_time
        output = first_line + process.stdout.read()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    total_seconds = time.perf_counter() - start_time
    return output, {"first_result_seconds": first_result_seconds, "total_seconds": total_seconds}


if __name__ == "__main__":
    main()
