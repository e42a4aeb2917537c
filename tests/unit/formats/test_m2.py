"""The M2 reader: edits that carry no correction, and separators."""

import pytest

from tests.support import write_file
from treebank.formats.files import Source
from treebank.formats.parallel import read_m2


@pytest.mark.parametrize("annotator", [0, None])
@pytest.mark.parametrize("edit", ["Um|||", "Um|||-NONE-", "Um|||a guess", "UNK|||"])
def test_read_m2_keeps_span_of_uncorrected_edit(tmp_path, edit, annotator):
    text = (
        "S She mend the the net somehow .\n"
        "A 1 2|||SVA|||mends|||REQUIRED|||-NONE-|||0\n"
        "A 2 3|||U:DET||||||REQUIRED|||-NONE-|||0\n"
        f"A 4 6|||{edit}|||REQUIRED|||-NONE-|||0\n"
    )
    (pair,) = read_m2(Source(write_file(tmp_path / "a.m2", text), "a.m2"), annotator)
    assert pair.corrected.text == "She mends the net somehow ."


def test_read_m2_accepts_any_whitespace_after_line_type(tmp_path):
    text = "S\u00a0We waits .\nA\t1 2|||SVA|||wait|||REQUIRED|||-NONE-|||0\n"
    (pair,) = read_m2(Source(write_file(tmp_path / "a.m2", text), "a.m2"))
    assert pair.corrected.text == "We wait ."
