"""Find the stored sentences that an edited file refers to, by `sent_id` or, without one, by text."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from treebank.formats.conllu import repair_sent_id
from treebank.storage.tables.core import CorpusRow, SentenceRow
from treebank.trees.sentence import Sentence, compute_sentence_key, remove_whitespace

_MAX_LISTED_IDS = 3


class UnmatchedSentenceError(Exception):
    """No single stored sentence matches. The message is reported with the sentence."""


class SentenceMatcher:
    """Looks up one batch of `sentences` among the stored ones that have a tree."""

    def __init__(self, session: Session, sentences: Sequence[Sentence]) -> None:
        sent_ids = {sent_id for sentence in sentences if (sent_id := sentence.get_comment("sent_id"))}
        parsed = select(SentenceRow).where(SentenceRow.revision.is_not(None)).order_by(SentenceRow.id)
        by_id = parsed.where(SentenceRow.sent_id.in_([*sent_ids, *map(repair_sent_id, sent_ids)]))
        self._rows_by_id = {row.sent_id: row for row in session.scalars(by_id)}
        keys = [
            compute_sentence_key(sentence) for sentence in sentences if not sentence.get_comment("sent_id")
        ]
        by_text = parsed.join(CorpusRow).where(SentenceRow.text_key.in_(keys), ~CorpusRow.is_training_only)
        self._rows_by_text: defaultdict[str, list[SentenceRow]] = defaultdict(list)
        for row in session.scalars(by_text):
            self._rows_by_text[remove_whitespace(row.text)].append(row)

    @property
    def sentence_ids(self) -> list[int]:
        """The ids of all rows that `find_row` can return."""
        unique_rows = (rows[0] for rows in self._rows_by_text.values() if len(rows) == 1)
        return [row.id for row in (*self._rows_by_id.values(), *unique_rows)]

    def find_row(self, sentence: Sentence) -> SentenceRow:
        """Return the stored version of `sentence`, or raise `UnmatchedSentenceError`."""
        if sent_id := sentence.get_comment("sent_id"):
            if row := self._rows_by_id.get(sent_id) or self._rows_by_id.get(repair_sent_id(sent_id)):
                return row
            raise UnmatchedSentenceError("no parsed sentence has its sent_id")
        rows = self._rows_by_text.get(remove_whitespace(sentence.text), [])
        if len(rows) == 1:
            return rows[0]
        examples = ", ".join(row.sent_id for row in rows[:_MAX_LISTED_IDS])
        matches = (
            f"{len(rows):,} sentences have its text, such as {examples}"
            if rows
            else "no parsed sentence has its text"
        )
        raise UnmatchedSentenceError(f"it has no sent_id, and {matches}. Restore its `# sent_id` comment")
