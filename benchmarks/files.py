"""Time `import` and `export` against Udapi reading and writing the same file, at 1 and 10 times its size.

    python benchmarks/files.py FILE.conllu

Times include process startup. The database is already running, as it is under `serve`, and CPU seconds
include its processes.
"""

import filecmp
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil
from commands import run_and_measure_memory
from tabulate import tabulate

from treebank.formats.files import Source
from treebank.project import create_project, open_project
from treebank.utils.system import build_module_command


def time_commands(path: Path, copies: int, directory: Path) -> list[list[object]]:
    """Return a table row of time and memory for each command, on `copies` copies of `path`."""
    input_path, output_path = directory / "given-train.conllu", directory / "written.conllu"
    with input_path.open("w", encoding="utf-8", newline="\n") as file:
        for copy in range(copies):
            lines = Source(path, path.name).read_lines()
            file.writelines(line.replace("# sent_id = ", f"# sent_id = {copy}-") + "\n" for _, line in lines)
    create_project(directory / "project", "en")
    treebank_command = build_module_command("treebank", "-C", str(directory / "project"))
    commands = {
        "Udapi": [
            str(Path(sys.executable).with_name("udapy")),
            "-q",
            "read.Conllu",
            f"files={input_path}",
            "write.Conllu",
            f"files={output_path}",
        ],
        "import": [*treebank_command, "import", str(input_path)],
        "export": [*treebank_command, "export", "-o", str(output_path)],
    }
    measurements = {}
    with open_project(directory / "project"):
        pid_path = next((directory / "project").rglob("postmaster.pid"))
        server = psutil.Process(int(pid_path.read_text().split()[0]))
        for name, command in commands.items():
            started, cpu_before = time.monotonic(), get_cpu_seconds(server)
            _, peak_gigabytes = run_and_measure_memory(command)
            measurements[name] = (
                time.monotonic() - started,
                get_cpu_seconds(server) - cpu_before,
                peak_gigabytes,
            )
    if not filecmp.cmp(input_path, output_path, shallow=False):
        raise click.ClickException("The export differs from the file.")
    udapi_seconds, udapi_cpu_seconds, _ = measurements["Udapi"]
    return [
        [
            copies,
            name,
            seconds,
            udapi_seconds / seconds,
            cpu_seconds,
            udapi_cpu_seconds / cpu_seconds,
            1000 * gigabytes,
        ]
        for name, (seconds, cpu_seconds, gigabytes) in measurements.items()
    ]


def get_cpu_seconds(server: psutil.Process) -> float:
    """Return the CPU time of the finished commands, and of the database `server` with all its children."""
    total = os.times().children_user + os.times().children_system
    for process in (*server.children(), server):
        with suppress(psutil.NoSuchProcess):  # its time is then part of the server's
            total += sum(process.cpu_times()[:4])
    return total


@click.command(help=__doc__)
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--copies", "copy_counts", type=click.IntRange(1), multiple=True, default=(1, 10))
def main(path: Path, copy_counts: tuple[int, ...]) -> None:
    rows = []
    for copies in copy_counts:
        with tempfile.TemporaryDirectory() as directory:
            rows += time_commands(path, copies, Path(directory))
    headers = ("copies", "", "seconds", "speed against Udapi", "CPU seconds", "CPU speed against Udapi", "MB")
    click.echo(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
