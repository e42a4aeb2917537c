"""Decide which sentences a gold file adds, and reject a file that would turn the project's trees into
gold.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import ARRAY, BigInteger, any_, exists, literal, select
from sqlalchemy.orm import Session

from treebank.enums import GoldUsage, format_count
from treebank.errors import TreebankError
from treebank.formats import conllu, conllx
from treebank.operations.corpora.duplicates.text import ComparedPassage, TextComparison
from treebank.operations.corpora.duplicates.trees import TreeComparison
from treebank.operations.corpora.ingest import FileSummary, LocatedPassage, batch_passages
from treebank.storage.tables.core import CorpusRow, RevisionRow
from treebank.trees import sentence as trees
from treebank.trees.diff import diff_sentences

_MAX_LISTED_CHANGES = 5
_TRAILING_SPACES = re.compile(r"(?<=[^ \t]) +$", re.MULTILINE)


class AnnotationChange(NamedTuple):
    """A stored sentence that the file annotates differently."""

    line: int
    sent_id: str
    description: str


class GoldComparison:
    """Compares one gold file with the project. The caller holds the lock from `acquire_ingest_lock`."""

    def __init__(
        self,
        session: Session,
        file_summary: FileSummary,
        read_passages: Callable[[], Iterable[LocatedPassage]],
        file_corpus_id: int | None,
        use: GoldUsage,
        has_official_split: bool,
    ) -> None:
        self._session, self._file_summary = session, file_summary
        self._text = TextComparison(session, file_summary, read_passages(), file_corpus_id)
        self._trees = TreeComparison(session, file_corpus_id, has_official_split)
        # Training-only gold is never exported, so its text may also be in a loaded corpus.
        if use == GoldUsage.TREEBANK:
            self._text.match_stored_text(session.scalars(select(CorpusRow.id).where(CorpusRow.is_gold)).all())
        has_other_corpus = session.scalar(
            select(exists().where(CorpusRow.id.is_distinct_from(file_corpus_id)))
        )
        for batch in batch_passages(read_passages() if has_other_corpus else ()):
            entries = [entry for entry in self._text.compare_passages(batch) if not entry.file_document_id]
            corpus_ids = [None if entry.new_ranges else entry.matches[0].corpus_id for entry in entries]
            self._trees.add_passages([entry.located for entry in entries], corpus_ids)
        self._trees.pair_sentences(self._text.contained_corpus_ids)
        self.duplicate_counts = Counter(stored.corpus_id for stored in self._trees.pairs.values())
        self.change_count = self.machine_tree_count = 0
        self._changes: list[AnnotationChange] = []
        self._require_no_loaded_sentences()

    @property
    def contained_corpus_ids(self) -> set[int]:
        """The corpora of whose sentences the file contains at least half."""
        return self._trees.contained_corpus_ids

    def find_stored_documents(self, passages: Iterable[LocatedPassage]) -> dict[int, int]:
        """Return, by first passage, the ids of stored documents that the file's marked documents continue."""
        return {
            located.first_number: stored.document_id
            for located in passages
            if self._file_summary.marks_documents and (stored := self._trees.pairs.get(located.number))
        }

    def select_new_sentences(self, passages: Sequence[LocatedPassage]) -> list[ComparedPassage]:
        """Return those of `passages` to store, and count the machine trees and changes among the others."""
        pairs = self._trees.pairs
        histories = self._read_histories(
            [pairs[entry.number].id for entry in passages if entry.number in pairs]
        )
        selected = []
        for entry in self._text.compare_passages(passages):
            located, file_sentence = entry.located, entry.located.passage.pretokenized
            assert file_sentence
            if entry.file_document_id:
                continue
            if file_sentence.is_machine_tree:
                self.machine_tree_count += 1
            elif stored := pairs.get(located.number):
                if file_sentence.conllu not in histories[stored.id]:
                    self._check_annotation(
                        located.passage.line, file_sentence.conllu, stored.sent_id, histories[stored.id]
                    )
            else:
                entry.new_ranges = [(0, len(located.passage.text))]
                selected.append(entry)
        return selected

    def describe_changes(self) -> Iterator[str]:
        """Yield remarks on the stored sentences that the file annotates differently."""
        if self.change_count:
            yield (
                f"it changes the annotation of {format_count(self.change_count, 'stored sentence')}, "
                "which an "
                "import does not apply. `treebank update` applies corrections by the stored sent_id"
            )
        for change in self._changes:
            yield f"line {change.line} differs from {change.sent_id} in {change.description}"

    def describe_coincidences(self) -> Iterator[str]:
        """Yield a remark on sentences that share their text with another corpus but are not duplicates."""
        if count := self._trees.coincidence_count:
            yield (
                f"the text of {format_count(count, 'sentence')} is also in another corpus. "
                "The file is no copy of "
                "that corpus, so both are kept"
            )

    def _require_no_loaded_sentences(self) -> None:
        counts = self.duplicate_counts + self._trees.loaded_text_counts
        for corpus_id, count in counts.most_common():
            if not (corpus := self._session.get_one(CorpusRow, corpus_id)).is_gold:
                raise TreebankError(
                    f"{self._file_summary.source.name} has {format_count(count, 'sentence')} of the "
                    "loaded corpus "
                    f"{corpus.name!r}. Nothing was imported. If it is an export of this project, its trees "
                    "are not gold: `treebank update` applies corrections to them. If it was annotated "
                    f"independently, run `treebank withdraw {corpus.name}`, import it, and load the text "
                    "again, which adds the rest."
                )

    def _read_histories(self, sentence_ids: list[int]) -> dict[int, list[str]]:
        """Return the CoNLL-U of each revision, oldest first, by sentence id."""
        query = select(RevisionRow.sentence_id, RevisionRow.conllu).where(
            RevisionRow.sentence_id == any_(literal(sentence_ids, ARRAY(BigInteger)))
        )
        histories = defaultdict(list)
        for sentence_id, tree in self._session.execute(query.order_by(RevisionRow.number)):
            if tree:
                histories[sentence_id].append(tree)
        return histories

    def _check_annotation(self, line: int, file_conllu: str, sent_id: str, history: list[str]) -> None:
        """Count a change unless `file_conllu` has the annotation of a revision in `history`."""
        tree, *revisions = (
            conllu.decode_stored(_TRAILING_SPACES.sub("", text)) for text in (file_conllu, *history)
        )
        is_corrected_here = len(revisions) > 1 and tree.get_comment("sent_id") == sent_id
        if is_corrected_here and tree.get_comment("tier") not in (None, revisions[0].get_comment("tier")):
            raise TreebankError(
                f"{self._file_summary.source.name} is an export of this project: line {line} is the "
                f"stored sentence {sent_id!r}. Nothing was imported. `treebank update` applies corrections."
            )
        changes = [self._describe_difference(revision, tree) for revision in revisions]
        if all(changes):
            self.change_count += 1
            if len(self._changes) < _MAX_LISTED_CHANGES:
                self._changes.append(AnnotationChange(line, sent_id, changes[-1]))

    def _describe_difference(self, stored: trees.Sentence, file_tree: trees.Sentence) -> str:
        """Return the first difference, or "". Ignore missing comments and what CoNLL-X cannot represent."""
        if self._file_summary.source.suffix in conllx.SUFFIXES:
            stored, file_tree = (conllu.decode_stored(conllx.encode(tree)) for tree in (stored, file_tree))
        elif conllx.encode(stored) == conllu.encode(file_tree):
            return ""
        stored = replace(
            stored, comments=[line for line in file_tree.user_comments if line in stored.comments]
        )
        return next(map(str, diff_sentences(stored, file_tree)), "")
