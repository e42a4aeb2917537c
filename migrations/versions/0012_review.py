"""Store tag candidates, confirmed cells, decisions on cells, the seed's labels and the lexicon."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0012"
down_revision = "0011"

_FILL_CORPUS_LABELS = r"""
    WITH words AS (
        SELECT DISTINCT corpus_id, columns[8] AS deprel, columns[4] AS upos, columns[6] AS feats
        FROM sentences
        JOIN revisions ON revisions.sentence_id = sentences.id AND revisions.number = 1,
        unnest(string_to_array(revisions.conllu, E'\n')) AS word_line,
        string_to_array(word_line, E'\t') AS columns
        WHERE corpus_id IN (SELECT id FROM corpora WHERE is_gold) AND word_line ~ '^[0-9]+\t'
    )
    UPDATE corpora SET labels = (
        SELECT jsonb_build_object(
            'relations', jsonb_agg(DISTINCT deprel),
            'upos', jsonb_agg(DISTINCT upos),
            'features', jsonb_agg(DISTINCT jsonb_build_array(upos, item))
        )
        FROM words, unnest(string_to_array(feats, '|')) AS item
        WHERE corpus_id = corpora.id
    )
    WHERE id IN (SELECT corpus_id FROM words)
"""

_CREATE_LEXICON_TRIGGER = """
    CREATE FUNCTION log_lexicon_changes() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO lexicon_changes (sentence_id, number, sign)
        SELECT sentence_id, number - previous, 1 - 2 * previous
        FROM inserted, generate_series(0, least(number - 1, 1)) AS previous;
        RETURN NULL;
    END $$;
    CREATE TRIGGER log_lexicon_changes AFTER INSERT ON revisions
        REFERENCING NEW TABLE AS inserted FOR EACH STATEMENT EXECUTE FUNCTION log_lexicon_changes();
"""


def _make_sentence_key(table: str) -> sa.Column[int]:
    foreign_key = sa.ForeignKey("sentences.id", name=f"{table}_sentence_id_fkey")
    return sa.Column("sentence_id", sa.BigInteger(), foreign_key, nullable=False)


def upgrade() -> None:
    op.execute("ALTER TYPE reason ADD VALUE 'preferred'")
    op.execute("ALTER TYPE reason ADD VALUE 'from_scratch'")
    op.add_column("models", sa.Column("risk_model", JSONB()))
    op.add_column("revisions", sa.Column("confirmed_cells", JSONB()))
    op.add_column("reparses", sa.Column("tag_candidates", JSONB()))
    op.add_column("corpora", sa.Column("labels", JSONB()))
    op.execute(_FILL_CORPUS_LABELS)
    op.execute("UPDATE draft_steps SET snapshot = NULL")  # a draft without a snapshot replays its steps
    op.create_table(
        "tag_candidates",
        _make_sentence_key("tag_candidates"),
        sa.Column("words_key", sa.BigInteger(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("sentence_id", name="tag_candidates_pkey"),
    )
    op.create_table(
        "cell_decisions",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        _make_sentence_key("cell_decisions"),
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="cell_decisions_pkey"),
    )
    op.create_index("cell_decisions_by_key", "cell_decisions", ["key", "id"])
    op.create_index("cell_decisions_by_sentence", "cell_decisions", ["sentence_id"])
    _create_lexicon()


def _create_lexicon() -> None:
    op.create_table(
        "lexicon_entries",
        sa.Column("key", sa.BigInteger(), autoincrement=False, nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("form", "lemma", "upos", "feats")),
        sa.Column("verified_count", sa.Integer(), nullable=False),
        sa.Column("machine_count", sa.Integer(), nullable=False),
        sa.Column("risk", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="lexicon_entries_pkey"),
    )
    priority = sa.text("(machine_count * risk / (1 + verified_count))")
    op.create_index("lexicon_entries_by_priority", "lexicon_entries", [priority, "verified_count", "key"])
    op.execute(
        'CREATE INDEX lexicon_entries_by_form ON lexicon_entries (lower("left"(form, 100)) text_pattern_ops)'
    )
    op.create_table(
        "lexicon_changes",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("sentence_id", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("sign", sa.SmallInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="lexicon_changes_pkey"),
    )
    op.execute(
        "INSERT INTO lexicon_changes (sentence_id, number, sign) "
        "SELECT id, revision, 1 FROM sentences WHERE revision IS NOT NULL ORDER BY id"
    )
    op.execute(_CREATE_LEXICON_TRIGGER)
    replacement_key = sa.ForeignKey("replacements.id", name="lexicon_rules_replacement_id_fkey")
    op.create_table(
        "lexicon_rules",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("replacement_id", sa.Integer(), replacement_key, nullable=False),
        sa.Column("form", sa.Text(), nullable=False),
        sa.Column("conditions", JSONB(), nullable=False),
        sa.Column("new_values", JSONB(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="lexicon_rules_pkey"),
    )
    op.create_index("lexicon_rules_by_form", "lexicon_rules", ["form"], postgresql_using="hash")
