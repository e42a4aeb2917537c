"""Add model lineage, reparsing after a promotion, held-out documents and training-only gold."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for reason in ("contradicted", "held_out", "unparsed"):
        op.execute(f"ALTER TYPE reason ADD VALUE '{reason}'")
    op.execute("ALTER TYPE jobstate ADD VALUE 'cancelled'")
    add_required_column("corpora", "is_training_only", sa.Boolean(), "false")
    add_required_column("corpora", "is_related", sa.Boolean(), "false")
    op.create_check_constraint("related_is_for_training", "corpora", "is_training_only OR NOT is_related")
    add_required_column("documents", "is_requested", sa.Boolean(), "false")
    op.create_index("documents_requested", "documents", ["id"], postgresql_where="is_requested")
    op.create_index("sentences_by_document", "sentences", ["document_id"])
    add_required_column("models", "snapshot", JSONB(), "{}")
    add_required_column("models", "learnt", ARRAY(sa.BigInteger()), "{}")
    add_required_column("models", "shortfall", sa.Double(), "0")
    op.add_column("models", sa.Column("served_at", sa.DateTime(timezone=True)))
    op.execute("UPDATE models SET served_at = created_at WHERE state <> 'rejected'")
    op.create_table(
        "refreshes",
        sa.Column("job_id", sa.BigInteger(), sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("sentence_ids", ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("is_front", sa.Boolean(), nullable=False),
        sa.Column("seconds", sa.Double()),
    )


def add_required_column(table: str, name: str, column_type: Any, default: str) -> None:
    op.add_column(table, sa.Column(name, column_type, server_default=default, nullable=False))
