"""Store tag candidates, annotators' decisions on cells, and lexicon rules."""

import json
import zlib
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import BigInteger, Text, any_, delete, func, literal, select, true
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from treebank.annotation.lexicon_rules import LexiconRule, LexiconRules
from treebank.annotation.preferences import RECENCY_WEIGHTS
from treebank.storage.database import copy_rows
from treebank.storage.segmentations import hash_forms
from treebank.storage.sentences import is_any_of
from treebank.storage.tables.review import CellDecisionRow, LexiconRuleRow, TagCandidatesRow
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence
from treebank.trees.tag_candidates import TagCandidates, decode_candidates, encode_candidates


def store_tag_candidates(session: Session, parses: Mapping[int, Parse | None]) -> None:
    """Replace the candidates of each sentence id by those of its parse."""
    session.execute(delete(TagCandidatesRow).where(is_any_of(TagCandidatesRow.sentence_id, list(parses))))
    rows = [
        {
            "sentence_id": sentence_id,
            "words_key": hash_forms(parse.sentence),
            "content": zlib.compress(json.dumps(encode_candidates(parse.tag_candidates)).encode()),
        }
        for sentence_id, parse in parses.items()
        if parse and parse.tag_candidates
    ]
    copy_rows(session, TagCandidatesRow, rows)


def read_tag_candidates(session: Session, trees: Mapping[int, Sentence]) -> dict[int, list[TagCandidates]]:
    """Return the candidates of those of `trees`, keyed by sentence id, whose words have any."""
    query = select(TagCandidatesRow.__table__).where(is_any_of(TagCandidatesRow.sentence_id, list(trees)))
    return {
        row.sentence_id: decode_candidates(json.loads(zlib.decompress(row.content)))
        for row in session.execute(query)
        if row.words_key == hash_forms(trees[row.sentence_id])
    }


def replace_cell_decisions(session: Session, sentence_id: int, decisions: Mapping[int, str]) -> None:
    """Replace the decisions that were made in one sentence."""
    session.execute(delete(CellDecisionRow).filter_by(sentence_id=sentence_id))
    rows = [{"sentence_id": sentence_id, "key": key, "value": value} for key, value in decisions.items()]
    copy_rows(session, CellDecisionRow, rows)


def find_cell_decisions(
    session: Session, sentence_id: int, keys: Collection[int]
) -> dict[int, Sequence[str]]:
    """Return the latest values of `keys`, newest first, that were decided outside sentence `sentence_id`."""
    requested = func.unnest(literal(list(set(keys)), ARRAY(BigInteger))).table_valued("key").render_derived()
    latest = (
        select(CellDecisionRow.value, CellDecisionRow.id)
        .where(CellDecisionRow.key == requested.c.key, CellDecisionRow.sentence_id != sentence_id)
        .order_by(CellDecisionRow.id.desc())
        .limit(len(RECENCY_WEIGHTS))
        .lateral()
    )
    query = select(requested.c.key, latest.c.value).select_from(requested).join(latest, true())
    decisions: dict[int, Sequence[str]] = {}
    for key, value in session.execute(query.order_by(latest.c.id.desc())) if keys else ():
        decisions[key] = [*decisions.get(key, ()), value]
    return decisions


def read_lexicon_rules(session: Session, forms: Collection[str] | None = None) -> LexiconRules:
    """Return the rules of `forms`, or all rules."""
    row = LexiconRuleRow
    query = select(row.form, row.conditions, row.new_values, row.replacement_id).order_by(row.id)
    if forms is not None:
        query = query.where(row.form == any_(literal(list(forms), ARRAY(Text))))
    return LexiconRules(LexiconRule(*rule) for rule in session.execute(query))
