"""No malformed header, cookie, query or body causes a server error, on any route."""

import io
import re

import pytest
from werkzeug.test import EnvironBuilder

from tests.factories import ApiClient, fill_queue
from tests.integration.test_web import create_admin_link, get_csrf_token
from treebank.enums import Role

DEEP_JSON = "[" * 100_000
MALFORMED_HEADERS = [
    *(
        {"Authorization": value}
        for value in ("Basic \xff", "Bearer \xff", "Bearer", 'Digest a="\xff', "\xff")
    ),
    *({"Cookie": f"{name}=\xff|\xff"} for name in ("remember_token", "\xff")),
    *({"Referer": value} for value in ("https://[", "https://localhost:port/", "\xff")),
    *({"Host": value} for value in ("[", "localhost:99999", "\xff", "a..b", "")),
    *({"X-CSRFToken": value} for value in ("\xff", "a.\xff.\xff", ".a.b.c")),
    *({"Content-Length": value} for value in ("-1", "\xff", "9" * 5000)),
    *(
        {"Content-Type": value}
        for value in ("multipart/form-data", "multipart/form-data; boundary=\xff", ";")
    ),
    *({"Range": value} for value in ("bytes=\xff", "bytes=9999999-", "bytes=" + "9" * 5000 + "-")),
    *(
        {name: "Mon, 01 Jan 99999999999999999999 00:00:00 GMT", "Range": "bytes=0-1"}
        for name in ("If-Modified-Since", "If-Unmodified-Since", "If-Range", "If-None-Match")
    ),
]
MALFORMED_JSON = [
    DEEP_JSON,
    '{"a":' * 2000 + "1" + "}" * 2000,
    '{"text": "cut off',
    '{"text": "\\ud800"}',
    '{"revision": NaN}',
    '{"revision": ' + "9" * 5000 + "}",
    b'{"text": "\xff"}',
]
MALFORMED_VALUES = ["[" * 5000, "\0", "9" * 30, "-1", "²"]
# Each field in turn is malformed while the others have these values, so that no earlier check hides it.
VALID_FIELDS = {
    "accounts.sign_in": {"username": "admin", "password": "wrong"},
    "managing.assign": {"person": "1", "document": "1", "page": "1"},
    "managing.corpora.metadata": {"key": "genre", "value": "news", "initial_key": "a", "initial_value": "b"},
    "managing.corpora.move": {"split": "dev"},
    "managing.corpora.withdraw": {"work": "keep"},
    "export.download": {"tier": "gold", "corpus": "made", "split": "dev", "format": "conllu"},
    "managing.settings.save": {"queue.accuracy": "99", "release.name": "a", "selection.min_precision": "0"},
    "managing.training.train": {"preset": "quick", "pretrain": "none", "encoder": "none"},
    "managing.documents": {"page": "1"},
    "managing.request_check": {"split": "dev", "words": "1"},
    "managing.send_back": {"corpus": "made", "model": "1"},
    "people.invite": {"name": "admin", "role": "admin"},
    "project_api.export_treebank": {"corpus": "made", "annotator": "admin", "min_confidence": "0"},
    "project_api.list_sentences": {"query": "fish", "corpus": "made", "after": "1", "limit": "1"},
    "queue.choose": {"order": "document", "corpus": "1", "fluency": ""},
    "queue.restore": {"number": "1", "revision": "1"},
    "readings.act": {"revision": "1", "version": "0", "step": "{}"},
    "review.variations": {"corpus": "made"},
    "search.hits": {"q": "fish", "corpus": "made", "after": "1"},
    "search.replace": {"q": "X[]", "node": "X", "key": "lemma", "value": "a", "as_of": "2020-01-01T00:00Z"},
    "sentence_api.list_precedents": {"form": "fish", "head": "caught"},
}


@pytest.fixture
def admin(app, project, monkeypatch):
    """A client that is signed in as an admin over HTTPS, and sends the CSRF token."""
    monkeypatch.setattr("treebank.web.views.releases.start_task", lambda *_: True)
    fill_queue(project)
    client = app.test_client()
    client.get(create_admin_link(project))
    client.environ_base["HTTP_X_CSRFTOKEN"] = get_csrf_token(client, "/password")
    client.environ_base["HTTP_REFERER"] = "https://localhost/"
    return client


def list_routes(app, argument="1"):
    """Return the endpoint, method and path of each route that leaves the client signed in."""
    return [
        (rule.endpoint, method, re.sub(r"<[^>]*>", argument, rule.rule))
        for rule in app.url_map.iter_rules()
        for method in sorted(rule.methods - {"HEAD", "OPTIONS"})
        if rule.endpoint != "accounts.sign_out"
    ]


def send_request(client, method, path, **options):
    return client.open(path, method=method, base_url="https://localhost", **options)


@pytest.mark.parametrize("path", ["/api/v1/queue/next", "/project/upload", "/absent", "static"])
def test_malformed_headers_cause_no_server_error(app, admin, path):
    """Headers are read before any view runs, so one route of each kind covers them."""
    path = f"{app.static_url_path}/icon.svg" if path == "static" else path
    cookie_name = app.config["SESSION_COOKIE_NAME"]
    valid_headers = {
        "Cookie": f"{cookie_name}={admin.get_cookie(cookie_name).value}",
        "X-CSRFToken": admin.environ_base["HTTP_X_CSRFTOKEN"],
        "Referer": "https://localhost/",
    }
    statuses = []
    for headers in [*MALFORMED_HEADERS, {"Cookie": f"{cookie_name}=.\xff.a.b"}]:
        for method in ("GET", "POST"):
            # The test client would parse or replace some of these headers itself.
            environ = EnvironBuilder(path, "https://localhost", method=method, data="{}").get_environ()
            for name, value in (valid_headers | headers).items():
                key = name.upper().replace("-", "_")
                environ[key if key.startswith("CONTENT_") else f"HTTP_{key}"] = value
            app(environ, lambda status, _: statuses.append(int(status[:3]))).close()
            assert statuses[-1] < 500, (method, headers)


def test_basic_credentials_are_rejected(app):
    response = app.test_client().get("/api/v1/status", headers={"Authorization": "Basic \xff"})
    assert (response.status_code, "Bearer" in response.json["error"]) == (401, True)


def test_malformed_json_is_rejected_by_every_route_that_takes_json(app, admin):
    operations = [
        (method, re.sub(r"\{[^}]*\}", "1", path))
        for path, methods in admin.get("/api/v1/openapi.json").json["paths"].items()
        for method, operation in methods.items()
        if "application/json" in operation.get("requestBody", {}).get("content", {})
    ]
    assert ("post", "/api/v1/queue/next") in operations
    for method, path in operations:
        for body in MALFORMED_JSON:
            response = send_request(admin, method, path, data=body, content_type="application/json")
            assert response.status_code == 422, (path, body[:20])
            assert "not valid JSON" in response.json["error"]
        assert send_request(admin, method, path, data="{}", content_type="text/plain").status_code == 415


def test_empty_body_is_empty_object(app, project):
    fill_queue(project)
    assert ApiClient(app).send_request("POST", "/queue/next")["id"] == 1


def test_deep_body_causes_no_server_error_on_any_route(app, admin):
    for _, method, path in list_routes(app):
        if method != "GET":
            for content_type in ("application/json", "multipart/form-data; boundary=a"):
                response = send_request(admin, method, path, data=DEEP_JSON, content_type=content_type)
                assert response.status_code < 500, path


@pytest.mark.parametrize("argument", ["%00", "%ff", "9" * 30, "9" * 5000], ids=lambda value: str(len(value)))
def test_malformed_path_arguments_cause_no_server_error(app, admin, argument):
    for _, method, path in list_routes(app, argument):
        if argument in path:
            assert 400 <= send_request(admin, method, path).status_code < 500, path


def test_malformed_fields_cause_no_server_error(app, admin):
    corpus_name = admin.get("/api/v1/status").json["corpora"][0]["name"]
    routes = [route for route in list_routes(app) if route[0] in VALID_FIELDS]
    assert {endpoint for endpoint, _, _ in routes} == set(VALID_FIELDS)
    for endpoint, method, path in routes:
        valid_fields = {
            key: value.replace("made", corpus_name) for key, value in VALID_FIELDS[endpoint].items()
        }
        for key in valid_fields:
            for value in MALFORMED_VALUES:
                fields = valid_fields | {key: value}
                response = send_request(admin, method, path, query_string=fields, data=fields)
                assert response.status_code < 500, (endpoint, key, value[:20])


def test_malformed_queue_choice_leaves_queue_usable(admin):
    assert send_request(admin, "POST", "/queue", data={"corpus": "9" * 30}).status_code == 400
    assert admin.get("/queue").status_code == 200


@pytest.mark.parametrize(
    ("name", "content", "fields"),
    [
        ("deep.jsonl", DEEP_JSON, {}),
        ("deep.jsonl", '{"text": "A line.", "a": ' + "[" * 2000 + "]" * 2000 + "}", {}),
        ("a.txt", "A line.", {"encoding": "\0"}),
        ("a.txt", "A line.", {"encoding": "hex"}),
        ("a.txt", "A line.", {"encoding": "undefined"}),
        ("\0.txt", "A line.", {}),
    ],
    ids=["unclosed", "nested", "nul-encoding", "binary-codec", "undefined-codec", "nul-name"],
)
def test_malformed_upload_is_rejected(app, name, content, fields):
    data = {"file": (io.BytesIO(content.encode()), name), **fields}
    assert ApiClient(app, role=Role.ADMIN).send_request("POST", "/corpora", (400, 422), data=data)["error"]
