"""The Python section of docs/ungrammatical.md, run as it is written."""

import ast
import re
import tarfile
from importlib import import_module
from itertools import chain

from tests.support import CASES, ROOT, SEED, run_cli
from treebank.formats import conllu

SECTION = (ROOT / "docs" / "ungrammatical.md").read_text("utf-8").partition("\n## In Python\n")[2]


def write_m2(path, trees):
    """Write each sentence without its second word, with the edit that inserts that word."""
    blocks = [
        f"S {' '.join([first, *rest])}\nA 1 1|||M:OTHER|||{second}|||REQUIRED|||-NONE-|||0\n"
        for first, second, *rest in (tree.forms for tree in trees)
    ]
    path.write_text("\n".join(blocks), "utf-8")


def test_example_prints_fragments_errors_and_fluency(tmp_path, monkeypatch, capsys):
    with tarfile.open(CASES / "project-0007" / "projects.tar.xz") as archive:
        archive.extract("./text-backup.zip", tmp_path, filter="data")
    run_cli(tmp_path, "restore", tmp_path / "text-backup.zip", "project")
    write_m2(tmp_path / "essays.m2", conllu.loads(SEED.read_text("utf-8"))[:40])
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"(?s)```python\n(.*?)```", SECTION)

    exec(compile(example, "docs/ungrammatical.md", "exec"), {})

    output = capsys.readouterr().out
    match = re.fullmatch(r"(\[\[.*\]\]) .*wrong=.*gaps=.*score=([\d.]+), .*\n", output)
    assert match, output
    assert sorted(chain(*ast.literal_eval(match[1]))) == [1, 2, 3, 4, 5, 6]
    assert 0 <= float(match[2]) <= 100


def test_listed_functions_exist():
    tables = re.findall(r"(?m)^\| In `([\w.]+)`.*\n((?:\|.*\n)+)", SECTION)
    assert len(tables) == 2
    for package_name, rows in tables:
        for module_name, cell in re.findall(r"(?m)^\| `(\w+)` \|(.*)", rows):
            module = import_module(f"{package_name}.{module_name}")
            for function_name in re.findall(r"(\w+)\(", cell):
                assert callable(getattr(module, function_name))
    assert callable(import_module("treebank.formats.roles").read_aligned)
