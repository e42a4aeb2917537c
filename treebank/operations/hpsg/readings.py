"""Read and update the stored readings of sentences."""

from collections.abc import Mapping

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from treebank.hpsg.conversion import DependencyConverter
from treebank.hpsg.derivations import Node
from treebank.hpsg.discriminants import CandidateReadings
from treebank.hpsg.items import Item
from treebank.hpsg.ranker import RankedReadings, Ranker
from treebank.storage.sentences import is_any_of
from treebank.storage.tables import hpsg
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence


def attach_items(session: Session, sentences: Mapping[int, Sentence]) -> None:
    """Attach the stored item, if any, to each sentence. `sentences` is keyed by sentence id."""
    query = select(hpsg.ItemRow.sentence_id, hpsg.ItemRow.content).where(
        is_any_of(hpsg.ItemRow.sentence_id, list(sentences))
    )
    for sentence_id, content in session.execute(query):
        sentences[sentence_id].parser_input = content


def store_rankings(session: Session, parses: Mapping[int, Parse | None]) -> None:
    """Store the ranked readings of each parse that has them. `parses` is keyed by sentence id."""
    rows = [
        {"sentence_id": sentence_id, "ranked": parse.parser_output}
        for sentence_id, parse in parses.items()
        if parse and parse.parser_output
    ]
    if rows:
        session.execute(update(hpsg.ItemRow), rows)


def load_candidate_readings(item_row: hpsg.ItemRow, required_reading: Node | None) -> CandidateReadings:
    """Return the ranked readings of `item_row`, using an untrained ranker if none are stored.

    `required_reading` is included regardless of its rank, provided that the forest contains it.
    """
    assert item_row.content
    item = Item.loads(item_row.content)
    ranked = RankedReadings.loads(item_row.ranked) if item_row.ranked else Ranker().rank_readings(item)
    if (
        required_reading
        and required_reading not in ranked.readings
        and item.forest.trace_reading(required_reading)
    ):
        ranked = RankedReadings([*ranked.readings, required_reading], [*ranked.probabilities, 0])
    return CandidateReadings(DependencyConverter(item), ranked)
