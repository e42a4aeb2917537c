"""Add drafts, notes, audits, double annotation, assignments, replacements and queue ordering indexes."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"

# The declared COST makes the planner use the index, even for a query with a small LIMIT.
FORMS_OF = r"""
CREATE FUNCTION forms_of(conllu text) RETURNS text[] LANGUAGE sql IMMUTABLE PARALLEL SAFE COST 100000
RETURN ARRAY(
    SELECT left(lower(split_part(line, E'\t', 2)), 100)
    FROM string_to_table(conllu, E'\n') AS line WHERE line LIKE E'%\t%'
)
"""
BACKFILL = """
UPDATE sentences SET doubt = -ln(greatest(confidence, 1e-30))
FROM revisions WHERE sentence_id = id AND number = 1 AND confidence IS NOT NULL;
DELETE FROM tallies;
INSERT INTO tallies (corpus_id, state, day, sentences, words)
SELECT corpus_id, sentences.state, coalesce(created_at, now())::date, count(*), sum(words)
FROM sentences LEFT JOIN revisions ON sentence_id = id AND number = revision GROUP BY 1, 2, 3;
SET CONSTRAINTS ALL IMMEDIATE;
"""


def upgrade() -> None:
    for reason in ("resegmented", "joined", "restored", "replaced", "sent_back"):
        op.execute(f"ALTER TYPE reason ADD VALUE '{reason}'")
    create_tables()
    add_columns()
    op.execute(FORMS_OF)
    op.execute(BACKFILL)
    create_indexes()


def make_flag_column(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False)


def make_required_column(name: str, column_type: Any, *constraints: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, *constraints, nullable=False, **options)


def make_sentence_id_column(primary_key: bool = True) -> sa.Column[int]:
    return make_required_column(
        "sentence_id", sa.BigInteger(), sa.ForeignKey("sentences.id"), primary_key=primary_key
    )


def make_user_id_column(name: str = "user_id", **options: Any) -> sa.Column[int]:
    return sa.Column(name, sa.Integer(), sa.ForeignKey("users.id"), **options)


def make_created_at_column() -> sa.Column[Any]:
    return make_required_column("created_at", sa.DateTime(timezone=True), server_default=sa.func.now())


def create_tables() -> None:
    op.create_table(
        "replacements",
        make_required_column("id", sa.Integer(), sa.Identity(), primary_key=True),
        make_user_id_column(nullable=False),
        make_required_column("description", sa.Text()),
        make_required_column("sentences", sa.Integer(), server_default="0"),
        make_flag_column("is_undone"),
        make_created_at_column(),
    )
    op.create_table(
        "drafts",
        make_sentence_id_column(),
        make_user_id_column(primary_key=True),
        make_required_column("revision", sa.Integer()),
        make_required_column("rivals", JSONB()),
        make_required_column("steps", JSONB()),
    )
    op.create_table(
        "reparses",
        make_sentence_id_column(),
        make_user_id_column(primary_key=True),
        make_required_column("job_id", sa.BigInteger(), sa.ForeignKey("jobs.id"), unique=True),
        make_required_column("conllu", sa.Text()),
        sa.Column("analyses", JSONB()),
    )
    op.create_table(
        "notes",
        make_required_column("id", sa.BigInteger(), sa.Identity(), primary_key=True),
        make_sentence_id_column(primary_key=False),
        make_user_id_column(nullable=False),
        make_required_column("text", sa.Text()),
        make_flag_column("is_flag"),
        make_flag_column("is_open"),
        make_created_at_column(),
        sa.CheckConstraint("is_flag OR NOT is_open", "only_flags_are_open"),
    )
    op.create_table(
        "audits",
        make_sentence_id_column(),
        make_required_column("corpus_id", sa.Integer(), sa.ForeignKey("corpora.id")),
        make_required_column("model_id", sa.Integer(), sa.ForeignKey("models.id")),
        sa.Column("was_right", sa.Boolean()),
    )
    op.create_table(
        "second_opinions",
        make_sentence_id_column(),
        make_required_column("offered", sa.Integer()),
        make_user_id_column("first_id", nullable=False),
        make_user_id_column("second_id"),
        sa.Column("conllu", sa.Text()),
        sa.Column("is_same", sa.Boolean()),
        *(sa.Column(name, sa.Integer()) for name in ("words", "same_heads", "same_arcs", "same_tags")),
        sa.CheckConstraint("first_id <> second_id", "two_people"),
        sa.CheckConstraint("(second_id IS NULL) = (is_same IS NULL)", "compared_when_given"),
    )


def add_columns() -> None:
    op.add_column("users", sa.Column("token_hash", sa.Text(), unique=True))
    op.add_column("users", make_flag_column("is_disabled"))
    op.add_column("documents", make_user_id_column("assignee_id"))
    op.add_column("sentences", make_required_column("doubt", sa.REAL(), server_default="0"))
    op.add_column("sentences", make_flag_column("checked_whole"))
    op.add_column("sentences", sa.Column("joined_at", sa.Integer()))
    op.add_column("revisions", make_flag_column("checked_whole"))
    op.add_column("revisions", sa.Column("replacement_id", sa.Integer(), sa.ForeignKey("replacements.id")))
    op.add_column("tallies", make_required_column("day", sa.Date(), server_default=sa.func.current_date()))
    op.drop_constraint(op.f("revisions_agreed_names_the_model"), "revisions")
    op.create_check_constraint(
        "agreed_names_the_model",
        "revisions",
        "state <> 'agreed' OR (model_id IS NOT NULL AND "
        "(replacement_id IS NOT NULL OR (user_id IS NULL AND reason = 'agreement')))",
    )
    op.create_check_constraint("only_people_check", "revisions", "state = 'human' OR NOT checked_whole")


def create_indexes() -> None:
    op.drop_index("revisions_by_user")
    queued, decided = "state = 'queued'", "state IN ('gold', 'human')"
    for name, definition in {
        "documents_assigned": "documents (assignee_id, id) WHERE assignee_id IS NOT NULL",
        "sentences_queued_by_document": f"sentences (document_id) WHERE {queued}",
        "sentences_quickest": f"sentences (doubt, id) WHERE {queued}",
        "sentences_useful": f"sentences ((doubt / sqrt(words)), id) WHERE {queued}",
        "sentences_lots": "sentences (corpus_id, hashint8(id)) WHERE state = 'agreed'",
        "sentences_unchecked": "sentences (corpus_id, passage, start) "
        "WHERE state IN ('agreed', 'human') AND NOT checked_whole",
        "sentences_checked": "sentences (id, words) WHERE checked_whole",
        "sentences_decided": f"sentences (text_key) WHERE {decided}",
        "revisions_by_user": "revisions (user_id, created_at) "
        "WHERE user_id IS NOT NULL AND replacement_id IS NULL",
        "revisions_replaced": "revisions (replacement_id) WHERE replacement_id IS NOT NULL",
        "revisions_forms": f"revisions USING gin (forms_of(conllu)) WHERE {decided}",
        "drafts_by_user": "drafts (user_id)",
        "notes_by_sentence": "notes (sentence_id)",
        "notes_open": "notes (sentence_id) WHERE is_open",
        "second_opinions_due": "second_opinions (sentence_id) WHERE second_id IS NULL",
    }.items():
        op.execute(f"CREATE INDEX {name} ON {definition}")
