"""Measure a parsing worker's memory as it parses the files with PROJECT's model.

python benchmarks/memory.py PROJECT FILE...
"""

import tempfile
import time
from pathlib import Path

import click
from commands import run_treebank
from servers import build_treebank_command, run_service
from tabulate import tabulate

from treebank.config import read_settings
from treebank.enums import State
from treebank.project import create_project, open_project
from treebank.storage.sentences import count_states


@click.command(help=__doc__)
@click.argument("source", metavar="PROJECT", type=Path)
@click.argument("files", type=Path, nargs=-1, required=True)
def main(source: Path, files: tuple[Path, ...]) -> None:
    peaks: dict[int, float] = {}
    with tempfile.TemporaryDirectory() as name:
        create_project(directory := Path(name, "project"), read_settings(source).language)
        run_treebank(source, "models", "export", directory / "pair.zip")
        run_treebank(directory, "models", "import", directory / "pair.zip")
        run_treebank(directory, "config", "workers.parsing", "1")
        run_treebank(directory, "load", "--keep-duplicates", *files)
        command = build_treebank_command(directory, "worker", "--queue", "parsing")
        with open_project(directory) as project, run_service(command, directory / "log") as service:
            while True:
                with project.sessions() as session:
                    words = count_states(session).words
                if not words[State.WAITING]:
                    break
                parsed_word_count = words[State.AGREED] + words[State.QUEUED]
                gigabytes = [
                    process.memory_info().rss / 1e9
                    for process in service.find_descendants("treebank.workers")
                ]
                peaks[parsed_word_count] = max(peaks.get(parsed_word_count, 0), *gigabytes, 0)
                time.sleep(0.5)
    click.echo(tabulate(peaks.items(), ("words parsed", "peak GB in the next batch"), floatfmt=".2f"))


if __name__ == "__main__":
    main()
