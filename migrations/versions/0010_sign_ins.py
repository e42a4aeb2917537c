"""Store sign-ins, so that they can be revoked. Release what disabled accounts still hold."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for table_name in ("sign_ins", "startup_links"):
        op.create_table(
            table_name,
            sa.Column("token_hash", sa.Text(), nullable=False),
            sa.Column("session_key", sa.Text(), nullable=False),
            sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
            sa.PrimaryKeyConstraint("token_hash", name=f"{table_name}_pkey"),
        )
    disabled_ids = "(SELECT id FROM users WHERE is_disabled)"
    op.execute(f"DELETE FROM claims WHERE user_id IN {disabled_ids}")
    op.execute(f"UPDATE documents SET assignee_id = NULL WHERE assignee_id IN {disabled_ids}")
