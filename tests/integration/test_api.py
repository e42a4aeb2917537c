"""The OpenAPI description and the project-level API routes."""

import gzip
import io

import pytest
from openapi_spec_validator import validate

from tests.factories import ApiClient
from tests.support import CASES, list_stored_sentences, parse_pending
from treebank.enums import Role
from treebank.formats import conllu
from treebank.storage.tables.core import WorkerRow
from treebank.web.app import create_app


@pytest.fixture
def admin(app):
    return ApiClient(app, "lead", Role.ADMIN)


def upload_file(annotator, name, content, expected_status=200, **fields):
    return annotator.send_request(
        "POST", "/corpora", expected_status, data={"file": (io.BytesIO(content), name), **fields}
    )


def test_openapi_description_is_valid_and_lists_every_route(app):
    description = app.test_client().get("/api/v1/openapi.json").json
    validate(description)
    routes = {
        rule.endpoint.partition(".")[2] for rule in app.url_map.iter_rules() if "_api." in rule.endpoint
    }
    described = {
        operation["operationId"] for path in description["paths"].values() for operation in path.values()
    }
    assert described == routes - {"openapi"}


def test_upload_decodes_and_validates_like_load(project, admin):
    content = gzip.compress("\ufeffOne.\r\n\r\nTwo é.\r\n".encode())
    (ingest_report,) = upload_file(admin, "../a b.txt.gz", content, format="lines")["files"]
    assert (ingest_report["corpus"], ingest_report["added"]) == ("a_b", 2)
    assert (
        upload_file(admin, "again.txt", "One.\nTwo é.\n".encode(), format="lines")["files"][0]["added"] == 0
    )
    assert "bad.txt, line 1" in upload_file(admin, "bad.txt", b"caf\xe9", 422)["error"]
    assert "encoding" in upload_file(admin, "bad.txt", b"x", 422, encoding="rot13")["error"]
    admin.send_request("POST", "/corpora", 415, json={})
    assert [sentence.text for sentence in list_stored_sentences(project)] == ["One.", "Two é."]


def test_export_and_pagination_return_uploaded_gold(project, admin):
    content = (CASES / "conllu" / "comments.conllu").read_bytes()
    upload_file(admin, "seed.conllu", content, format="gold", split="dev")
    assert admin.send_request("GET", "/export?split=dev&tier=gold") == content.decode()
    assert admin.send_request("GET", "/export?split=test") == ""
    assert "no corpus" in admin.send_request("GET", "/export?corpus=other", 422)["error"]
    (first,) = admin.send_request("GET", "/sentences?limit=1")["sentences"]
    (second,) = admin.send_request("GET", f"/sentences?after={first['id']}")["sentences"]
    assert first["conllu"] + second["conllu"] == content.decode()


def test_trainings_route_allows_one_training_at_a_time(admin):
    admin.send_request("POST", "/trainings")
    admin.send_request("POST", "/trainings", 409)
    admin.send_request("DELETE", "/trainings")
    admin.send_request("DELETE", "/trainings", 409)
    admin.send_request("POST", "/trainings")
    assert admin.get_status()["training"]["state"] == "pending"


def test_reparse_updates_draft_and_keeps_manual_tags(trained_project):
    annotator = ApiClient(create_app(trained_project), "lead", Role.ADMIN)
    upload_file(annotator, "text.txt", b"The miller openedthe door.\n", format="lines")
    parse_pending(trained_project)
    (sentence,) = [
        sentence for sentence in list_stored_sentences(trained_project) if sentence.state != "gold"
    ]
    forms = [word["form"] for word in annotator.open_sentence(sentence.id).view["words"]]
    annotator.post_step("tag", word=1, column="lemma", value="mine")
    annotator.post_step("split", word=forms.index("openedthe") + 1, forms=["opened", "the"])
    assert "No parsing worker" in annotator.post_action("parse", 422)["error"]
    with trained_project.sessions.begin() as session:
        session.add(WorkerRow(name="this test", queue="parsing"))
    annotator.post_action("parse")
    assert not annotator.send_request("GET", f"/sentences/{sentence.id}/parse")["is_ready"]
    parse_pending(trained_project)
    annotator.post_step("take_parse")
    tree = conllu.decode(annotator.view["conllu"])
    assert (tree.words[0].lemma, tree.words[3].upos, tree.deprels[3]) == ("mine", "DET", "det")
    assert set(annotator.view["rivals"]) == {"stanza", "supar"}
