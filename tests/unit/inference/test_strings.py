"""Parsing strings: offsets, batching and invalid input, on a stub of the models."""

import unicodedata
from itertools import count, islice

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.stub_ensemble import StubEnsemble
from treebank.enums import Reason
from treebank.errors import TreebankError
from treebank.formats.text_cleaning import is_blank, replace_control_sequences
from treebank.inference.documents import Document
from treebank.inference.offsets import TextCursor
from treebank.inference.output import LoadedModel
from treebank.inference.strings import parse_strings
from treebank.selection.selector import SelectionResult
from treebank.trees.sentence import MultiwordToken, Sentence, Word

# Composing and reordering marks, Hangul jamo, a composition exclusion, a singleton, and invisible characters.
AWKWARD_CHARACTERS = "ae. \n\r\t\xa0é\u0301\u0323\u1112\u1161\u11ab\u0958\u212b😀\ufe0f\u200d\xad\ufeff\x07漢"
FRAGMENTS = st.sampled_from([*AWKWARD_CHARACTERS, "\x1b[32m", "\x1e"]) | st.characters(
    exclude_categories=["Cs"], exclude_characters="\0"
)


class StubSelector:
    def classify_parse(self, parse):
        return SelectionResult(Reason.AGREEMENT, 0.5)


def parse_inputs(inputs, ensemble=None, **options):
    return parse_strings(LoadedModel(ensemble or StubEnsemble(), StubSelector()), inputs, **options)


def get_visible_characters(text):
    return sorted(character for character in unicodedata.normalize("NFD", text) if not is_blank(character))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(FRAGMENTS, max_size=30).map("".join), st.booleans())
@example("\ufeffCafe\u0301 so\xadlo.\r\n\r\n\u1112\u1161\u11ab 😀\ufe0f", True)
def test_offsets_locate_each_token_in_original_text(text, split_sentences):
    sentences = list(parse_inputs([text], split_sentences=split_sentences))
    tokens = [token for sentence in sentences for token in sentence.tokens]
    masked_text = replace_control_sequences(text)
    for token in tokens:
        span = masked_text[token.start : token.end]
        assert get_visible_characters(span) == get_visible_characters(token.form) and span == span.strip()
    assert get_visible_characters("".join(token.form for token in tokens)) == get_visible_characters(
        masked_text
    )
    assert all(sentence.text == text[sentence.start : sentence.end] for sentence in sentences)


def test_offsets_cover_divided_character_and_skip_control_sequences():
    cursor = TextCursor(" \u0958 a")
    assert list(map(cursor.consume_token, ["\u0915", "\u093c", "a"])) == [(1, 2), (1, 2), (3, 4)]
    (sentence,) = parse_inputs(["\x1b[32mEl\x1b[0m a\x1eb"])
    spans = [(word.form, word.start, word.end) for word in sentence.words]
    assert spans == [("El", 5, 7), ("a", 12, 13), ("-", 13, 14), ("b", 14, 15)]


def test_multiword_offsets_and_conversions():
    ensemble, text = StubEnsemble(), " del  verlo"
    multiwords = {1: MultiwordToken(1, 2, "del"), 3: MultiwordToken(3, 4, "verlo")}
    sentence = Sentence(list(map(Word, ["de", "el", "ver", "lo"])), multiwords=multiwords)
    ensemble.segment = lambda texts, split_sentences: [[(1, sentence)]]
    document = Document(parse_inputs([text], ensemble), text)
    assert [text[word.start : word.end] for word in document[0].words] == ["del", "del", "ver", "lo"]
    for converted in (document.to_stanza(), document[0].to_stanza()):
        tokens = converted.sentences[0].tokens
        assert [converted.text[token.start_char : token.end_char] for token in tokens] == ["del", "verlo"]
        assert [word.text for token in tokens for word in token.words] == ["de", "el", "ver", "lo"]
    pytest.importorskip("spacy")
    assert document.to_spacy().text == "de el verlo"


def test_given_words_are_normalized_and_located():
    first, second = parse_inputs([["cafe\u0301", "10 000"], ("Hola",)])
    assert [(word.form, word.start, word.end) for word in first.words] == [("café", 0, 5), ("10 000", 6, 12)]
    assert (second.text, second.start, second.input_index) == ("Hola", 13, 1)


def test_blank_texts_have_no_sentences_and_markup_is_text():
    sentences = parse_inputs(["", " \n\u200b\n", '{"text": "<b>"}'])
    (sentence,) = sentences
    assert sentence.input_index == 2
    assert "&lt;" in sentence._repr_html_() and "<b>" not in sentence._repr_html_()


def test_overlong_sentence_has_error_and_keeps_its_neighbors():
    text = "Hi.\n\n" + "word " * 1001 + "\n\nBye."
    document = Document(parse_inputs([text]), text)
    assert [sentence.error for sentence in document] == [
        None,
        "it has 1,001 words, and the limit is 1,000",
        None,
    ]
    assert (document[1].words[0].head, document[1].parsers_agree, document[1].confidence) == (None, False, 0)
    assert "no tree" in document._repr_html_() and len(document.to_stanza().sentences) == 3
    pytest.importorskip("spacy")
    assert [len(span) for span in document.to_spacy().sents] == [2, 1001, 2]


@pytest.mark.parametrize("inputs", [["It rains today. " * 80_000], (f"Text {n}." for n in count())])
def test_huge_input_is_parsed_lazily_in_bounded_batches(inputs):
    ensemble, segmented, parsed = StubEnsemble(), [], []
    ensemble.on_segment = lambda texts: segmented.append(sum(map(len, texts)))
    ensemble.on_parse = lambda texts: parsed.append(len(texts))
    assert len(list(islice(parse_inputs(inputs, ensemble), 1000))) == 1000
    assert max(segmented) <= 16_000 and parsed[0] < 20 and sum(parsed) < 2000


@pytest.mark.parametrize(
    ("value", "error_type", "message"),
    [
        (None, TypeError, "Input 1 must be a str or a list of str, not None"),
        (["a", 3], TypeError, "list of str"),
        ([], TreebankError, "without words"),
        (["a", ""], TreebankError, "must not be empty"),
        (["a\tb"], TreebankError, "single inner spaces"),
        ("a\0", TreebankError, r"U\+0000 at offset 1"),
        (["\udce9"], TreebankError, r"U\+DCE9"),
    ],
)
def test_invalid_input_is_refused(value, error_type, message):
    with pytest.raises(error_type, match=message):
        list(parse_inputs(["Fine.", value]))
