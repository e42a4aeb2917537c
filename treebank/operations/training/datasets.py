"""Load the training, dev and test data. No training sentence has the text of a dev or test sentence."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple

from more_itertools import chunked
from sqlalchemy import ColumnElement, Select, exists, func, select
from sqlalchemy.orm import Session, aliased

from treebank.enums import MIN_SEED_WORDS, DataSplit, Reason, State
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.models.pretraining.mixture import is_held_out_copy
from treebank.models.tagging.supervision import (
    mask_unannotated_columns,
    mask_unverified_tags,
)
from treebank.models.training.orchestrator import RawText
from treebank.operations.corpora.duplicates.held_out import compute_waiting_held_out_keys
from treebank.operations.corpora.holdout import select_reviewed_documents
from treebank.operations.corpora.ingest import UNMARKED_DOCUMENT_SENTENCES
from treebank.operations.extensions.project_types import get_project_type
from treebank.storage.sentences import CORPUS_ORDER, IS_CURRENT_REVISION, read_batch_analyses
from treebank.storage.tables import core
from treebank.storage.tables.core import CorpusRow, DocumentRow, RevisionRow, SentenceRow
from treebank.trees import sentence as trees
from treebank.trees.analysis import Analysis, SoftTree
from treebank.trees.cells import ARC, Cell, get_cell_value
from treebank.trees.origin import is_machine_tree
from treebank.trees.sentence import compute_sentence_key, count_words

MAX_TRAINING_WORDS = 200  # per sentence; a longer one alone would determine peak memory
_SUFFICIENT_HELD_OUT_SENTENCES = 100  # of the seed; with fewer, reviewed sentences join dev too
_MAX_RAW_CHARACTERS = 5_000_000
_SOFT_WORDS_PER_HUMAN_WORD = 40
_MAX_SOFT_WORDS = 1_000_000
_MACHINE_REASONS = (
    Reason.AGREEMENT,
    Reason.REPLACED,
    Reason.PREFERRED,
    Reason.LOW_CONFIDENCE,
    Reason.DISPUTED_BOUNDARY,
    Reason.INVALID,
    Reason.DISAGREEMENT,
)

_IS_RELATED = SentenceRow.corpus_id.in_(select(CorpusRow.id).where(CorpusRow.is_related))
_IS_IMPORTED = SentenceRow.corpus_id.in_(select(CorpusRow.id).where(CorpusRow.is_gold))


class DevSource(Enum):
    """The origin of the dev set. Each value follows the dev sentence count in a log message."""

    SPLIT = "of dev"
    HELD_OUT = "held out of train, since there is no dev split"
    PRETRAINING = (
        "of the pretraining treebanks. They cannot show a minimum precision, so the model will accept nothing"
    )
    THINNED = (
        "without their rival readings. They cannot show a minimum precision, so the model will accept nothing"
    )


@dataclass
class Datasets:
    """The human-annotated trees for one training run."""

    project_trees: list[trees.Sentence]  # human-annotated, in the project's language
    related: list[trees.Sentence]
    related_licences: list[str]  # those that the related corpora state
    train: list[trees.Sentence]  # `project_trees`, without the tags that must not be learned
    dev: list[trees.Sentence]
    dev_source: DevSource
    tier_counts: dict[str, int]  # the sentences in `project_trees`, by tier
    excluded_keys: set[int]  # the text keys of dev and test
    holds_out_by_key: bool  # a sentence below `HELD_OUT_KEY_LIMIT` joins dev once it is reviewed


class _TrainingTree(NamedTuple):
    stored: trees.Sentence
    masked: trees.Sentence  # without the tags that a model predicted and no user reviewed


def load_gold_split(session: Session, split: DataSplit, is_fixed: bool | None = None) -> list[trees.Sentence]:
    """Return the imported trees of `split`, with any corrections made in this project.

    `is_fixed` selects only the corpora with a fixed split, or only those with sampled splits.
    """
    query = _select_human_trees(IS_CURRENT_REVISION, split).where(_IS_IMPORTED)
    if is_fixed is not None:
        query = query.where(
            SentenceRow.corpus_id.in_(select(CorpusRow.id).filter_by(has_fixed_split=is_fixed))
        )
    return _read_trees(session, query)


def load_reviewed_split(session: Session, split: DataSplit) -> list[trees.Sentence]:
    """Return the trees of the loaded documents in `split` that are fully reviewed."""
    return _read_trees(
        session,
        _select_human_trees(IS_CURRENT_REVISION, split).where(
            DocumentRow.id.in_(select_reviewed_documents(split))
        ),
    )


def filter_scorable(sentences: list[trees.Sentence]) -> list[trees.Sentence]:
    """Return the trees that can serve as gold in an evaluation.

    A re-imported export may contain machine trees and partly reviewed ones, which cannot.
    """
    return [
        sentence
        for sentence in sentences
        if not is_machine_tree(sentence)
        and not _is_partly_reviewed_export(sentence)
        and len(sentence.words) <= trees.MAX_WORDS
    ]


def load_datasets(session: Session, as_of: datetime, holds_out_dev: bool = True) -> Datasets:
    """Load the human-annotated training trees at `as_of`, and the dev set. Either may be empty.

    If `holds_out_dev`, part of the train split stands in for a missing dev split.
    """
    train_query = _select_human_trees(_build_as_of_condition(as_of), DataSplit.TRAIN)
    gold, related, human = (
        _read_training_trees(session, train_query.where(condition))
        for condition in (_IS_IMPORTED & ~_IS_RELATED, _IS_RELATED, ~_IS_IMPORTED)
    )
    fully_reviewed = _read_trees(session, train_query.where(~_IS_IMPORTED, RevisionRow.checked_whole))
    # Earlier versions imported machine trees as gold.
    gold, related = ([tree for tree in part if not is_machine_tree(tree.stored)] for part in (gold, related))
    dev, dev_source = filter_scorable(load_gold_split(session, DataSplit.DEV)), DevSource.SPLIT
    reviewed_dev = filter_scorable(load_reviewed_split(session, DataSplit.DEV))
    holds_out_by_key = False
    if holds_out_dev and not dev:
        held_out = _hold_out_dev(gold)
        if holds_out_by_key := len(held_out) < _SUFFICIENT_HELD_OUT_SENTENCES:
            ordered = sorted(fully_reviewed, key=compute_sentence_key)
            # A fixed limit keeps a sentence that has been trained on from joining dev later.
            held_out += [tree for tree in ordered if compute_sentence_key(tree) < trees.HELD_OUT_KEY_LIMIT]
            held_out = held_out or ordered[: len(ordered) > 1]
        if len(held_out) > len(reviewed_dev):
            dev, dev_source = held_out, DevSource.HELD_OUT
    measurable = get_project_type(session).select_measurable(dev)
    if dev and not measurable and not reviewed_dev:
        dev_source = DevSource.THINNED
    else:
        dev = measurable
    held_out_keys_query = (
        select(SentenceRow.text_key).join(DocumentRow).where(DocumentRow.split != DataSplit.TRAIN)
    )
    excluded_keys = {
        *session.scalars(held_out_keys_query),
        *compute_waiting_held_out_keys(session),
        *map(compute_sentence_key, dev),
    }
    gold, human = (
        [
            tree
            for tree in part
            if len(tree.stored.words) <= MAX_TRAINING_WORDS
            and compute_sentence_key(tree.stored) not in excluded_keys
        ]
        for part in (gold, human)
    )
    # Any change to the related trees invalidates the base model, so a chance match must not remove one.
    related = [
        tree
        for tree in related
        if len(tree.stored.words) <= MAX_TRAINING_WORDS and not is_held_out_copy(tree.stored, excluded_keys)
    ]
    tier_counts: dict[str, int] = {State.GOLD: len(gold), State.HUMAN: len(human)}
    related_metadata = session.scalars(select(CorpusRow.meta).where(CorpusRow.is_related))
    return Datasets(
        [tree.stored for tree in gold + human],
        [tree.stored for tree in related],
        sorted({meta["licence"] for meta in related_metadata if meta.get("licence")}),
        mask_unannotated_columns([tree.masked for tree in gold + human]),
        dev + reviewed_dev,
        dev_source,
        tier_counts,
        excluded_keys,
        holds_out_by_key,
    )


def require_sufficient_data(datasets: Datasets) -> None:
    """Raise a `TreebankError` unless `datasets` has enough words to train on and a dev set."""
    held_out = datasets.dev if datasets.dev_source != DevSource.SPLIT else []
    if (word_count := count_words([*datasets.project_trees, *held_out])) < MIN_SEED_WORDS:
        raise TreebankError(
            f"Training needs at least {MIN_SEED_WORDS} words of annotated trees in the train split, "
            f"and there are {word_count}. Run `treebank import SEED.conllu` first; with `--split train` "
            "a whole file goes into train. Without a seed, load text and annotate it in the queue, "
            "or run `treebank train --pretrain auto`. "
            "Copies of dev and test sentences do not count."
        )
    if not datasets.dev or not datasets.train:
        raise TreebankError(
            "There are too few different sentences, imported or fully reviewed, for both a train and a dev "
            "set. `treebank splits --check 2000` queues some for a full review."
        )


def load_soft_trees(
    session: Session, as_of: datetime, datasets: Datasets
) -> tuple[dict[int, SoftTree], Counter[str]]:
    """Return pseudo-labels for a sample of the parsed text by text key, and the sample's counts by state."""
    remaining_words = min(_SOFT_WORDS_PER_HUMAN_WORD * count_words(datasets.train), _MAX_SOFT_WORDS)
    seen_keys = datasets.excluded_keys | set(map(compute_sentence_key, datasets.project_trees))
    sample: dict[int, SoftTree] = {}
    state_counts: Counter[str] = Counter({State.AGREED: 0, State.QUEUED: 0})
    if not datasets.train:
        return sample, state_counts
    for state, sentence, analyses in _iter_machine_trees(session, as_of, frozenset(seen_keys)):
        key = compute_sentence_key(sentence)
        is_future_dev = datasets.holds_out_by_key and key < trees.HELD_OUT_KEY_LIMIT
        if len(sentence.words) <= MAX_TRAINING_WORDS and key not in seen_keys and not is_future_dev:
            seen_keys.add(key)
            sample[key] = SoftTree.from_analyses(sentence.forms, analyses)
            state_counts[state] += 1
            if (remaining_words := remaining_words - len(sentence.words)) <= 0:
                break
    return sample, state_counts


def load_raw_text(
    session: Session, excluded_keys: set[int], max_characters: int = _MAX_RAW_CHARACTERS
) -> RawText:
    """Return a deduplicated sample of the loaded text, parsed or not, without `excluded_keys`."""
    query = (
        select(SentenceRow.text, SentenceRow.text_key)
        .join(DocumentRow)
        .where(SentenceRow.state.not_in((State.GOLD, State.SET_ASIDE)), DocumentRow.split == DataSplit.TRAIN)
        .order_by(SentenceRow.text_key, SentenceRow.id)
    )
    passages: dict[int, str] = {}
    remaining_characters = max_characters
    with session.execute(query.execution_options(yield_per=1000)) as rows:
        for text, key in rows:
            if key not in passages and key not in excluded_keys:
                passages[key] = text
                remaining_characters -= len(text)
            if remaining_characters <= 0:
                break
    return RawText(list(passages.values()), sorted(excluded_keys))


def _iter_machine_trees(
    session: Session, as_of: datetime, excluded_keys: frozenset[int]
) -> Iterator[tuple[State, trees.Sentence, list[Analysis]]]:
    """Yield one machine tree for each text: the latest model's first, then in pseudorandom text key order."""
    last_model_id = select(func.max(core.AnalysisRow.model_id)).where(
        core.AnalysisRow.sentence_id == SentenceRow.id
    )
    query = (
        select(SentenceRow.text_key, SentenceRow.id)
        .join(RevisionRow, _build_as_of_condition(as_of))
        .join(DocumentRow)
        .where(DocumentRow.split == DataSplit.TRAIN, RevisionRow.reason.in_(_MACHINE_REASONS))
        .where(RevisionRow.state.in_((State.AGREED, State.QUEUED)))
        .order_by(last_model_id.scalar_subquery().desc(), SentenceRow.text_key, SentenceRow.id)
    )
    columns = select(SentenceRow.id, RevisionRow.state, RevisionRow.manual_cells, RevisionRow.conllu)
    columns = columns.join(RevisionRow, _build_as_of_condition(as_of))
    first_id_by_key: dict[int, int] = {}
    for key, sentence_id in session.execute(query.execution_options(yield_per=10_000)):
        if key not in excluded_keys:
            first_id_by_key.setdefault(key, sentence_id)
    for sentence_ids in chunked(first_id_by_key.values(), 1000):
        rows = {row.id: row for row in session.execute(columns.where(SentenceRow.id.in_(sentence_ids)))}
        for sentence_id, analyses in read_batch_analyses(session, sentence_ids).items():
            row = rows[sentence_id]
            sentence = conllu.decode(row.conllu)
            # An annotator may have overridden an arc, or changed the words since the analyses were stored.
            matching_analyses = [
                analysis for analysis in analyses.values() if len(analysis.heads) == len(sentence.words)
            ]
            uses_analyses = matching_analyses and all(
                (analysis.heads[word_id - 1], analysis.deprels[word_id - 1])
                == get_cell_value(sentence, Cell(word_id, ARC))
                for word_id, column in row.manual_cells or ()
                if column == ARC
                for analysis in matching_analyses
            )
            yield (
                row.state,
                sentence,
                matching_analyses if uses_analyses else [Analysis.from_sentence(sentence)],
            )


def _build_as_of_condition(as_of: datetime) -> ColumnElement[bool]:
    """Return the join condition for the revision at `as_of`, so that a resumed run reads the same data."""
    later = aliased(RevisionRow)
    superseded = exists().where(
        later.sentence_id == RevisionRow.sentence_id,
        later.number > RevisionRow.number,
        later.created_at <= as_of,
    )
    return (RevisionRow.sentence_id == SentenceRow.id) & (RevisionRow.created_at <= as_of) & ~superseded


def _select_human_trees(revision: ColumnElement[bool], split: DataSplit) -> Select[Any, Any]:
    query = (
        select(SentenceRow.id, RevisionRow.conllu)
        .select_from(RevisionRow)
        .join(SentenceRow, revision)
        .join(DocumentRow)
    )
    return query.where(RevisionRow.state.in_((State.GOLD, State.HUMAN)), DocumentRow.split == split)


def _read_trees(session: Session, query: Select[Any, Any]) -> list[trees.Sentence]:
    return _decode_trees(session, session.execute(query.order_by(*CORPUS_ORDER)))


def _read_training_trees(session: Session, query: Select[Any, Any]) -> list[_TrainingTree]:
    """Read the trees of `query`. Unless one is gold or fully reviewed, only its manual cells teach tags."""
    query = query.add_columns(RevisionRow.state, RevisionRow.checked_whole, RevisionRow.manual_cells)
    rows = session.execute(query.order_by(*CORPUS_ORDER)).all()
    training_trees = []
    for row, tree in zip(rows, _decode_trees(session, rows), strict=True):
        is_verified = (row.state == State.GOLD or row.checked_whole) and not _is_partly_reviewed_export(tree)
        manual_cells = {Cell(*cell) for cell in row.manual_cells or ()}
        training_trees.append(
            _TrainingTree(tree, tree if is_verified else mask_unverified_tags(tree, manual_cells))
        )
    return training_trees


def _decode_trees(session: Session, rows: Iterable[Any]) -> list[trees.Sentence]:
    """Decode `rows` in NFC, the form of all parsed text. Imported trees are stored unnormalized."""
    sentences = {row.id: conllu.decode(unicodedata.normalize("NFC", row.conllu)) for row in rows}
    get_project_type(session).prepare_sentences(session, sentences)
    return list(sentences.values())


def _is_partly_reviewed_export(sentence: trees.Sentence) -> bool:
    return sentence.get_comment("checked") == "questions"


def _hold_out_dev(gold: list[_TrainingTree]) -> list[trees.Sentence]:
    """Return every tenth block of consecutive sentences."""
    block_size = min(UNMARKED_DOCUMENT_SENTENCES, len(gold) // 20 + 1)
    return filter_scorable([tree.stored for index, tree in enumerate(gold) if index // block_size % 10 == 1])
