"""Look up reference material for an annotator: adjacent sentences, and earlier annotations of the same
words.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Select, Text, func, select, text, tuple_
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from treebank.enums import State
from treebank.formats import conllu
from treebank.operations.revisions.double_annotation import build_awaiting_opinion_condition
from treebank.storage.sentences import CORPUS_ORDER, IS_CURRENT_REVISION, get_corpus_position
from treebank.storage.tables.core import CorpusRow, RevisionRow, SentenceRow, UserRow
from treebank.trees import sentence as trees

_SAMPLE_SENTENCES = 30  # sampled for the word alone, and again for the word with its candidate heads
_MAX_LISTED_ENTRIES = 5
_CONTEXT_SENTENCES = 2
_MAX_CONTEXT_CHARACTERS = 400  # a waiting row holds a whole paragraph


class AnnotatedDuplicate(NamedTuple):
    """A gold or human-annotated sentence that has the same text as the one being annotated."""

    id: int
    sent_id: str
    author: str | None  # None for imported gold
    conllu: str


@dataclass
class ConcordanceEntry:
    """One analysis of a word form, with its frequency in the sample and one example."""

    deprel: str
    upos: str
    head: str | None  # one of the queried head forms, or None for any other head
    count: int
    sentence_id: int
    word: int
    example: str


def get_context_sentences(session: Session, sentence: SentenceRow) -> tuple[list[str], list[str]]:
    """Return the texts of the preceding and of the following sentences in the same corpus."""
    # If the tuple included corpus_id, PostgreSQL would scan the index from the far end of the corpus.
    position_columns, position = tuple_(*CORPUS_ORDER[1:]), get_corpus_position(sentence)[1:]
    context = (
        select(SentenceRow.text)
        .filter_by(corpus_id=sentence.corpus_id, joined_at=None)
        .limit(_CONTEXT_SENTENCES)
    )
    before = session.scalars(
        context.where(position_columns < position).order_by(*(key.desc() for key in CORPUS_ORDER))
    ).all()
    after = session.scalars(context.where(position_columns > position).order_by(*CORPUS_ORDER)).all()
    return (
        [text[-_MAX_CONTEXT_CHARACTERS:] for text in reversed(before)],
        [text[:_MAX_CONTEXT_CHARACTERS] for text in after],
    )


def find_annotated_duplicate(
    session: Session, user: UserRow, sentence: SentenceRow
) -> AnnotatedDuplicate | None:
    """Return the newest human-annotated sentence with the same text, or else an imported one.

    Training-only corpora are excluded, because their trees must not reach an export.
    """
    query = _select_other_sentences(
        user, sentence, SentenceRow.id, SentenceRow.sent_id, UserRow.name, RevisionRow.conllu
    ).outerjoin(UserRow, UserRow.id == RevisionRow.annotator_id)
    is_exported = SentenceRow.corpus_id.in_(select(CorpusRow.id).where(~CorpusRow.is_training_only))
    conditions = (SentenceRow.text_key == sentence.text_key, SentenceRow.text == sentence.text, is_exported)
    newest = query.where(text("sentences.state IN ('gold', 'human')"), *conditions).order_by(
        SentenceRow.state == State.GOLD, RevisionRow.created_at.desc()
    )
    row = session.execute(newest.limit(1)).first()
    return AnnotatedDuplicate(*row) if row else None


def find_similar_annotations(
    session: Session, user: UserRow, sentence: SentenceRow, form: str, heads: list[str]
) -> list[ConcordanceEntry]:
    """Return the most frequent analyses of `form` in a sample of gold and human-annotated trees.

    Analyses whose head has one of the forms in `heads` come first.
    """
    forms = func.forms_of(RevisionRow.conllu, type_=ARRAY(Text))
    with_word = _select_other_sentences(user, sentence, SentenceRow.id, RevisionRow.conllu).where(
        text("revisions.state IN ('gold', 'human')"), forms.contains(_build_form_keys([form]))
    )
    queries = [with_word.where(forms.overlap(_build_form_keys(heads))), with_word] if heads else [with_word]
    sample = {id_: tree for query in queries for id_, tree in session.execute(query.limit(_SAMPLE_SENTENCES))}
    queried_heads = {head.lower(): head for head in heads}
    entries: dict[tuple[str, str, str | None], ConcordanceEntry] = {}
    for sentence_id, encoded in sample.items():
        tree = conllu.decode(encoded)
        for word_id, word in enumerate(tree.words, 1):
            if word.form.lower() == form.lower():
                head = queried_heads.get(tree.words[word.head - 1].form.lower()) if word.head else None
                key = (word.deprel, word.upos, head)
                example = _format_excerpt(tree, word_id)
                entry = entries.setdefault(key, ConcordanceEntry(*key, 0, sentence_id, word_id, example))
                entry.count += 1
    return sorted(entries.values(), key=lambda entry: (entry.head is None, -entry.count))[
        :_MAX_LISTED_ENTRIES
    ]


def _select_other_sentences(user: UserRow, sentence: SentenceRow, *columns: Any) -> Select[*tuple[Any, ...]]:
    other_sentences = select(*columns).select_from(SentenceRow).join(RevisionRow, IS_CURRENT_REVISION)
    return other_sentences.where(SentenceRow.id != sentence.id, ~build_awaiting_opinion_condition(user))


def _build_form_keys(forms: list[str]) -> Any:
    """Normalize `forms` with the index's SQL function, so that both sides use the same case folding."""
    return func.forms_of("\n".join(f"\t{form}" for form in forms))


def _format_excerpt(tree: trees.Sentence, word_id: int) -> str:
    return " ".join(tree.forms[max(word_id - 5, 0) : word_id + 3])
