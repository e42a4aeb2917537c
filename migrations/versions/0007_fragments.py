"""Add auxiliary models (fragmenters and semantic role models) and per-sentence diagnoses."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, REAL

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "side_models",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("facts", JSONB(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False),
    )
    op.create_table(
        "diagnoses",
        sa.Column("sentence_id", sa.BigInteger(), sa.ForeignKey("sentences.id"), primary_key=True),
        *(sa.Column(name, ARRAY(sa.SmallInteger()), nullable=False) for name in ("heads", "wrong", "gaps")),
        sa.Column("fluency", REAL(), nullable=False),
        sa.Column("is_fluent", sa.Boolean(), nullable=False),
    )
    op.create_index("diagnoses_by_class", "diagnoses", ["is_fluent", "sentence_id"])
