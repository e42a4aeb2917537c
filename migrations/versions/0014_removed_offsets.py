"""Record where layout characters were removed from a passage, so that offsets lead back to its file."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("passage_lines", sa.Column("removed_offsets", ARRAY(sa.Integer())))
