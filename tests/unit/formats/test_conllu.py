"""The CoNLL-U reader and writer, and inference of the validation level."""

import contextlib
import gzip
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import CASES, SEED, SHARED, needs_shared
from treebank.errors import InputError
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.formats.ud_validation import STRUCTURE_ONLY, UD_FORMAT, UD_GUIDELINES, infer_validation_level
from treebank.trees.sentence import MultiwordToken, Sentence, Word

fields = st.text(st.characters(codec="utf-8", exclude_characters="\t\n\r"), min_size=1, max_size=5).filter(
    str.strip
)


@st.composite
def draw_sentence(draw):
    size = draw(st.integers(1, 6))
    heads = [draw(st.integers(min(number, 1), number)) for number in range(size)]
    words = [Word(draw(fields), draw(fields), head=head, deprel="dep", misc=draw(fields)) for head in heads]
    sentence = Sentence(words, ["#" + text for text in draw(st.lists(fields, max_size=2))])
    if size > 1 and draw(st.booleans()):
        sentence.multiwords[1] = MultiwordToken(1, 2, draw(fields))
    if draw(st.booleans()):
        sentence.empty_nodes[size] = [f"{size}.1" + "\t_" * 9]
    return sentence


def round_trip_file(path):
    return conllu.dumps(
        entry.sentence for entry in conllu.read(Source(path, path.name).read_lines(), path.name)
    )


def format_row(identifier, head="0"):
    return f"{identifier}\tw\t_\t_\t_\t_\t{head}\t{'_' if head == '_' else 'dep'}\t_\t_\n"


@given(st.lists(draw_sentence(), max_size=3))
def test_dumps_and_loads_round_trip(treebank):
    assert conllu.loads(conllu.dumps(treebank)) == treebank


@given(draw_sentence(), st.data())
def test_loads_rejects_or_preserves_corrupted_text(sentence, data):
    text = conllu.encode(sentence)
    index = data.draw(st.integers(0, len(text) - 3))
    damaged = (
        text[:index] + data.draw(st.sampled_from(["", "\t", "0", "-", ".", "#", " "])) + text[index + 1 :]
    )
    with contextlib.suppress(InputError):
        assert conllu.dumps(conllu.loads(damaged)).split() == damaged.split()


@pytest.mark.parametrize(
    ("text", "line", "expected_message"),
    [
        (format_row(1) + "2 w _ _ _ _ 1 dep _ _\n", 2, "10 columns"),
        (format_row(1) + format_row(3, "1"), 2, "word 2 is expected"),
        (format_row(1) + format_row(2, "7"), 2, "HEAD from 0 to 2"),
        (format_row(1) + format_row(2, "_"), 2, "HEAD from 0 to 2"),
        (format_row(1) + format_row(2), 2, "one root"),
        (format_row(1) + format_row(2, "2"), 2, "cycle"),
        (format_row(1) + "# late\n", 2, "comment inside"),
        (format_row("1-2", "_") + format_row(1), 2, "inside a multiword"),
        (format_row(1).replace("w", ""), 1, "FORM is empty"),
        (format_row(1) + "\n# only a comment\n", 3, "no words"),
    ],
)
def test_loads_reports_line_of_error(text, line, expected_message):
    with pytest.raises(InputError, match=expected_message) as raised:
        conllu.loads(text)
    assert raised.value.line == line


@pytest.mark.parametrize("name", ["comments", "empty-node", "odd-forms"])
def test_edge_case_files_round_trip_byte_for_byte(name):
    path = CASES / "conllu" / f"{name}.conllu"
    assert round_trip_file(path).encode() == path.read_bytes()


def test_validation_level_is_inferred_from_seed():
    seed = conllu.loads(SEED.read_text("utf-8"))[:30]
    assert infer_validation_level(seed) == UD_GUIDELINES
    for sentence in seed:
        sentence.words[-1].upos = "NOUN"
    assert infer_validation_level(seed) == UD_FORMAT
    for sentence in seed:
        sentence.words[-1].deprel = "P"
    assert infer_validation_level(seed) == STRUCTURE_ONLY


@needs_shared
def test_public_treebanks_round_trip_byte_for_byte():
    paths = sorted(SHARED.glob("ud/*/*.conllu.gz"))
    assert paths
    for path in paths:
        assert round_trip_file(path).encode() == gzip.decompress(path.read_bytes()), path.name


@needs_shared
def test_validator_cases_are_preserved_or_rejected():
    paths = sorted(SHARED.glob("ud_validator_cases/*/*.conllu"))
    assert paths
    for path in paths:
        try:
            expected = re.sub(r"\n\n(#.*\n+)+\Z", "", path.read_text("utf-8"))  # without trailing comments
            assert round_trip_file(path).split() == expected.split(), path
        except InputError:
            assert path.parent.name != "valid", path
