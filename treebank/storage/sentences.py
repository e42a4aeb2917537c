"""Queries on sentences that several operations share."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    and_,
    any_,
    delete,
    exists,
    func,
    insert,
    literal,
    select,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import InstrumentedAttribute, Session

from treebank.enums import TIERS, Reason, State
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.tables import core
from treebank.storage.tables.annotation import ClaimRow, DraftRow, NoteRow
from treebank.storage.tables.core import (
    CorpusRow,
    ReparseBatchRow,
    RevisionRow,
    SentenceRow,
    StateCountRow,
    UserRow,
)
from treebank.trees import sentence as trees
from treebank.trees.analysis import Analysis
from treebank.trees.cells import Cell, apply_changes, list_cells

IS_CURRENT_REVISION = and_(
    RevisionRow.sentence_id == SentenceRow.id, RevisionRow.number == SentenceRow.revision
)
CORPUS_ORDER = (SentenceRow.corpus_id, SentenceRow.passage, SentenceRow.start)
# No live claim, no draft of an enabled user and no open flag, so a reparse may replace the tree.
HAS_NO_ANNOTATOR_ACTIVITY = and_(
    ~exists().where(ClaimRow.sentence_id == SentenceRow.id, ClaimRow.expires_at > func.now()),
    ~exists().where(
        DraftRow.sentence_id == SentenceRow.id, DraftRow.user_id == UserRow.id, ~UserRow.is_disabled
    ),
    ~exists().where(NoteRow.sentence_id == SentenceRow.id, NoteRow.is_open),
)


class StateCounts(NamedTuple):
    """The numbers of sentences and of words in each state."""

    sentences: dict[State, int]
    words: dict[State, int]

    @property
    def accepted(self) -> int:
        """The number of sentences in all tiers."""
        return sum(self.sentences[tier] for tier in TIERS)


def count_states(session: Session, corpus_id: int | None = None) -> StateCounts:
    """Return the counts for the corpus with `corpus_id`, or for the project if it is None."""
    query = select(
        StateCountRow.state, func.sum(StateCountRow.sentences), func.sum(StateCountRow.words)
    ).group_by(StateCountRow.state)
    counts = StateCounts(dict.fromkeys(State, 0), dict.fromkeys(State, 0))
    for state, sentences, words in session.execute(
        query.filter_by(corpus_id=corpus_id) if corpus_id else query
    ):
        counts.sentences[state], counts.words[state] = int(sentences), int(words)
    return counts


def count_pending_reparses(session: Session) -> int:
    """Return the number of sentences in unfinished reparse batches."""
    query = select(func.sum(func.cardinality(ReparseBatchRow.sentence_ids))).where(
        ReparseBatchRow.seconds.is_(None)
    )
    return session.scalar(query) or 0


def compact_state_counts(session: Session) -> None:
    """Replace the rows of `tallies` with one sum for each corpus, state and day."""
    acquire_advisory_lock(session, "tallies")
    old = (
        delete(StateCountRow)
        .returning(
            StateCountRow.corpus_id,
            StateCountRow.state,
            StateCountRow.day,
            StateCountRow.sentences,
            StateCountRow.words,
        )
        .cte()
    )
    keys = (old.c.corpus_id, old.c.state, old.c.day)
    sums = select(*keys, func.sum(old.c.sentences), func.sum(old.c.words)).group_by(*keys)
    columns = ["corpus_id", "state", "day", "sentences", "words"]
    session.execute(insert(StateCountRow).from_select(columns, sums).add_cte(old))


def is_any_of(column: InstrumentedAttribute[int], ids: Sequence[int]) -> ColumnElement[bool]:
    """Return `column IN ids` with one array parameter, however many ids there are."""
    return column == any_(literal(list(ids), ARRAY(BigInteger)))


def get_corpus_position(sentence: SentenceRow) -> tuple[int, int, int]:
    """Return the sentence's sort key, which matches `CORPUS_ORDER`."""
    return sentence.corpus_id, sentence.passage, sentence.start


def get_current_revision(session: Session, sentence: SentenceRow) -> RevisionRow:
    """Return the current revision of a sentence that is not waiting."""
    return session.get_one(RevisionRow, (sentence.id, sentence.revision))


def lock_sentence(session: Session, sentence: SentenceRow) -> None:
    """Lock the sentence's row until the transaction ends, waiting if necessary, and refresh `sentence`."""
    session.refresh(sentence, with_for_update={"key_share": True})


def lock_current_revisions(session: Session, sentence_ids: Sequence[int]) -> dict[int, RevisionRow]:
    """Lock the sentences as `lock_sentence` does, and return their current revisions by sentence id."""
    selected = is_any_of(SentenceRow.id, sentence_ids)
    session.execute(
        select(SentenceRow.id).where(selected).order_by(SentenceRow.id).with_for_update(key_share=True)
    )
    revisions = session.scalars(select(RevisionRow).join(SentenceRow, IS_CURRENT_REVISION).where(selected))
    return {revision.sentence_id: revision for revision in revisions}


def list_revisions(session: Session, sentence_id: int, after: int = 0) -> Sequence[RevisionRow]:
    """Return the sentence's revisions with a number above `after`, oldest first."""
    query = select(RevisionRow).where(RevisionRow.sentence_id == sentence_id, RevisionRow.number > after)
    return session.scalars(query.order_by(RevisionRow.number)).all()


def decode_revision(revision: RevisionRow) -> trees.Sentence:
    """Return the revision's sentence. That of an unparsable revision has no arcs."""
    return conllu.decode(revision.conllu or "", trees=revision.reason != Reason.UNPARSABLE)


def get_manual_cells(revision: RevisionRow) -> set[Cell]:
    """Return the cells that a user set. In gold and fully reviewed trees, every cell counts as set."""
    if revision.checked_whole or revision.state == State.GOLD:
        return list_cells(decode_revision(revision))
    return {Cell(*cell) for cell in revision.manual_cells or ()}


def apply_replacements(
    session: Session, sentence_id: int, after: int, tree: trees.Sentence
) -> trees.Sentence:
    """Return `tree`, which derives from revision `after`, with the sentence's later bulk replacements.

    Only the net change between two edits by users is applied, so an undone replacement has no effect.
    """
    before, *later_revisions = list_revisions(session, sentence_id, after - 1)
    for is_automatic, group in groupby(later_revisions, attrgetter("is_automatic")):
        revisions = list(group)
        if is_automatic and any(revision.replacement_id for revision in revisions):
            tree = apply_changes(
                tree, decode_revision(before), decode_revision(revisions[-1]), overwrite=False
            )
        before = revisions[-1]
    return tree


def read_analyses(session: Session, sentence_id: int) -> dict[str, Analysis]:
    """Return the sentence's analyses by parser name. Only those of its latest parse are stored."""
    return read_batch_analyses(session, [sentence_id])[sentence_id]


def read_batch_analyses(session: Session, sentence_ids: Sequence[int]) -> dict[int, dict[str, Analysis]]:
    """Return the analyses by sentence id and then by parser name."""
    analyses: dict[int, dict[str, Analysis]] = {sentence_id: {} for sentence_id in sentence_ids}
    row_class = core.AnalysisRow
    query = (
        select(row_class.__table__).where(row_class.sentence_id.in_(sentence_ids)).order_by(row_class.parser)
    )
    for row in session.execute(query):
        columns = (row.tree_size, row.words, row.heads, row.deprels, row.probabilities)
        analyses[row.sentence_id][row.parser] = Analysis.from_columns(*columns)
    return analyses


def list_corpora(session: Session) -> Sequence[CorpusRow]:
    """Return all corpora in order of creation."""
    return session.scalars(select(CorpusRow).order_by(CorpusRow.id)).all()


def get_corpus_id(session: Session, name: str) -> int:
    """Return the id of the corpus called `name`, or raise `TreebankError`."""
    corpus_id = session.scalar(select(CorpusRow.id).filter_by(name=name)) if name.isprintable() else None
    if corpus_id is None:
        raise TreebankError(f"There is no corpus {name!r}. `treebank status` lists the corpora.")
    return corpus_id
