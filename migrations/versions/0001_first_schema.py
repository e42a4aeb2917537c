"""Create the initial schema."""

import sqlalchemy as sa
from alembic import op
from pgmq.install import get_embedded_install_sql
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None

STATE = sa.Enum("gold", "human", "agreed", "queued", "waiting", "set_aside", name="state")

TRIGGERS = """
CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = 'a revision is never changed; add a new one';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE ON revisions FOR EACH ROW EXECUTE FUNCTION refuse_change();

CREATE FUNCTION tally_sentences() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO tallies (corpus_id, state, sentences, words)
        SELECT corpus_id, state, count(*), sum(words) FROM added GROUP BY corpus_id, state;
    END IF;
    IF TG_OP <> 'INSERT' THEN
        INSERT INTO tallies (corpus_id, state, sentences, words)
        SELECT corpus_id, state, -count(*), -sum(words) FROM removed GROUP BY corpus_id, state;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER tally_inserts AFTER INSERT ON sentences REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION tally_sentences();
CREATE TRIGGER tally_updates AFTER UPDATE ON sentences REFERENCING OLD TABLE AS removed NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION tally_sentences();
CREATE TRIGGER tally_deletes AFTER DELETE ON sentences REFERENCING OLD TABLE AS removed
    FOR EACH STATEMENT EXECUTE FUNCTION tally_sentences();
"""


def upgrade() -> None:
    create_tables()
    op.execute(TRIGGERS)
    op.execute("ALTER TABLE chunks ALTER content SET STORAGE EXTERNAL")  # weights do not compress
    install_broker()


def install_broker() -> None:
    connection = op.get_bind()
    if not sa.inspect(connection).has_schema("pgmq"):
        connection.exec_driver_sql(get_embedded_install_sql(), execution_options={"no_parameters": True})


def create_tables() -> None:
    op.create_table(
        "chunks",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("sha256", "position", name="chunks_pkey"),
    )
    op.create_table(
        "corpora",
        sa.Column("id", sa.Integer(), sa.Identity(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("is_gold", sa.Boolean(), nullable=False),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("is_enhanced", sa.Boolean(), nullable=False),
        sa.Column("passages", sa.Integer(), nullable=False),
        sa.Column("passages_stored", sa.Integer(), server_default="0", nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint("passages_stored BETWEEN 0 AND passages", name=op.f("corpora_stored_once")),
        sa.PrimaryKeyConstraint("id", name="corpora_pkey"),
        sa.UniqueConstraint("is_gold", "format", "digest", name="corpora_is_gold_format_digest_key"),
        sa.UniqueConstraint("name", name="corpora_name_key"),
    )
    op.create_table(
        "facts",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", postgresql.JSONB(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="facts_pkey"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("kind", sa.Enum("parse", "retrain", "train", name="jobkind"), nullable=False),
        sa.Column(
            "state",
            sa.Enum("pending", "running", "done", "failed", name="jobstate"),
            server_default="pending",
            nullable=False,
        ),
        sa.Column("rank", sa.Integer(), server_default="0", nullable=False),
        sa.Column("attempt", sa.Integer(), server_default="0", nullable=False),
        sa.Column("failures", sa.Integer(), server_default="0", nullable=False),
        sa.Column("lease_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("sent_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("progress", sa.Double(), nullable=True),
        sa.Column("treebank_size", sa.Integer(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint(
            "(kind = 'parse') = (treebank_size IS NULL)", name=op.f("jobs_training_knows_its_size")
        ),
        sa.CheckConstraint(
            "(state = 'running') = (lease_until IS NOT NULL)", name=op.f("jobs_running_has_a_lease")
        ),
        sa.PrimaryKeyConstraint("id", name="jobs_pkey"),
    )
    op.create_index(
        "jobs_one_training",
        "jobs",
        [sa.literal_column("(true)")],
        unique=True,
        postgresql_where="kind <> 'parse' AND state IN ('pending', 'running')",
    )
    op.create_index(
        "jobs_sent", "jobs", ["kind", "sent_at"], postgresql_where="state = 'pending' AND sent_at IS NOT NULL"
    )
    op.create_index("jobs_trainings", "jobs", ["id"], postgresql_where="kind <> 'parse'")
    op.create_index(
        "jobs_unfinished", "jobs", ["state", "kind", "rank", "id"], postgresql_where="state <> 'done'"
    )
    op.create_table(
        "models",
        sa.Column("id", sa.Integer(), sa.Identity(), nullable=False),
        sa.Column("parent_id", sa.Integer(), nullable=True),
        sa.Column("state", sa.Enum("in_service", "retired", "rejected", name="modelstate"), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("options", postgresql.JSONB(), nullable=False),
        sa.Column("trained_on", postgresql.JSONB(), nullable=False),
        sa.Column("scores", postgresql.JSONB(), nullable=False),
        sa.Column("calibration", postgresql.JSONB(), nullable=False),
        sa.Column("labels", postgresql.JSONB(), nullable=False),
        sa.Column("validity_level", sa.Integer(), nullable=False),
        sa.Column("training_seconds", sa.Double(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(["parent_id"], ["models.id"], name="models_parent_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="models_pkey"),
    )
    op.create_index(
        "models_one_in_service", "models", ["state"], unique=True, postgresql_where="state = 'in_service'"
    )
    op.create_table(
        "users",
        sa.Column("id", sa.Integer(), sa.Identity(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Enum("annotator", "reviewer", "admin", name="role"), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=True),
        sa.Column("session_key", sa.Text(), nullable=False),
        sa.Column("link_hash", sa.Text(), nullable=True),
        sa.Column("link_expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint(
            "(link_hash IS NULL) = (link_expires_at IS NULL)", name=op.f("users_links_expire")
        ),
        sa.PrimaryKeyConstraint("id", name="users_pkey"),
        sa.UniqueConstraint("link_hash", name="users_link_hash_key"),
        sa.UniqueConstraint("session_key", name="users_session_key_key"),
    )
    op.create_index("users_name_key", "users", [sa.literal_column("lower(name)")], unique=True)
    op.create_table(
        "workers",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("name", name="workers_pkey"),
    )
    op.create_table(
        "documents",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("corpus_id", sa.Integer(), nullable=False),
        sa.Column("first_passage", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("split", sa.Enum("train", "dev", "test", name="split"), nullable=False),
        sa.ForeignKeyConstraint(["corpus_id"], ["corpora.id"], name="documents_corpus_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="documents_pkey"),
        sa.UniqueConstraint("corpus_id", "first_passage", name="documents_corpus_id_first_passage_key"),
    )
    op.create_table(
        "model_files",
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.CheckConstraint(
            "path ~ '^\\w[\\w.-]*(/\\w[\\w.-]*)*$'", name=op.f("model_files_path_stays_inside")
        ),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="model_files_model_id_fkey"),
        sa.PrimaryKeyConstraint("model_id", "path", name="model_files_pkey"),
    )
    op.create_table(
        "tallies",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("corpus_id", sa.Integer(), nullable=False),
        sa.Column("state", STATE, nullable=False),
        sa.Column("sentences", sa.BigInteger(), nullable=False),
        sa.Column("words", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["corpus_id"], ["corpora.id"], name="tallies_corpus_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="tallies_pkey"),
    )
    op.create_table(
        "sentences",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("corpus_id", sa.Integer(), nullable=False),
        sa.Column("document_id", sa.BigInteger(), nullable=False),
        sa.Column("passage", sa.Integer(), nullable=False),
        sa.Column("start", sa.Integer(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=False),
        sa.Column("opens_paragraph", sa.Boolean(), nullable=False),
        sa.Column("sent_id", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("text_key", sa.BigInteger(), nullable=False),
        sa.Column("words", sa.Integer(), nullable=False),
        sa.Column("state", STATE, nullable=False),
        sa.Column("revision", sa.Integer(), nullable=True),
        sa.Column("job_id", sa.BigInteger(), nullable=True),
        sa.Column("given_words", sa.Text(), nullable=True),
        sa.CheckConstraint(
            "(state = 'waiting') = (job_id IS NOT NULL)", name=op.f("sentences_waiting_has_a_job")
        ),
        sa.CheckConstraint(
            "(state = 'waiting') = (revision IS NULL)", name=op.f("sentences_only_waiting_lacks_a_revision")
        ),
        sa.ForeignKeyConstraint(["corpus_id"], ["corpora.id"], name="sentences_corpus_id_fkey"),
        sa.ForeignKeyConstraint(["document_id"], ["documents.id"], name="sentences_document_id_fkey"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="sentences_job_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="sentences_pkey"),
        sa.UniqueConstraint("corpus_id", "passage", "start", name="sentences_corpus_id_passage_start_key"),
        sa.UniqueConstraint("sent_id", name="sentences_sent_id_key"),
    )
    op.create_index(
        "sentences_queued",
        "sentences",
        ["corpus_id", "passage", "start"],
        postgresql_where="state = 'queued'",
    )
    op.create_index("sentences_set_aside", "sentences", ["id"], postgresql_where="state = 'set_aside'")
    op.create_index("sentences_waiting", "sentences", ["job_id"], postgresql_where="job_id IS NOT NULL")
    op.create_table(
        "analyses",
        sa.Column("sentence_id", sa.BigInteger(), nullable=False),
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("parser", sa.Text(), nullable=False),
        sa.Column("tree_size", sa.SmallInteger(), nullable=False),
        sa.Column("words", postgresql.ARRAY(sa.SmallInteger()), nullable=False),
        sa.Column("heads", postgresql.ARRAY(sa.SmallInteger()), nullable=False),
        sa.Column("deprels", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("probabilities", postgresql.ARRAY(sa.REAL()), nullable=False),
        sa.CheckConstraint(
            "tree_size BETWEEN 1 AND cardinality(words) AND cardinality(words) = "
            "ALL (ARRAY[cardinality(heads), cardinality(deprels), cardinality(probabilities)])",
            name=op.f("analyses_whole_arcs"),
        ),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="analyses_model_id_fkey"),
        sa.ForeignKeyConstraint(["sentence_id"], ["sentences.id"], name="analyses_sentence_id_fkey"),
        sa.PrimaryKeyConstraint("sentence_id", "model_id", "parser", name="analyses_pkey"),
    )
    op.create_table(
        "claims",
        sa.Column("sentence_id", sa.BigInteger(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["sentence_id"], ["sentences.id"], name="claims_sentence_id_fkey"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="claims_user_id_fkey"),
        sa.PrimaryKeyConstraint("sentence_id", name="claims_pkey"),
        sa.UniqueConstraint("user_id", name="claims_user_id_key"),
    )
    op.create_table(
        "revisions",
        sa.Column("sentence_id", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("state", STATE, nullable=False),
        sa.Column(
            "reason",
            sa.Enum(
                "imported",
                "agreement",
                "disagreement",
                "invalid",
                "unsure",
                "resolved",
                "resolved_with_faults",
                "rejected",
                "unparsable",
                name="reason",
            ),
            nullable=False,
        ),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("conllu", sa.Text(), nullable=True),
        sa.Column("confidence", sa.Double(), nullable=True),
        sa.Column("model_id", sa.Integer(), nullable=True),
        sa.Column("user_id", sa.Integer(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint(
            "(state = 'gold') = (reason = 'imported')", name=op.f("revisions_only_gold_is_imported")
        ),
        sa.CheckConstraint("conllu IS NOT NULL OR state = 'set_aside'", name=op.f("revisions_has_a_tree")),
        sa.CheckConstraint(
            "state <> 'agreed' OR (model_id IS NOT NULL AND user_id IS NULL AND reason = 'agreement')",
            name=op.f("revisions_agreed_names_the_model"),
        ),
        sa.CheckConstraint(
            "state <> 'human' OR user_id IS NOT NULL", name=op.f("revisions_human_names_the_person")
        ),
        sa.CheckConstraint("state <> 'waiting'", name=op.f("revisions_not_waiting")),
        sa.CheckConstraint("confidence BETWEEN 0 AND 1", name=op.f("revisions_confidence_is_a_probability")),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="revisions_model_id_fkey"),
        sa.ForeignKeyConstraint(["sentence_id"], ["sentences.id"], name="revisions_sentence_id_fkey"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="revisions_user_id_fkey"),
        sa.PrimaryKeyConstraint("sentence_id", "number", name="revisions_pkey"),
        sa.UniqueConstraint("sentence_id", "number", "state", name="revisions_sentence_id_number_state_key"),
    )
    op.create_index(
        "revisions_by_user", "revisions", ["user_id", "created_at"], postgresql_where="user_id IS NOT NULL"
    )
    op.create_table(
        "skips",
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("sentence_id", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["sentence_id"], ["sentences.id"], name="skips_sentence_id_fkey"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="skips_user_id_fkey"),
        sa.PrimaryKeyConstraint("sentence_id", "user_id", name="skips_pkey"),
    )
    op.create_foreign_key(
        "sentences_id_revision_state_fkey",
        "sentences",
        "revisions",
        ["id", "revision", "state"],
        ["sentence_id", "number", "state"],
        deferrable=True,
        initially="DEFERRED",
    )
