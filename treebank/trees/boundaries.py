"""Insert the `newdoc` and `newpar` comments that UD requires at document and paragraph starts."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from treebank.trees.sentence import BLANK, Sentence, has_space_after


class MarkedSentence(NamedTuple):
    """A sentence with the document and paragraph boundaries that precede it."""

    sentence: Sentence
    starts_document: str | None = None  # the document id, which may be empty
    starts_paragraph: bool = False
    is_read_only: bool = False  # imported gold, which is never modified
    origin: Any = None  # passed through for the caller


def add_boundary_comments(stream: Iterable[MarkedSentence]) -> Iterator[MarkedSentence]:
    """Yield the sentences with their boundary comments inserted in place.

    UD forbids a boundary after `SpaceAfter=No`, which occurs when the end of a paragraph is omitted.
    That item is then removed; if its sentence is read-only, the comments are omitted instead.
    `# global.columns` is valid only as the first line of a file, so it is dropped elsewhere.
    """
    previous: MarkedSentence | None = None
    for current in stream:
        sentence, document_id, starts_paragraph, *_ = current
        boundary_comments = []
        if document_id is not None:
            boundary_comments.append(f"# newdoc id = {document_id}" if document_id else "# newdoc")
        if starts_paragraph:
            boundary_comments.append("# newpar")
        if previous or boundary_comments:
            sentence.drop_comments("global.columns")
        if previous:
            last_token = previous.sentence.last_token
            if not has_space_after(last_token) and previous.is_read_only:
                boundary_comments = []
            elif not has_space_after(last_token) and (
                boundary_comments or sentence.starts_unit("newdoc") or sentence.starts_unit("newpar")
            ):
                last_token.misc = (
                    "|".join(item for item in last_token.misc.split("|") if item != "SpaceAfter=No") or BLANK
                )
            yield previous
        sentence.comments[:0] = boundary_comments
        previous = current
    if previous:
        yield previous
