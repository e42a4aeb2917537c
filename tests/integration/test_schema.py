"""Database migrations, constraints and compatibility checks."""

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import func, make_url, select, text
from sqlalchemy.exc import DBAPIError

from tests.factories import ApiClient, fill_queue
from tests.fixtures.database import create_test_database
from tests.support import CASES, export_text, get_state_counts, import_files, list_stored_sentences
from treebank.errors import TreebankError
from treebank.project import create_project, open_project
from treebank.storage.database import build_alembic_config, create_database_engine
from treebank.storage.sentences import compact_state_counts
from treebank.storage.tables.core import SCHEMA_REVISION, StateCountRow
from treebank.web.app import create_app

FIRST_SCHEMA_ROWS = r"""
INSERT INTO users (name, role, session_key) VALUES ('first', 'annotator', 'key');
INSERT INTO corpora VALUES (DEFAULT, 'old', 'old.txt', false, 'lines', 'digest', false, 2, 2);
INSERT INTO documents VALUES (DEFAULT, 1, 0, NULL, 'train');
INSERT INTO sentences VALUES
    (1, 1, 1, 0, 0, 1, false, 'old-1', 'Go', 1, 1, 'human', 2),
    (2, 1, 1, 1, 0, 2, false, 'old-2', 'Go', 1, 1, 'queued', 1);
INSERT INTO revisions (sentence_id, number, state, reason, confidence, user_id, conllu)
SELECT *, E'1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_\n\n' FROM (VALUES
    (1, 1, 'queued'::state, 'disagreement'::reason, 0.5, NULL), (1, 2, 'human', 'resolved', NULL, 1),
    (2, 1, 'queued', 'disagreement', 0.25, NULL)
) AS rows
"""


def test_migrations_match_declared_tables(project):
    with project.engine.begin() as connection:
        config = build_alembic_config(connection)
        command.check(config)
        assert ScriptDirectory.from_config(config).get_current_head() == SCHEMA_REVISION


@pytest.mark.parametrize(
    ("statement", "rule"),
    [
        ("UPDATE sentences SET sent_id = 'same'", "sentences_sent_id_key"),
        ("UPDATE sentences SET state = 'finished'", "invalid input value"),
        ("UPDATE sentences SET state = 'human'", "sentences_id_revision_state_fkey"),
        ("UPDATE sentences SET revision = NULL", "only_waiting_lacks_a_revision"),
        ("UPDATE revisions SET conllu = ''", "never changed"),
        ("DELETE FROM revisions", "sentences_id_revision_state_fkey"),
        ("INSERT INTO revisions VALUES (1, 2, 'human', 'resolved', NULL, 'tree')", "human_names_the_person"),
        (
            "INSERT INTO revisions VALUES (1, 2, 'agreed', 'agreement', NULL, 'tree')",
            "agreed_names_the_model",
        ),
        ("INSERT INTO jobs (kind, treebank_size) VALUES ('train', 1), ('retrain', 1)", "jobs_one_training"),
        ("INSERT INTO model_files VALUES (1, '../outside', '')", "path_stays_inside"),
    ],
)
def test_database_enforces_constraints(project, statement, rule):
    fill_queue(project)
    with pytest.raises(DBAPIError, match=rule), project.sessions.begin() as session:
        session.execute(text(statement))


def test_compaction_preserves_state_counts(project):
    import_files(project, CASES / "conllu" / "comments.conllu")
    fill_queue(project)
    with project.sessions.begin() as session:
        compact_state_counts(session)
        assert session.scalar(select(func.count()).select_from(StateCountRow)) == 3
    assert get_state_counts(project) == {"gold": 2, "queued": 3}


def test_first_schema_is_upgraded_without_data_loss(database_server, tmp_path):
    url = create_test_database(database_server)
    engine = create_database_engine(make_url(url))
    with engine.begin() as connection:
        command.upgrade(build_alembic_config(connection), "0001")
        connection.exec_driver_sql(FIRST_SCHEMA_ROWS)
    engine.dispose()
    create_project(tmp_path / "old", "en", url)
    with open_project(tmp_path / "old") as project:
        assert get_state_counts(project) == {"human": 1, "queued": 1}
        assert export_text(project).endswith(
            "# tier = human\n# checked = questions\n1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_\n\n"
        )
        assert [round(sentence.doubt, 2) for sentence in list_stored_sentences(project)] == [0.69, 1.39]
        annotator = ApiClient(create_app(project), "second")
        assert annotator.claim_next() == 2
        annotator.submit_action("save")
        assert get_state_counts(project) == {"human": 2}


def test_open_project_rejects_newer_schema(project):
    with project.sessions.begin() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(TreebankError, match="newer"), open_project(project.directory):
        pass


def test_create_project_rejects_database_of_another_language(project, tmp_path):
    with pytest.raises(TreebankError, match="database of its own"):
        create_project(tmp_path / "other", "tr", project.settings.database_url)
    assert not (tmp_path / "other").exists()
