"""Recognize stored sentences by their content."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.orm import Session

from treebank.storage.segments import index_stored_text

revision = "0009"
down_revision = "0008"

# CoNLL-X has no multiword tokens and writes `_` for a space, so the key ignores both.
WORDS_KEY = r"""
CREATE FUNCTION compute_words_key(conllu text) RETURNS bigint
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE COST 100000
RETURN (
    SELECT hashtextextended(
        normalize(replace(replace(string_agg(split_part(line, E'\t', 2), ''), ' ', ''), '_', '')), 0
    )
    FROM string_to_table(conllu, E'\n') AS line WHERE ltrim(line, '0123456789') LIKE E'\t%'
)
"""


def upgrade() -> None:
    op.add_column("corpora", sa.Column("withdrawal_count", sa.Integer(), nullable=False, server_default="0"))
    op.create_table(
        "passage_lines",
        sa.Column("corpus_id", sa.Integer(), sa.ForeignKey("corpora.id"), primary_key=True),
        sa.Column("passage", sa.Integer(), primary_key=True),
        sa.Column("line", sa.Integer(), nullable=False),
    )
    op.create_table(
        "segments",
        sa.Column("id", sa.BigInteger(), sa.Identity(), primary_key=True),
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.Column("document_id", sa.BigInteger(), nullable=False),
        sa.Column("corpus_id", sa.Integer(), sa.ForeignKey("corpora.id"), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("before_key", sa.Integer(), nullable=False),
        sa.Column("after_key", sa.Integer(), nullable=False),
        sa.Column("nested_count", sa.Integer(), nullable=False),
        sa.Column("divisions", sa.SmallInteger(), nullable=False),
        sa.Column("is_first", sa.Boolean(), nullable=False),
        sa.Column("is_last", sa.Boolean(), nullable=False),
    )
    with Session(op.get_bind()) as session:
        for corpus_id in session.scalars(sa.text("SELECT id FROM corpora WHERE NOT is_training_only")).all():
            index_stored_text(session, corpus_id)
    op.create_index("segments_by_text_before", "segments", ["key", "before_key", "after_key"])
    op.create_index("segments_by_text_after", "segments", ["key", "after_key"])
    op.create_index("segments_by_corpus", "segments", ["corpus_id"])
    op.create_index("sentences_by_text", "sentences", ["text_key"])
    op.execute(WORDS_KEY)
    op.create_index("revisions_by_words", "revisions", [sa.text("compute_words_key(conllu)")])
