"""Add HPSG profiles, readings and discriminant decisions."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for reason in ("no_reading", "undecided", "replayed"):
        op.execute(f"ALTER TYPE reason ADD VALUE '{reason}'")
    op.add_column("revisions", sa.Column("decisions", JSONB()))
    op.create_table(
        "profile_files",
        sa.Column("corpus_id", sa.Integer(), sa.ForeignKey("corpora.id"), primary_key=True),
        sa.Column("path", sa.Text(), primary_key=True),
        sa.Column("sha256", sa.Text(), nullable=False),
    )
    sentence = sa.ForeignKey("sentences.id", deferrable=True, initially="DEFERRED")
    op.create_table(
        "items",
        sa.Column("sentence_id", sa.BigInteger(), sentence, primary_key=True),
        sa.Column("parse_id", sa.Text()),
        sa.Column("content", sa.LargeBinary()),
        sa.Column("ranked", sa.LargeBinary()),
    )
