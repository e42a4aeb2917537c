"""The results of the Python API. docs/python.md documents these names, and the HTTP API returns them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import count
from typing import Any

from treebank.formats import conllu
from treebank.inference import conversions
from treebank.inference.offsets import TextCursor
from treebank.inference.output import OutputSentence

_MAX_DRAWN_SENTENCES = 20


@dataclass(frozen=True, slots=True)
class ParsedWord:
    """A syntactic word with its CoNLL-U columns. A column without a value is `_`."""

    id: int
    form: str  # in NFC
    lemma: str
    upos: str
    xpos: str
    feats: str
    head: int | None  # 0 for the root; None if the sentence has an `error`
    deprel: str
    deps: str
    misc: str
    start: int  # character offsets in the input text
    end: int


@dataclass(frozen=True, slots=True)
class ParsedToken:
    """A surface token. A multiword token has several `words`."""

    form: str
    start: int
    end: int
    words: tuple[ParsedWord, ...] = field(repr=False)


@dataclass(frozen=True, slots=True)
class ParsedSentence:
    """A sentence with its tree. `text` is the slice `start:end` of the input with index `input_index`."""

    text: str
    start: int
    end: int
    parsers_agree: bool
    confidence: float  # the probability that the whole tree is correct
    error: str | None  # why the sentence has no tree
    input_index: int = field(repr=False)
    words: list[ParsedWord] = field(repr=False, hash=False)
    tokens: list[ParsedToken] = field(repr=False, hash=False)
    _conllu: str = field(repr=False)

    def to_conllu(self) -> str:
        """Return the sentence as `treebank parse` writes it."""
        return self._conllu

    def to_stanza(self) -> Any:
        """Return a `stanza.Document` of this sentence alone, with offsets into `text`."""
        return conversions.build_stanza_document([self], self.text, self.start)

    def to_spacy(self, vocab: Any = None) -> Any:
        """Return a spaCy `Doc` with one token for each word, on `vocab` or a multilingual vocabulary."""
        return conversions.build_spacy_doc([self], vocab)

    def to_svg(self) -> str:
        """Return the tree as an SVG image. Raise `ValueError` if the sentence has no tree."""
        from treebank.formats.drawing import render_svg  # imports Jinja

        if self.error:
            raise ValueError(f"The sentence has no tree: {self.error}.")
        return render_svg(conllu.decode(self._conllu))

    def _repr_svg_(self) -> str | None:
        return None if self.error else self.to_svg()

    def _repr_html_(self) -> str:
        """Return a scrollable drawing, because a notebook shrinks a wide image until it is unreadable."""
        content = self._repr_svg_() or escape(f"This sentence has no tree: {self.error}.")
        return f'<div style="overflow-x: auto"><div style="width: max-content">{content}</div></div>'


class Document(list[ParsedSentence]):
    """The list of the sentences of `text`."""

    def __init__(self, sentences: Iterable[ParsedSentence] = (), text: str = "") -> None:
        super().__init__(sentences)
        self.text = text

    def __getitem__(self, index: Any) -> Any:
        """Return a sentence, or for a slice a `Document` on the same text."""
        selected = super().__getitem__(index)
        return Document(selected, self.text) if isinstance(selected, list) else selected

    def to_conllu(self) -> str:
        """Return the sentences as `treebank parse` writes them."""
        return "".join(sentence.to_conllu() for sentence in self)

    def to_stanza(self) -> Any:
        """Return a `stanza.Document` with offsets into `text`."""
        return conversions.build_stanza_document(self, self.text, 0)

    def to_spacy(self, vocab: Any = None) -> Any:
        """Return a spaCy `Doc` with one token for each word, on `vocab` or a multilingual vocabulary."""
        return conversions.build_spacy_doc(self, vocab)

    def _repr_html_(self) -> str:
        drawings = "".join(sentence._repr_html_() for sentence in self[:_MAX_DRAWN_SENTENCES])
        is_truncated = len(self) > _MAX_DRAWN_SENTENCES
        note = f"<p>The first {_MAX_DRAWN_SENTENCES} of {len(self):,} sentences.</p>" if is_truncated else ""
        return f"<div>{drawings}{note}</div>"


def build_parsed_sentence(
    output: OutputSentence, input_index: int, text: str, cursor: TextCursor, base_offset: int = 0
) -> ParsedSentence:
    """Return `output` with the offsets that `cursor` finds for it in `text`, plus `base_offset`."""
    words: list[ParsedWord] = []
    tokens = []
    for token, token_words in output.sentence.iter_tokens():
        spans = _locate_words(token.form, [word.form for word in token_words], cursor)
        parsed_words = tuple(
            ParsedWord(
                word_id, word.form, word.lemma, word.upos, word.xpos, word.feats,
                word.head, word.deprel, word.deps, word.misc, base_offset + start, base_offset + end,
            )
            for word_id, word, (start, end) in zip(count(len(words) + 1), token_words, spans)
        )  # fmt: skip
        words += parsed_words
        tokens.append(ParsedToken(token.form, parsed_words[0].start, parsed_words[-1].end, parsed_words))
    start, end = tokens[0].start, tokens[-1].end
    return ParsedSentence(
        text[start - base_offset : end - base_offset],
        start,
        end,
        bool(output.parse and output.parse.agreed),
        output.confidence,
        output.failure,
        input_index,
        words,
        tokens,
        conllu.encode(output.sentence),
    )


def _locate_words(token_form: str, word_forms: Sequence[str], cursor: TextCursor) -> list[tuple[int, int]]:
    """Return each word's own span if the words spell the token, and otherwise the token's for each."""
    if "".join(word_forms) == token_form:
        return list(map(cursor.consume_token, word_forms))
    return [cursor.consume_token(token_form)] * len(word_forms)
