"""The quick format check finds the same invalid sentences as UD's validator."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import CASES, SEED, SHARED, make_tree, needs_shared
from treebank.errors import InputError
from treebank.formats import conllu, ud_screening
from treebank.formats.files import Source
from treebank.formats.text import make_conllu_passage
from treebank.formats.ud_screening import FormatChecker, validate_as_released
from treebank.formats.ud_validation import (
    STRUCTURE_ONLY,
    UD_FORMAT,
    UD_GUIDELINES,
    find_validation_errors,
    infer_validation_level,
)

SEED_SENTENCES = conllu.loads(SEED.read_text("utf-8"))
ENHANCED_TEXT = """# sent_id = a
# text = Vámonos ya.
1-2\tVámonos\t_\t_\t_\t_\t_\t_\t_\t_
1\tVamos\tir\tVERB\tv\tMood=Imp|Person=1\t0\troot\t0:root\t_
2\tnos\tyo\tPRON\tp\tCase=Acc,Dat\t1\tobj\t1:obj|3:nsubj:xsubj\tGloss=us all
3\tya\tya\tADV\tr\t_\t1\tadvmod\t2:advmod\tSpaceAfter=No
4\t.\t.\tPUNCT\tf\t_\t1\tpunct\t1:punct\t_

"""
SAMPLES = [ENHANCED_TEXT, (CASES / "conllu" / "empty-node.conllu").read_text("utf-8")]
INSERTIONS = ["", " ", "\u00a0", "_", "|", ":", "=", "3", "9", "x", "Z", "|SpaceAfter=No", "\n# text = x"]


def check_format(entries):
    checker = FormatChecker()
    checker.check_sentences(list(map(make_conllu_passage, entries)), [entry.sentence for entry in entries])
    return checker.findings


def assert_same_findings(entries):
    actual = [finding for finding in check_format(entries) if finding.test != "edeps-only-sometimes"]
    assert actual == list(validate_as_released(entries, "ud", UD_FORMAT))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(SAMPLES), st.data())
def test_checker_agrees_with_validator_on_mutations(text, data):
    start = data.draw(st.integers(0, len(text) - 2))
    text = (
        text[:start] + data.draw(st.sampled_from(INSERTIONS)) + text[start + data.draw(st.integers(0, 1)) :]
    )
    with suppress(InputError):
        assert_same_findings(list(conllu.read(enumerate(text.split("\n"), 1), "given")))


@needs_shared
def test_checker_agrees_with_validator_on_its_own_cases():
    for path in sorted(SHARED.glob("ud_validator_cases/*/*.conllu")):
        with suppress(InputError):
            assert_same_findings(list(conllu.read(Source(path, path.name).read_lines(), path.name)))


def test_checker_sends_no_ordinary_sentence_to_validator(monkeypatch):
    monkeypatch.setattr(ud_screening, "validate_as_released", None)
    for sentences in (SEED_SENTENCES, conllu.loads(ENHANCED_TEXT)):
        assert check_format([conllu.NumberedSentence(1, sentence) for sentence in sentences]) == []


def test_checker_reports_first_sentence_without_enhanced_graph():
    sentences = [*conllu.loads(ENHANCED_TEXT), *SEED_SENTENCES[:2]]
    (finding,) = check_format([conllu.NumberedSentence(*entry) for entry in enumerate(sentences, 1)])
    assert (finding.test, finding.sent_id) == ("edeps-only-sometimes", "2")


def test_tree_without_upos_is_reported_and_not_inferred_as_ud():
    tree = make_tree("in/_/2/case Turku/_/0/root")
    assert {error.test for error in find_validation_errors(tree, UD_GUIDELINES)} == {"unknown-upos"}
    assert infer_validation_level([tree]) == STRUCTURE_ONLY
    assert {finding.test for finding in check_format([conllu.NumberedSentence(1, tree)])} == {"unknown-upos"}
