"""Count how the trees and the cells of a release were made, and the labels that they have."""

from collections import Counter, defaultdict
from enum import StrEnum

from sqlalchemy import and_, select
from sqlalchemy.orm import Session, aliased

from treebank.enums import MACHINE_STATES, Reason, State
from treebank.formats import conllu
from treebank.operations.corpora.exporter import ExportRecord
from treebank.storage.tables.core import RevisionRow, SentenceRow
from treebank.trees.cells import ARC, find_changed_cells
from treebank.trees.origin import is_machine_tree
from treebank.trees.provided import PROVIDED_COLUMNS, group_provided_cells
from treebank.trees.sentence import BLANK, Sentence

# `add_record` reads these, besides the columns of every export.
REVISION_COLUMNS = (RevisionRow.manual_cells,)
# Parts of the stored `revisions.detail`, from `Draft.describe_changes` and `revert_to_revision`.
_OPEN_QUESTIONS_DETAIL = "questions left open"
_CHANGED_WORDS_DETAIL = "changed the words"
_RESTORED_DETAIL = "restored revision"


class TreeOrigin(StrEnum):
    """How a tree was made."""

    IMPORTED = "imported"
    IMPORTED_UNREVIEWED = "imported_unreviewed"  # its comments say that it was not fully reviewed
    CORRECTED_IMPORT = "corrected_import"
    FULLY_REVIEWED = "fully_reviewed"
    ANSWERED = "answered"  # saved with no question left open
    UNANSWERED = "unanswered"
    EDITED = "edited"  # with no record of its questions: retokenized, restored, or corrected in a file
    AGREED = "agreed"
    AGREED_WITH_PROVIDED_ARCS = "agreed_with_provided_arcs"  # the parsers decided only the open arcs, if any


class CellOrigin(StrEnum):
    """The source of the value in one column of one word."""

    IMPORTED = "imported"
    PROVIDED = "provided"  # by the file that was loaded with `--keep-annotation`
    ANNOTATOR = "annotator"  # set or confirmed
    PREDICTED = "predicted"
    EMPTY = "empty"


class ProvenanceCounts:
    """The origins and the labels of the records that have been added."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._review_origins = _read_review_origins(session)
        self._cells: defaultdict[str, Counter[CellOrigin]] = defaultdict(Counter)
        self._bundles: Counter[str] = Counter()
        self.sentences: Counter[TreeOrigin] = Counter()
        self.words: Counter[TreeOrigin] = Counter()
        self.model_trees: Counter[int] = Counter()  # by the id of the model that proposed them
        self.upos: Counter[str] = Counter()
        self.deprels: Counter[str] = Counter()
        self.multiword_count = 0

    def add_record(self, record: ExportRecord) -> None:
        """Count one sentence, which was read with `REVISION_COLUMNS`."""
        words, origin = record.sentence.words, self._classify_tree(record)
        self.sentences[origin] += 1
        self.words[origin] += len(words)
        if record.row.model_id and not record.row.is_gold:
            self.model_trees[record.row.model_id] += 1
        self.upos.update([word.upos for word in words])
        self.deprels.update([word.deprel for word in words])
        self._bundles.update([word.feats for word in words])
        self.multiword_count += len(record.sentence.multiwords)
        self._add_cells(record, origin)

    def get_cell_counts(self) -> dict[str, Counter[CellOrigin]]:
        """Return the number of words of each origin, by column.

        A blank FEATS is a value, unless no word has a feature.
        """
        counts = {column: self._cells[column] for column in PROVIDED_COLUMNS}
        if self._bundles.keys() <= {BLANK}:
            counts["feats"] = Counter({CellOrigin.EMPTY: self.words.total()})
        return counts

    def get_feature_counts(self) -> dict[str, Counter[str]]:
        """Return the frequency of each value, by feature name in alphabetical order."""
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for bundle, count in self._bundles.items():
            for item in bundle.split("|") if bundle != BLANK else ():
                name, _, value = item.partition("=")
                counts[name][value] += count
        return dict(sorted(counts.items()))

    def _classify_tree(self, record: ExportRecord) -> TreeOrigin:
        sentence, row = record.sentence, record.row
        if row.state == State.AGREED:
            provided_columns = group_provided_cells(record.provided) if record.provided else {}
            has_arcs = any(provided_columns.get(column) for column in ("head", "deprel"))
            return TreeOrigin.AGREED_WITH_PROVIDED_ARCS if has_arcs else TreeOrigin.AGREED
        if row.state == State.GOLD:
            is_unreviewed = is_machine_tree(sentence) or sentence.get_comment("checked") == "questions"
            return TreeOrigin.IMPORTED_UNREVIEWED if is_unreviewed else TreeOrigin.IMPORTED
        if row.is_gold:
            return TreeOrigin.CORRECTED_IMPORT
        if row.checked_whole:
            return TreeOrigin.FULLY_REVIEWED
        return self._review_origins.get(row.id, TreeOrigin.EDITED)

    def _add_cells(self, record: ExportRecord, tree_origin: TreeOrigin) -> None:
        sentence, row = record.sentence, record.row
        default_origin = (
            CellOrigin.IMPORTED
            if row.is_gold
            else CellOrigin.ANNOTATOR
            if row.checked_whole
            else CellOrigin.PREDICTED
        )
        manual_cells = row.manual_cells or ()
        if tree_origin == TreeOrigin.CORRECTED_IMPORT:
            manual_cells = find_changed_cells(self._read_imported_tree(row.id), sentence)
        origins: dict[str, dict[int, CellOrigin]] = {column: {} for column in PROVIDED_COLUMNS}  # by word id
        for word_id, name in manual_cells:
            for column in origins.keys() & (("head", "deprel") if name == ARC else (name,)):
                origins[column][word_id] = CellOrigin.ANNOTATOR
        for column, word_ids in group_provided_cells(record.provided).items() if record.provided else ():
            origins[column].update(dict.fromkeys(word_ids, CellOrigin.PROVIDED))
        for word_id, word in enumerate(sentence.words, 1):
            if word.lemma == BLANK != word.form:
                origins["lemma"][word_id] = CellOrigin.EMPTY
            if word.upos == BLANK:
                origins["upos"][word_id] = CellOrigin.EMPTY
            if word.xpos == BLANK:
                origins["xpos"][word_id] = CellOrigin.EMPTY
        for column, word_origins in origins.items():
            self._cells[column][default_origin] += len(sentence.words) - len(word_origins)
            if word_origins:
                self._cells[column].update(word_origins.values())

    def _read_imported_tree(self, sentence_id: int) -> Sentence:
        query = select(RevisionRow.conllu).filter_by(sentence_id=sentence_id, number=1)
        return conllu.decode_stored(self._session.scalar(query) or "")


def _read_review_origins(session: Session) -> dict[int, TreeOrigin]:
    """Return, by sentence id, whether the last save of a parsers' tree left a question open.

    Later revisions, such as a bulk replacement or a second save, ask no questions, and so answer none.
    """
    previous = aliased(RevisionRow)
    has_open_questions = RevisionRow.detail.contains(_OPEN_QUESTIONS_DETAIL)
    query = (
        select(SentenceRow.id, has_open_questions, RevisionRow.detail.startswith(_CHANGED_WORDS_DETAIL))
        .join(RevisionRow, RevisionRow.sentence_id == SentenceRow.id)
        .join(
            previous, and_(previous.sentence_id == SentenceRow.id, previous.number == RevisionRow.number - 1)
        )
        .where(SentenceRow.state == State.HUMAN, ~SentenceRow.checked_whole)
        .where(RevisionRow.reason.in_((Reason.RESOLVED, Reason.RESOLVED_WITH_ERRORS)))
        .where(previous.state.in_(MACHINE_STATES) | has_open_questions)
        .where(~RevisionRow.detail.startswith(_RESTORED_DETAIL))
        .order_by(RevisionRow.number)
    )
    return {
        sentence_id: TreeOrigin.UNANSWERED
        if is_unanswered
        else TreeOrigin.EDITED
        if is_retokenized
        else TreeOrigin.ANSWERED
        for sentence_id, is_unanswered, is_retokenized in session.execute(query)
    }
