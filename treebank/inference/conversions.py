"""Convert parsed sentences to the document classes of Stanza and spaCy."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from treebank.annotation.relation_glosses import UNIVERSAL_LABELS
from treebank.trees.analysis import ROOT_RELATION
from treebank.trees.sentence import BLANK, UNSPECIFIED

if TYPE_CHECKING:
    from treebank.inference.documents import ParsedSentence


def build_stanza_document(sentences: Sequence["ParsedSentence"], text: str, text_offset: int) -> Any:
    """Return a `stanza.Document` of `sentences`. `text` starts at `text_offset` of their input."""
    from stanza import Document

    return Document(
        [list(_iter_stanza_entries(sentence, text_offset)) for sentence in sentences],
        text=text,
        comments=[
            [line for line in sentence.to_conllu().split("\n") if line.startswith("#")]
            for sentence in sentences
        ],
    )


def _iter_stanza_entries(sentence: "ParsedSentence", text_offset: int) -> Iterator[dict[str, Any]]:
    for token in sentence.tokens:
        if len(token.words) > 1:
            yield {
                "id": (token.words[0].id, token.words[-1].id),
                "text": token.form,
                "start_char": token.start - text_offset,
                "end_char": token.end - text_offset,
            }
        for word in token.words:
            labels = {key: getattr(word, key) for key in ("lemma", "upos", "xpos", "feats", "deprel")}
            yield {
                "id": (word.id,),
                "text": word.form,
                "head": word.head,
                "start_char": word.start - text_offset,
                "end_char": word.end - text_offset,
                **{key: label for key, label in labels.items() if label != BLANK},
            }


def build_spacy_doc(sentences: Sequence["ParsedSentence"], vocab: Any) -> Any:
    """Return a spaCy `Doc` with one token for each word of `sentences`.

    spaCy derives sentences from arcs, so the words of a sentence without a tree depend on its first word.
    """
    try:
        from spacy.tokens import Doc
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("to_spacy needs spaCy. Run `pip install spacy`.", name="spacy") from error
    words = [word for sentence in sentences for word in sentence.words]
    heads: list[int] = []
    deprels = []
    for sentence in sentences:
        first_index = len(heads)
        for word in sentence.words:
            heads.append(first_index + (0 if word.head is None else (word.head or word.id) - 1))
            deprels.append((UNSPECIFIED if word.id > 1 else ROOT_RELATION) if sentence.error else word.deprel)

    def list_labels(column: str) -> list[str]:
        return ["" if (label := getattr(word, column)) == BLANK else label for word in words]

    return Doc(
        _create_default_vocab() if vocab is None else vocab,
        words=[word.form for word in words],
        spaces=[left.end != right.start for left, right in pairwise(words)] + [False] * bool(words),
        lemmas=list_labels("lemma"),
        pos=[word.upos if word.upos in UNIVERSAL_LABELS["upos"] else "" for word in words],
        tags=list_labels("xpos"),
        morphs=list_labels("feats"),
        heads=heads,
        deps=deprels,
    )


@cache
def _create_default_vocab() -> Any:
    import spacy

    return spacy.blank("xx").vocab
