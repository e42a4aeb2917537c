"""Authentication, authorization and CSRF protection, through Flask's test client."""

import re

import pytest

from tests.factories import PASSWORD, fill_queue, make_user
from tests.support import get_state_counts
from treebank.enums import Role
from treebank.operations.accounts.users import create_first_admin_link


def get_csrf_token(client, path):
    return re.search(r'name="csrf_token" value="([^"]+)"', client.get(path).text)[1]


def post_form(client, path, form_path="/login", **fields):
    return client.post(path, data={"csrf_token": get_csrf_token(client, form_path), **fields})


def sign_in_client(app, name="first", password=PASSWORD):
    client = app.test_client()
    assert post_form(client, "/login", username=name, password=password).location == "/queue"
    return client


def create_admin_link(project):
    with project.sessions.begin() as session:
        return create_first_admin_link(session)


def test_every_route_requires_expected_role(app, project, monkeypatch):
    monkeypatch.setattr("treebank.web.views.releases.start_task", lambda *_: True)
    fill_queue(project)
    min_roles = {}
    for role in (None, *Role):
        if role:
            make_user(project, role.value, role, PASSWORD)
        client = sign_in_client(app, role.value) if role else app.test_client()
        token = get_csrf_token(client, "/password" if role else "/login")
        for rule in app.url_map.iter_rules():
            path = re.sub(r"<[^>]*>", "99", rule.rule)
            for method in rule.methods - {"HEAD", "OPTIONS"} if path != "/logout" or not role else ():
                response = client.open(path, method=method, headers={"X-CSRFToken": token})
                assert response.status_code < 500, (method, path)
                is_refused = response.status_code == 403 or response.location == "/login"
                if not (is_refused or (response.status_code == 401 and response.is_json)):
                    min_roles.setdefault(f"{method} {rule.endpoint}", role)
    assert len(min_roles) > 45

    def list_role_routes(role):
        return {route.split()[1] for route, min_role in min_roles.items() if min_role == role}

    assert list_role_routes(None) == {
        "static",
        "healthz",
        "accounts.sign_in",
        "accounts.welcome",
        "project_api.openapi",
    }
    assert list_role_routes(Role.REVIEWER) == {
        *("review.flags", "review.dismiss", "review.variations", "project_api.export_treebank"),
        *(
            "export.download",
            "review.next_item",
            "lexicon.decision",
            "scheme.add",
            "scheme_api.add_scheme_label",
        ),
        *("scheme_api.make_decision", "scheme_api.undo_decision"),
        *("search.preview", "search.replace", "search.undo"),
        *("releases.overview", "project_api.list_releases", "project_api.download_release"),
        "releases.validate",
    }
    admins = {
        rule.endpoint for rule in app.url_map.iter_rules() if rule.endpoint.startswith(("managing", "people"))
    }
    assert list_role_routes(Role.ADMIN) == admins | {
        "lexicon.upload",
        "scheme.declare",
        "releases.create",
        "project_api.upload_corpus",
        "project_api.start_training",
        "project_api.stop_training",
    }


def test_passwords_are_hashed_and_have_no_default(app, project):
    create_admin_link(project)
    assert make_user(project, password=PASSWORD).password_hash.startswith("scrypt:")
    for name, password in [("admin", ""), ("admin", "admin"), ("first", "wrong"), ("no\0body", PASSWORD)]:
        assert post_form(app.test_client(), "/login", username=name, password=password).status_code == 401
    assert sign_in_client(app, "FIRST").get("/").status_code == 200


def test_first_admin_link_works_once_and_only_without_admin_password(app, project):
    link, client = create_admin_link(project), app.test_client()
    assert client.get(link).location == "/queue"
    assert app.test_client().get(link).status_code == 410
    assert post_form(client, "/password", "/password", password="short").status_code == 400
    post_form(client, "/password", "/password", password=PASSWORD)
    assert create_admin_link(project) is None
    sign_in_client(app, "admin")


def test_password_change_requires_current_password_and_ends_other_sign_ins(app, project):
    make_user(project, role=Role.ADMIN, password=PASSWORD)
    here, elsewhere = sign_in_client(app), sign_in_client(app)
    assert (
        post_form(here, "/password", "/password", current="wrong", password="another one").status_code == 400
    )
    post_form(here, "/password", "/password", current=PASSWORD, password="another one")
    assert (here.get("/").status_code, elsewhere.get("/").location) == (200, "/login")


def test_post_without_csrf_token_changes_nothing(app, project):
    fill_queue(project)
    make_user(project, password=PASSWORD)
    client, path = sign_in_client(app), "/api/v1/sentences/1/reject"
    assert client.post("/queue/unskip").status_code == 400
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert client.post(path, json={"revision": 1}, headers=headers).status_code == 401
    assert get_state_counts(project) == {"queued": 3}
    client.post(path, json={"revision": 1}, headers={"X-CSRFToken": get_csrf_token(client, "/queue")})
    assert get_state_counts(project) == {"queued": 2, "set_aside": 1}


def test_sign_in_is_throttled_per_client_address(app, project):
    make_user(project, password=PASSWORD)
    guesser, owner = app.test_client(), app.test_client()
    responses = [
        post_form(guesser, "/login", username="first", password=word) for word in [*"abcde", PASSWORD]
    ]
    assert [response.status_code for response in responses] == [401] * 5 + [429]
    owner.environ_base["REMOTE_ADDR"] = "192.0.2.7"
    assert post_form(owner, "/login", username="first", password=PASSWORD).location == "/queue"


def test_token_is_valid_until_revoked_or_account_disabled(app, project):
    admin_id = make_user(project, "lead", Role.ADMIN, PASSWORD).id
    user_id = make_user(project, password=PASSWORD).id
    admin, owner = sign_in_client(app, "lead"), sign_in_client(app)

    def issue_api_token():
        token = re.search(r'id="token" value="([^"]+)"', post_form(owner, "/token", "/password").text)[1]
        headers = {"Authorization": f"Bearer {token}"}
        return lambda path="/api/v1/status": app.test_client().get(path, headers=headers).status_code

    get_status_code = issue_api_token()
    assert (get_status_code(), get_status_code("/")) == (200, 302)
    post_form(owner, "/token", "/password", revoke="")
    assert get_status_code() == 401
    get_status_code = issue_api_token()
    post_form(admin, f"/people/{user_id}", "/people", role="annotator", disabled="on")
    assert (get_status_code(), owner.get("/").location) == (401, "/login")
    assert post_form(app.test_client(), "/login", username="first", password=PASSWORD).status_code == 401
    assert "at least one admin" in post_form(admin, f"/people/{admin_id}", "/people", role="reviewer").text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/sentences/99", 404),
        (f"/sentences/{10**30}", 404),
        ("/sentences/1?word=99", 200),
        ("/search?q=%00", 422),
        ("/search?q=[upos=]", 422),
        ("/search?q=a&corpus=%00", 422),
        (f"/search?q=a&after={10**30}", 400),
        ("/search/replace?q=a&node=word&key=head&value=1", 422),
        (f"/project/corpora/{10**30}", 400),
    ],
)
def test_invalid_request_causes_no_server_error(app, project, path, status):
    fill_queue(project)
    client = app.test_client()
    client.get(create_admin_link(project))
    assert client.get(path).status_code == status
