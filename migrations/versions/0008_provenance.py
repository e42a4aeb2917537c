"""Record who decided each tree and which cells a user set. Store draft steps as rows."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0008"
down_revision = "0007"

BATCH_SIZE_SENTENCES = 1000
FIELD_SLICES = {
    "lemma": slice(2, 3),
    "upos": slice(3, 4),
    "xpos": slice(4, 5),
    "feats": slice(5, 6),
    "arc": slice(6, 8),
    "misc": slice(9, 10),
}
SELECT_REVISIONS = """
SELECT *, reason::text = 'resolved_with_faults' OR EXISTS (
    SELECT FROM notes WHERE notes.sentence_id = revisions.sentence_id
    AND notes.created_at = revisions.created_at AND is_flag AND text LIKE 'Saved with faults:%'
) AS was_flagged
FROM revisions WHERE sentence_id = ANY(:ids) ORDER BY sentence_id, number
"""
UPDATE_REVISION = """
UPDATE revisions SET annotator_id = :annotator_id, manual_cells = CAST(:manual_cells AS jsonb),
    has_validation_errors = :has_validation_errors
WHERE sentence_id = :sentence_id AND number = :number
"""
BACKFILL_AUDITS_AND_OPINIONS = """
UPDATE audits SET revision = (
    SELECT coalesce(max(number), 1) FROM revisions WHERE sentence_id = audits.sentence_id AND state = 'agreed'
);
UPDATE second_opinions AS opinion SET is_rejected = conllu IS NULL, flag_id = (
    SELECT max(id) FROM notes WHERE sentence_id = opinion.sentence_id AND user_id = second_id
    AND is_flag AND position(' differ: ' IN text) > 0
) WHERE second_id IS NOT NULL;
UPDATE second_opinions AS opinion SET is_closed = true WHERE second_id IS NOT NULL AND (
    NOT is_same AND NOT EXISTS (SELECT FROM notes WHERE id = flag_id AND is_open)
    OR NOT EXISTS (
        SELECT FROM sentences JOIN revisions ON sentence_id = id AND number = revision
        WHERE id = opinion.sentence_id AND annotator_id = first_id
    )
);
SET CONSTRAINTS ALL IMMEDIATE;
"""
INSERT_STEP = """
INSERT INTO draft_steps (sentence_id, user_id, number, step, id_hash, active_number)
VALUES (:sentence_id, :user_id, :number, CAST(:step AS jsonb), md5(CAST(:step_id AS text)), :active_number)
"""


def upgrade() -> None:
    add_columns()
    backfill_revisions()
    op.execute(BACKFILL_AUDITS_AND_OPINIONS)
    op.alter_column("audits", "revision", nullable=False)
    for name in ("human_names_the_person", "agreed_names_the_model"):
        op.drop_constraint(op.f(f"revisions_{name}"), "revisions")
    for name, condition in {
        "human_names_the_person": "state <> 'human' OR annotator_id IS NOT NULL",
        "agreed_names_the_model": "state <> 'agreed' OR model_id IS NOT NULL",
        "annotator_decided": "annotator_id IS NULL OR state IN ('human', 'set_aside')",
    }.items():
        op.create_check_constraint(name, "revisions", condition)
    op.create_index("second_opinions_by_user", "second_opinions", ["second_id", "decided_at"])
    op.create_index(
        "second_opinions_by_flag", "second_opinions", ["flag_id"], postgresql_where="flag_id IS NOT NULL"
    )
    move_draft_steps()


def make_flag_column(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False)


def add_columns() -> None:
    op.add_column("revisions", sa.Column("annotator_id", sa.Integer(), sa.ForeignKey("users.id")))
    op.add_column("revisions", sa.Column("manual_cells", JSONB()))
    op.add_column("revisions", make_flag_column("has_validation_errors"))
    op.add_column("audits", sa.Column("revision", sa.Integer()))
    flag_key = sa.ForeignKey("notes.id", ondelete="SET NULL")
    op.add_column("second_opinions", make_flag_column("is_rejected"))
    op.add_column("second_opinions", sa.Column("rejection_reason", sa.Text()))
    op.add_column("second_opinions", sa.Column("decided_at", sa.DateTime(timezone=True)))
    op.add_column("second_opinions", sa.Column("flag_id", sa.BigInteger(), flag_key))
    op.add_column("second_opinions", make_flag_column("is_closed"))


def backfill_revisions() -> None:
    connection = op.get_bind()
    edited = sa.text("SELECT DISTINCT sentence_id FROM revisions WHERE user_id IS NOT NULL")
    sentence_ids = connection.scalars(edited).all()
    op.execute("ALTER TABLE revisions DISABLE TRIGGER append_only")
    for start in range(0, len(sentence_ids), BATCH_SIZE_SENTENCES):
        batch = sentence_ids[start : start + BATCH_SIZE_SENTENCES]
        rows = connection.execute(sa.text(SELECT_REVISIONS), {"ids": batch}).all()
        histories = (list(history) for _, history in groupby(rows, lambda row: row.sentence_id))
        updates = [values for history in histories for values in infer_provenance(history)]
        connection.execute(sa.text(UPDATE_REVISION), updates)
    op.execute("SET CONSTRAINTS ALL IMMEDIATE")
    op.execute("ALTER TABLE revisions ENABLE TRIGGER append_only")


def infer_provenance(history: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Yield the new columns of each revision in one sentence's `history`."""
    annotators: dict[int, int | None] = {}
    by_tree: dict[str | None, tuple[set[tuple[int, str]], bool]] = {}
    for previous, row in zip([None, *history], history, strict=False):
        annotator_id = None
        if row.state == "human" or row.reason == "rejected":
            restored = re.fullmatch(r"restored revision (\d+)", row.detail or "")
            source_number = row.number - 1 if row.replacement_id else restored and int(restored[1])
            annotator_id = annotators.get(source_number or 0) or row.user_id
        annotators[row.number] = annotator_id
        cells, has_errors = by_tree.get(row.conllu, (set(), False))
        if row.conllu not in by_tree and row.user_id and previous:
            old_cells, had_errors = by_tree[previous.conllu]
            cells = add_changed_cells(old_cells, previous.conllu, row.conllu)
            has_errors = had_errors and row.replacement_id is not None
        by_tree[row.conllu] = cells, has_errors or row.was_flagged
        yield {
            "sentence_id": row.sentence_id,
            "number": row.number,
            "annotator_id": annotator_id,
            "manual_cells": json.dumps(sorted(cells)) if cells else None,
            "has_validation_errors": row.was_flagged or (has_errors and row.state != "queued"),
        }


def add_changed_cells(
    cells: set[tuple[int, str]], before: str | None, after: str | None
) -> set[tuple[int, str]]:
    """Return `cells` and those that differ between two CoNLL-U texts, or none if the forms differ."""
    old_words, new_words = (
        [line.split("\t") for line in (text or "").split("\n") if re.match(r"\d+\t", line)]
        for text in (before, after)
    )
    if [fields[1] for fields in old_words] != [fields[1] for fields in new_words]:
        return set()
    return cells | {
        (word_id, column)
        for word_id, (old, new) in enumerate(zip(old_words, new_words, strict=True), 1)
        for column, fields in FIELD_SLICES.items()
        if old[fields] != new[fields]
    }


def move_draft_steps() -> None:
    op.create_table(
        "draft_steps",
        sa.Column("sentence_id", sa.BigInteger(), primary_key=True),
        sa.Column("user_id", sa.Integer(), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("step", JSONB(), nullable=False),
        sa.Column("id_hash", sa.Text()),
        sa.Column("active_number", sa.Integer(), nullable=False),
        sa.Column("snapshot", JSONB()),
        sa.Column("snapshot_revision", sa.Integer()),
        sa.ForeignKeyConstraint(
            ["sentence_id", "user_id"], ["drafts.sentence_id", "drafts.user_id"], ondelete="CASCADE"
        ),
    )
    op.create_index("draft_steps_by_id", "draft_steps", ["sentence_id", "user_id", "id_hash"])
    connection = op.get_bind()
    for draft in connection.execute(sa.text("SELECT sentence_id, user_id, steps FROM drafts")).all():
        active_numbers: list[int] = []
        for number, step in enumerate(draft.steps, 1):
            active_numbers = active_numbers[:-1] if step["do"] == "undo" else [*active_numbers, number]
            values = {
                "sentence_id": draft.sentence_id,
                "user_id": draft.user_id,
                "number": number,
                "step": json.dumps(step),
                "step_id": step.get("id"),
                "active_number": active_numbers[-1] if active_numbers else 0,
            }
            connection.execute(sa.text(INSERT_STEP), values)
    op.drop_column("drafts", "steps")
