"""Record whether a corpus has an official or chosen split, or splits that were sampled by document."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column(
        "corpora", sa.Column("has_fixed_split", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    # Sampling sent the first four documents of each gold file to train, and the fifth to dev.
    op.execute(
        """
        UPDATE corpora SET has_fixed_split = true WHERE is_gold AND (
            SELECT count(DISTINCT split) = 1 AND (
                count(*) > 4 OR bool_or(split <> 'train') OR corpora.is_related
                OR corpora.name ~ '(^|[-_.])train($|[-~])'
            )
            FROM documents WHERE corpus_id = corpora.id
        )
        """
    )
