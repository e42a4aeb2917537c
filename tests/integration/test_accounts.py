"""Revocation of sign-ins, tokens and links; disabled accounts; account names."""

import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from sqlalchemy import create_engine, func, make_url, select, text, update

from tests.factories import PASSWORD, ApiClient, fill_queue, make_user
from tests.fixtures.database import create_test_database
from tests.integration.test_schema import FIRST_SCHEMA_ROWS
from tests.integration.test_web import create_admin_link, get_csrf_token, post_form, sign_in_client
from tests.support import wait_until
from treebank.enums import Role
from treebank.errors import TreebankError
from treebank.operations.accounts import users
from treebank.project import back_up_project, create_project, open_project, restore_project
from treebank.storage.database import build_alembic_config, create_database_engine
from treebank.storage.sentences import HAS_NO_ANNOTATOR_ACTIVITY
from treebank.storage.tables.core import DocumentRow, SentenceRow, UserRow
from treebank.storage.tables.sign_ins import SignInRow
from treebank.web.app import create_app

NEW_PASSWORD = "another password"


@pytest.fixture
def admin(app, project):
    """A client that is signed in as an admin."""
    client = app.test_client()
    client.get(create_admin_link(project))
    return client


def copy_cookie(app, client):
    name, copy = app.config["SESSION_COOKIE_NAME"], app.test_client()
    copy.set_cookie(name, client.get_cookie(name).value)
    return copy


def is_signed_in(client):
    return client.get("/password").status_code == 200


def issue_secret(project, issue, name="first"):
    with project.sessions.begin() as session:
        return issue(users.require_user(session, name))


def get_api_status(app, token):
    return app.test_client().get("/api/v1/status", headers={"Authorization": f"Bearer {token}"}).status_code


def get_input_value(response, element_id):
    return re.search(f'id="{element_id}" value="([^"]+)"', response.text)[1]


def get_last_fingerprint(response):
    return re.findall(r'name="replaces" value="([^"]*)"', response.text)[-1]


def wait_until_blocked(project):
    blocked = text(
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE wait_event_type = 'Lock' AND datname = current_database()"
    )

    def count_blocked():
        with project.sessions() as session:
            return session.scalar(blocked)

    wait_until(count_blocked, timeout_seconds=30, interval_seconds=0.02)


def test_sign_out_revokes_copies_of_cookie_but_not_other_browsers(app, project):
    make_user(project, password=PASSWORD)
    browser, other_browser = sign_in_client(app), sign_in_client(app)
    copy = copy_cookie(app, browser)
    assert is_signed_in(copy)
    post_form(browser, "/logout", "/password")
    assert [is_signed_in(client) for client in (browser, copy, other_browser)] == [False, False, True]


def test_sign_in_as_another_account_revokes_earlier_sign_in(app, project, admin):
    make_user(project, password=PASSWORD)
    copy = copy_cookie(app, admin)
    post_form(admin, "/login", "/password", username="first", password=PASSWORD)
    assert (is_signed_in(admin), is_signed_in(copy)) == (True, False)


def test_sign_in_expires_and_is_purged(app, project, admin):
    with project.sessions.begin() as session:
        session.execute(text("UPDATE sign_ins SET expires_at = expires_at - interval '29 days'"))
    assert is_signed_in(admin)
    with project.sessions.begin() as session:
        session.execute(text("UPDATE sign_ins SET expires_at = expires_at - interval '2 days'"))
    assert not is_signed_in(admin)
    app.test_client().get(create_admin_link(project))
    with project.sessions() as session:
        assert session.scalar(select(func.count()).select_from(SignInRow)) == 1


def test_restore_does_not_revive_sign_in_or_startup_link(app, project, admin, database_server, tmp_path):
    link, copy = create_admin_link(project), copy_cookie(app, admin)
    token = issue_secret(project, users.issue_token, "admin")
    back_up_project(project, tmp_path / "backup.zip")
    restore_project(tmp_path / "backup.zip", tmp_path / "restored", create_test_database(database_server))
    with open_project(tmp_path / "restored") as restored:
        restored_app = create_app(restored)
        assert (is_signed_in(copy), is_signed_in(copy_cookie(restored_app, copy))) == (True, False)
        assert restored_app.test_client().get(link).status_code == 410
        assert get_api_status(restored_app, token) == 200


def test_password_change_revokes_token_and_links(app, project, admin):
    token = issue_secret(project, users.issue_token, "admin")
    links = [issue_secret(project, users.issue_link, "admin"), create_admin_link(project)]
    assert get_api_status(app, token) == 200
    post_form(admin, "/password", "/password", password=NEW_PASSWORD)
    assert "API token is revoked" in admin.get("/password").text
    assert get_api_status(app, token) == 401
    assert [app.test_client().get(link).status_code for link in links] == [410, 410]


def test_token_request_during_password_change_gets_no_token(app, project, admin):
    form = {"csrf_token": get_csrf_token(admin, "/password")}
    with ThreadPoolExecutor() as executor, project.sessions.begin() as session:
        users.set_password(users.require_user(session, "admin"), NEW_PASSWORD)
        session.flush()
        response = executor.submit(admin.post, "/token", data=form)
        wait_until_blocked(project)
    assert response.result().location == "/login"
    with project.sessions() as session:
        assert users.require_user(session, "admin").token_hash is None


def test_link_survives_previews_and_sets_one_password(app, project):
    make_user(project, password=PASSWORD)
    earlier_browser, token = sign_in_client(app), issue_secret(project, users.issue_token)
    link = issue_secret(project, users.issue_link)
    preview, browser, late_browser = (app.test_client() for _ in range(3))
    assert [preview.get(link).status_code for _ in range(2)] == [200, 200]
    assert not is_signed_in(preview)
    late_form = {"csrf_token": get_csrf_token(late_browser, link), "password": "a late password"}
    assert post_form(browser, link, link, password="short").status_code == 400
    assert post_form(browser, link, link, password=NEW_PASSWORD).location == "/queue"
    assert late_browser.post(link, data=late_form).status_code == 410
    assert (is_signed_in(browser), is_signed_in(earlier_browser)) == (True, False)
    assert get_api_status(app, token) == 401
    sign_in_client(app, password=NEW_PASSWORD)


def test_expired_link_is_rejected(app, project):
    make_user(project)
    link = issue_secret(project, users.issue_link)
    with project.sessions.begin() as session:
        session.execute(update(UserRow).values(link_expires_at=func.now()))
    assert app.test_client().get(link).status_code == 410


def test_startup_link_replaces_earlier_one_but_no_invitation(app, project):
    make_user(project, role=Role.ADMIN)
    links = [
        issue_secret(project, users.issue_link),
        create_admin_link(project),
        create_admin_link(project),
    ]
    assert [app.test_client().get(link).status_code for link in links] == [200, 410, 302]


def test_reloading_people_keeps_link(app, project, admin):
    path = f"/people/{make_user(project).id}/link"
    page = post_form(admin, path, "/people", replaces="")
    link = get_input_value(page, "link")
    reloaded = post_form(admin, path, "/people", replaces="")
    assert (reloaded.status_code, app.test_client().get(link).status_code) == (409, 200)
    assert "link valid until" in reloaded.text
    new_link = get_input_value(post_form(admin, path, "/people", replaces=get_last_fingerprint(page)), "link")
    assert [app.test_client().get(url).status_code for url in (link, new_link)] == [410, 200]


def test_reloading_account_page_keeps_token(app, admin):
    page = post_form(admin, "/token", "/password", replaces="")
    token = get_input_value(page, "token")
    assert post_form(admin, "/token", "/password", replaces="").status_code == 409
    assert get_api_status(app, token) == 200
    new_page = post_form(admin, "/token", "/password", replaces=get_last_fingerprint(page))
    assert (get_api_status(app, token), get_api_status(app, get_input_value(new_page, "token"))) == (401, 200)


def test_disabling_releases_claim_and_documents_and_keeps_draft(app, project, admin):
    fill_queue(project, size=1)
    first, second = ApiClient(app, "first"), ApiClient(app, "second")
    with project.sessions.begin() as session:
        session.execute(update(DocumentRow).values(assignee_id=first.id))
    assert first.claim_next() == 1
    first.post_step("attach", word=5, head=3, deprel="nmod")
    assert second.claim_next() is None
    post_form(admin, f"/people/{first.id}", "/people", role="annotator", disabled="on")
    assert "1 document unassigned, 1 draft kept" in admin.get("/people").text
    assert second.claim_next() == 1
    post_form(admin, f"/people/{first.id}", "/people", role="annotator")
    first.headers = {"Authorization": f"Bearer {issue_secret(project, users.issue_token)}"}
    assert first.open_sentence(1).view["version"] == 1


def test_draft_of_disabled_account_does_not_block_reparsing(app, project, admin):
    fill_queue(project, size=1)
    annotator = ApiClient(app).open_sentence(1)
    annotator.post_step("attach", word=5, head=3, deprel="nmod")
    reparsable_ids = select(SentenceRow.id).where(HAS_NO_ANNOTATOR_ACTIVITY)
    with project.sessions() as session:
        assert session.scalars(reparsable_ids).all() == []
        post_form(admin, f"/people/{annotator.id}", "/people", role="annotator", disabled="on")
        assert session.scalars(reparsable_ids).all() == [1]


def test_documents_cannot_be_assigned_to_disabled_account(project, admin):
    fill_queue(project, size=1)
    user_id = make_user(project).id
    post_form(admin, f"/people/{user_id}", "/people", role="annotator", disabled="on")
    response = post_form(admin, "/project/corpora/1", "/people", person=user_id, document=1)
    assert (response.status_code, "is disabled" in response.text) == (422, True)


def test_upgrade_releases_claims_and_documents_of_disabled_accounts(database_server):
    engine = create_database_engine(make_url(create_test_database(database_server)))
    with engine.begin() as connection:
        command.upgrade(build_alembic_config(connection), "0001")
        connection.exec_driver_sql(FIRST_SCHEMA_ROWS)
    with engine.begin() as connection:
        command.upgrade(build_alembic_config(connection), "0007")
        connection.exec_driver_sql("""
            INSERT INTO users (name, role, session_key) VALUES ('second', 'annotator', 'other key');
            UPDATE users SET is_disabled = true WHERE id = 1;
            UPDATE documents SET assignee_id = 1;
            INSERT INTO documents (corpus_id, first_passage, split, assignee_id) VALUES (1, 2, 'train', 2);
            INSERT INTO claims (sentence_id, user_id, expires_at) SELECT id, id, 'infinity' FROM users
        """)
    with engine.begin() as connection:
        command.upgrade(build_alembic_config(connection), "0010")
        assert connection.scalars(text("SELECT user_id FROM claims")).all() == [2]
        assert connection.scalars(text("SELECT assignee_id FROM documents ORDER BY id")).all() == [None, 2]
    engine.dispose()


@pytest.fixture(scope="module")
def c_locale_project(database_server, tmp_path_factory):
    engine = create_engine(database_server, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE DATABASE c_locale TEMPLATE template0 LOCALE 'C'")
    engine.dispose()
    directory = tmp_path_factory.mktemp("c_locale") / "project"
    url = database_server.set(drivername="postgresql", database="c_locale")
    create_project(directory, "en", url.render_as_string(hide_password=False))
    with open_project(directory) as project:
        yield project


@pytest.mark.parametrize(
    ("name", "variant"),
    [("Émile", "émile"), ("Zoë", unicodedata.normalize("NFD", "zoë")), ("ΟΔΟΣ", "οδος"), ("İpek", "ipek")],
)
def test_names_that_differ_in_case_or_normalization_are_one_account(c_locale_project, name, variant):
    with c_locale_project.sessions() as session:
        user = users.add_user(session, name, Role.ANNOTATOR, None)
        assert users.find_user(session, variant) is user
        with pytest.raises(TreebankError, match=f"already an account called '{name}'"):
            users.add_user(session, variant, Role.ANNOTATOR, None)


def test_stored_accounts_that_differ_in_case_stay_reachable(c_locale_project):
    with c_locale_project.sessions() as session:
        session.add_all(
            UserRow(name=name, role=Role.ANNOTATOR, session_key=name) for name in ("Émile", "émile")
        )
        names = [users.require_user(session, name).name for name in ("Émile", "émile", "éMILE")]
        assert names == ["Émile", "émile", "émile"]
        with pytest.raises(TreebankError, match="already an account"):
            users.add_user(session, unicodedata.normalize("NFD", "Émile"), Role.ANNOTATOR, None)


def test_concurrent_additions_of_one_name_make_one_account(c_locale_project):
    with ThreadPoolExecutor() as executor, c_locale_project.sessions.begin() as session:
        users.add_user(session, "Åse", Role.ANNOTATOR, None)
        addition = executor.submit(make_user, c_locale_project, "åse")
        wait_until_blocked(c_locale_project)
    with pytest.raises(TreebankError, match="already an account"):
        addition.result()


def test_throttle_counts_all_spellings_of_name_together(app):
    throttle = app.extensions["throttle"]
    spellings = ["Émile", unicodedata.normalize("NFD", "émile")] * 3
    assert [throttle.acquire_attempt(name, "192.0.2.1") for name in spellings] == [True] * 5 + [False]
