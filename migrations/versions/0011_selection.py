"""Store the evidence of boundaries, the confidence of tag columns, and each corpus's calibration."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.execute("ALTER TYPE reason ADD VALUE 'boundary'")
    op.add_column("revisions", sa.Column("column_confidences", postgresql.ARRAY(sa.Double())))
    op.add_column(
        "revisions",
        sa.Column("has_uncertain_segmentation", sa.Boolean(), server_default="false", nullable=False),
    )
    op.add_column(
        "audits", sa.Column("wrong_columns", postgresql.ARRAY(sa.Text()), server_default="{}", nullable=False)
    )
    op.create_table(
        "segmentations",
        sa.Column("sentence_id", sa.BigInteger(), nullable=False),
        sa.Column("words_key", sa.BigInteger(), nullable=False),
        sa.Column("word_confidences", postgresql.ARRAY(sa.REAL()), nullable=False),
        sa.Column("sentence_confidence", sa.REAL(), nullable=False),
        sa.Column("is_sentence_given", sa.Boolean(), nullable=False),
        sa.Column("disputed_word_ids", postgresql.ARRAY(sa.SmallInteger()), nullable=False),
        sa.Column("disputed_boundary_ids", postgresql.ARRAY(sa.SmallInteger()), nullable=False),
        sa.Column("uncertain_boundaries", postgresql.JSONB(), nullable=False),
        sa.ForeignKeyConstraint(["sentence_id"], ["sentences.id"], name="segmentations_sentence_id_fkey"),
        sa.PrimaryKeyConstraint("sentence_id", name="segmentations_pkey"),
    )
    op.create_table(
        "corpus_calibrations",
        sa.Column("corpus_id", sa.Integer(), nullable=False),
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("evidence", postgresql.JSONB(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("is_enforced", sa.Boolean(), nullable=False),
        sa.Column("needs_audit", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["corpus_id"], ["corpora.id"], name="corpus_calibrations_corpus_id_fkey"),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="corpus_calibrations_model_id_fkey"),
        sa.PrimaryKeyConstraint("corpus_id", name="corpus_calibrations_pkey"),
    )
