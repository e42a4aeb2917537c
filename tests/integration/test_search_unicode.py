"""Case and Unicode normalization in search. The test server has the C locale."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import literal, select, text

from tests.support import import_files, write_file
from treebank.formats import conllu
from treebank.operations.search.service import SearchScope, search_sentences
from treebank.search.patterns import parse_query
from treebank.search.spellings import build_regexes, find_invariant_substring
from treebank.search.text import fold_text
from treebank.storage.tables.core import SentenceRow
from treebank.trees import sentence as trees

NFD_CAFE, NFD_KOREAN = (unicodedata.normalize("NFD", form) for form in ("café", "한국"))
PARTLY_COMPOSED = "viê\N{COMBINING DOT BELOW}t"
SHADDA_FIRST = "ر\N{ARABIC SHADDA}\N{ARABIC FATHA}"  # NFC puts the fatha first
NUMBER = "10\N{NO-BREAK SPACE}000"
FORMS = [
    *("οδος", "ΟΔΟΣ", "İstanbul", "ılık", "Straße", "ﬁsh", "café", NFD_CAFE, "cafe", "한국", NFD_KOREAN),
    *(PARTLY_COMPOSED, SHADDA_FIRST, "\N{GREEK QUESTION MARK}", NUMBER),
]
EXPECTED_FORMS = {
    "ΟΔΟΣ": ["οδος", "ΟΔΟΣ"],
    "οδοσ": ["οδος", "ΟΔΟΣ"],
    "istanbul": ["İstanbul"],
    "ILIK": ["ılık"],
    "STRASSE": ["Straße"],
    "fish": ["ﬁsh"],
    "CAFÉ": ["café", NFD_CAFE],
    NFD_CAFE: ["café", NFD_CAFE],
    "cafe": ["cafe"],
    "국": ["한국", NFD_KOREAN],
    "하": [],
    "VIỆT": [PARTLY_COMPOSED],
    "10 000": [NUMBER],
    "[form=café]": ["café", NFD_CAFE],
    "[form=CAFÉ]": [],
    "[Gloss=café]": ["café", NFD_CAFE],
    "[form=한국|việt]": ["한국", NFD_KOREAN, PARTLY_COMPOSED],
    f"[form={SHADDA_FIRST}]": [SHADDA_FIRST],
    '[form=";"]': ["\N{GREEK QUESTION MARK}"],
    f"[form={'|'.join(map(str, range(100)))}|cafe]": ["cafe"],
}
# Characters with irregular case or normalization, and their parts.
ALPHABET = "aeéÉsSßẞſtﬆfiﬁIıİσςΣαᾳιK\u212aÅ\u212b;\u037e하한\u1112\u1161\u11abक\u0958\u09cb\u09c7\u09be \xa0"
MARKS = "\u0301\u0307\u030a\u0323\u0344\u0345\u093c\u0f73"


def build_sentence(*forms):
    words = [
        trees.Word(form, head=index, deprel="dep", misc=f"Gloss={form}") for index, form in enumerate(forms)
    ]
    return trees.Sentence(words)


def test_search_ignores_case_and_normalization_in_c_locale(project, tmp_path):
    import_files(project, write_file(tmp_path / "forms.conllu", conllu.dumps(map(build_sentence, FORMS))))
    with project.sessions() as session:
        assert (
            session.scalar(text("SELECT datctype FROM pg_database WHERE datname = current_database()")) == "C"
        )
        actual_forms = {
            query: [hit.tree.text for hit in search_sentences(session, parse_query(query), SearchScope())]
            for query in EXPECTED_FORMS
        }
        assert actual_forms == EXPECTED_FORMS
        prefilter = map(SentenceRow.text.regexp_match, build_regexes("café"))
        assert sorted(session.scalars(select(SentenceRow.text).where(*prefilter))) == [NFD_CAFE, "café"]


@pytest.mark.parametrize(
    ("query", "word_ids"), [("é", [2]), ("SS CAF", [1, 2]), ("s", [1, 3]), ("é is", [2, 3])]
)
def test_text_query_marks_words_when_folding_changes_lengths(query, word_ids):
    matches = parse_query(query).find_matches(build_sentence("Maß", NFD_CAFE, "İs", "x"))
    assert [match["word"] for match in matches] == word_ids


def test_prefilter_accepts_every_text_that_contains_phrase(project):
    @settings(max_examples=200)
    @given(st.text(ALPHABET + MARKS, min_size=1, max_size=8), st.slices(8))
    def check_text(stored_text, span):
        normalized = unicodedata.normalize("NFC", stored_text)
        assert find_invariant_substring(normalized) in stored_text
        regexes = build_regexes(fold_text(stored_text)[span.start : span.stop]) + build_regexes(normalized)
        assert all(session.execute(select(*map(literal(stored_text).regexp_match, regexes))).one())

    with project.sessions() as session:
        check_text()


def test_invariant_substring_excludes_every_character_that_has_alias():
    for character in map(chr, range(0x30000)):
        if (normalized := unicodedata.normalize("NFC", character)) != character:
            assert find_invariant_substring(normalized) == ""
