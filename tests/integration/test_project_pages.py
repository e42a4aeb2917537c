"""The Project pages through Flask's test client: uploads, training, corpora, downloads and settings."""

import html
import io
import re
import zipfile

import pytest
from sqlalchemy import select

from tests.factories import PASSWORD, VERB_ATTACHMENT, ApiClient, fill_queue, make_user, store_agreed_trees
from tests.integration.test_web import create_admin_link, get_csrf_token, sign_in_client
from tests.support import (
    CASES,
    SEED,
    export_text,
    get_state_counts,
    import_files,
    list_stored_sentences,
    load_files,
    write_file,
)
from treebank.config import write_setting
from treebank.enums import GoldUsage, Role
from treebank.operations.admin.configuration import read_project_settings
from treebank.operations.hpsg.project_type import PROJECT_TYPE_KEY
from treebank.operations.training.options import read_job_options
from treebank.storage.database import write_project_state
from treebank.storage.tables.core import CorpusRow, JobRow
from treebank.web.app import create_app

SEED_TEXT = "\n\n".join(SEED.read_text().split("\n\n")[:20]) + "\n\n"
BROWSER_HEADERS = {"Accept": "text/html,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7"}  # as in Chromium


@pytest.fixture
def admin(app, project):
    """Return a client that is signed in as an admin, and sends the CSRF token."""
    client = app.test_client()
    client.get(create_admin_link(project))
    client.environ_base["HTTP_X_CSRFTOKEN"] = get_csrf_token(client, "/password")
    return client


def get_visible_text(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def get_error(response, status_code=422):
    """Return the text of the error that `response` shows beside a form."""
    assert response.status_code == status_code
    error = re.search(r'form-error"[^>]*>(.*?)</p>', response.text, re.DOTALL)[1]
    return html.unescape(re.sub(r"<[^>]*>", "", error))


def list_invalid_fields(response):
    return [
        re.search(r' name="([^"]+)"', tag)[1]
        for tag in re.findall(r'<[^>]*aria-invalid="true"[^>]*>', response.text)
    ]


def send_file(client, name, content, **fields):
    content = content.encode() if isinstance(content, str) else content
    return client.post("/project/upload", data={"file": (io.BytesIO(content), name), **fields})


def get_fingerprint(preview):
    return re.search(r'name="confirmed" value="(\w+)"', preview.text)[1]


def add_file(client, name, content, **fields):
    """Preview and confirm an upload, and return the text of the page that follows."""
    fingerprint = get_fingerprint(send_file(client, name, content, **fields))
    return get_visible_text(
        client.get(send_file(client, name, content, confirmed=fingerprint, **fields).location)
    )


def post_confirmed(client, path, **fields):
    count = re.search(r'name="confirmed_count" value="(\d+)"', client.post(path, data=fields).text)[1]
    return client.post(path, data={**fields, "confirmed_count": count})


def list_corpus_rows(project):
    with project.sessions() as session:
        return session.scalars(select(CorpusRow).order_by(CorpusRow.id)).all()


def test_upload_stores_only_the_previewed_file_and_keeps_its_trees(project, admin):
    preview = send_file(admin, "seed-test.txt", SEED_TEXT)
    text = get_visible_text(preview)
    assert "20 gold trees as the corpus seed-test" in text
    assert re.search(r"# text = (.*)", SEED_TEXT)[1] in text
    assert re.search(r"Splittest \(\d+ doc.*If this file is the seed, choose Split: train", text)
    for content, fields in [(SEED_TEXT, {"split": "train"}), (SEED.read_text(), {})]:
        response = send_file(admin, "seed-test.txt", content, confirmed=get_fingerprint(preview), **fields)
        assert get_fingerprint(response) != get_fingerprint(preview)
    assert "2 paragraphs" in get_visible_text(send_file(admin, "a.txt", "<b>Uno.</b> Sí.\n\nDos.\n"))
    assert (get_state_counts(project), list_corpus_rows(project)) == ({}, [])

    assert "Added 20 gold trees" in add_file(admin, "seed-test.txt", SEED_TEXT)
    assert export_text(project) == SEED_TEXT
    repeated = send_file(admin, "seed-test.txt", SEED_TEXT, confirmed=get_fingerprint(preview))
    assert "already has its 20 sentences, in the corpus seed-test" in get_error(repeated)


def test_upload_keeps_partial_annotation_by_default(project, admin):
    content = "1\tLlueve\tllover\tVERB\t_\t_\t_\t_\t_\t_\n2\thoy\t_\t_\t_\t_\t1\tadvmod\t_\t_\n\n"
    refusal = send_file(admin, "a.conllu", content, format="gold")
    assert "use Format: CoNLL-U words, keeping any annotation" in get_error(refusal)
    assert "format" in list_invalid_fields(refusal)
    assert "Added 1 sentence" in add_file(admin, "a.conllu", content)
    assert "llover\tVERB" in list_stored_sentences(project)[0].given_words


def test_upload_asks_whose_trees_to_import(project, admin):
    content = (CASES / "reported" / "arborator-two-annotators-one-file.conllu").read_text()
    assert "annotator" in list_invalid_fields(send_file(admin, "a.conllu", content))
    annotator = re.search(r"# user_id = (.*)", content)[1]
    assert "gold tree" in add_file(admin, "a.conllu", content, annotator=annotator)
    assert set(re.findall(r"# user_id = (.*)", export_text(project))) == {annotator}


def test_upload_error_names_and_marks_its_field_and_keeps_the_values(project, admin):
    response = send_file(admin, "a.txt", "Él llegó.\n".encode("utf-16"), format="lines")
    assert "Encoding: utf-16" in get_error(response)
    assert "--" not in get_error(response)
    assert list_invalid_fields(response) == ["encoding"]
    assert re.search(r'<option selected value="lines"', response.text)
    assert "Added 1 sentence" in add_file(
        admin, "a.txt", "Él llegó.\n".encode("utf-16"), format="lines", encoding="utf-16"
    )
    for content, fields, expected_error, expected_fields in [
        ("\n \n", {}, "it is empty", ["file"]),
        ("Él llegó.\n", {"format": "lines"}, "already has its 1 sentence", []),
        ("Hola.", {"encoding": "klingon"}, "Encoding: 'klingon' is not", ["encoding"]),
        ("Hola.", {"format": "docx"}, "Format: Not a valid choice", ["format"]),
        ("Hola.", {"split": "dev"}, "Split applies only to gold trees", ["format", "split"]),
    ]:
        response = send_file(admin, "b.txt", content, **fields)
        assert expected_error in get_error(response)
        assert list_invalid_fields(response) == expected_fields
    assert get_error(admin.post("/project/upload")) == "Choose a file."
    response = admin.post("/lexicon/import", data={"file": (io.BytesIO("form".encode("utf-16")), "a.tsv")})
    assert ("Encoding: utf-16" in get_error(response), list_invalid_fields(response)) == (True, ["encoding"])


def test_first_steps_lead_from_seed_to_queue_without_commands(project, admin):
    def get_current_step():
        for path in ("/queue", "/project", "/"):
            page = admin.get(path)
            assert not re.search(r"\btreebank (import|train|load)\b", page.text)
        return re.search(r'aria-current="step"><strong>\d. (\w+)', page.text)[1]

    assert get_current_step() == "Seed"
    assert "pre-annotates your text" in admin.get("/project").text
    import_files(project, SEED)
    load_files(project, write_file(project.directory / "a.txt", "Dogs bark."))
    assert get_current_step() == "Training"
    assert "There are no parsers yet" in admin.get("/queue").text

    assert "training.encoder must be" in get_error(admin.post("/project/train", data={"encoder": "a,b,c"}))
    admin.post("/project/train", data={"preset": "quick", "pretrain": "auto", "encoder": "auto"})
    assert "already running" in get_error(admin.post("/project/train"), 409)
    assert "are in training" in admin.get("/queue").text
    with project.sessions() as session:
        job_id = session.scalars(select(JobRow.id).filter_by(kind="retrain")).one()
    requested, later = read_job_options(project, job_id), read_job_options(project, job_id + 1)
    assert (requested.preset, requested.pretraining_sources) == ("quick", ["auto"])
    assert (later.preset, later.pretraining_sources) == ("standard", [])


def test_export_holds_exactly_the_ticked_states(app, project, admin):
    import_files(project, write_file(project.directory / "a.conllu", SEED_TEXT), use=GoldUsage.TRAINING)
    assert "other than training-only gold" in get_error(admin.get("/export?tier=gold"))
    store_agreed_trees(project, VERB_ATTACHMENT)
    fill_queue(project, size=2)
    assert re.findall("# tier = (.*)", admin.get("/export?all=true").text) == ["unreviewed"] * 2
    assert re.findall("# tier = (.*)", admin.get("/export?tier=agreed").text) == ["agreed"]
    assert "Tick at least one" in get_error(admin.get("/export?format=conllu"))
    response = admin.get("/export?tier=human&format=jsonl")
    assert "1 agreed" in get_error(response)
    assert re.findall(r'value="(\w+)" (?:checked|selected)>', response.text.partition('id="export"')[2]) == [
        "human",
        "jsonl",
    ]
    make_user(project, role=Role.REVIEWER, password=PASSWORD)
    assert "Tick at least one" in get_error(sign_in_client(app).get("/export"))
    assert "<h1>1 sentence in the treebank" in admin.get("/").text


def test_seed_in_test_is_moved_to_train_after_confirmation(project, admin):
    import_files(project, write_file(project.directory / "seed-test.conllu", SEED_TEXT))
    assert "Move a corpus to train" in admin.get("/").text
    path = "/project/corpora/1/split"
    assert "Move 20 sentences of seed-test?" in admin.post(path, data={"split": "train"}).text
    assert export_text(project, split="train") == ""
    post_confirmed(admin, path, split="train")
    assert export_text(project, split="train") == SEED_TEXT
    assert "Moved 0 sentences" in admin.post(path, data={"split": "train"}, follow_redirects=True).text


def test_corpus_metadata_is_edited_and_stale_edit_is_refused(project, admin):
    load_files(project, write_file(project.directory / "a.txt", "Dogs bark."))
    path = "/project/corpora/1/metadata"
    admin.post(path, data={"key": ["License", "genre", ""], "value": ["CC BY 4.0", "<i>noticias</i>", ""]})
    assert list_corpus_rows(project)[0].meta == {"licence": "CC BY 4.0", "genre": "<i>noticias</i>"}
    assert "<i>" not in admin.get("/project/corpora/1/details").text
    assert "changed elsewhere" in get_error(admin.post(path, data={"key": "genre", "value": "wiki"}), 409)
    initial = {"initial_key": ["licence", "genre"], "initial_value": ["CC BY 4.0", "<i>noticias</i>"]}
    for keys, values, expected_error in [
        (["a", "a"], ["1", "2"], "twice"),
        ([""], ["1"], "needs a"),
        (["a"], ["x" * 1000], "limited"),
    ]:
        assert expected_error in get_error(admin.post(path, data={"key": keys, "value": values, **initial}))
    admin.post(path, data={"key": ["licence", "genre"], "value": ["", "wiki"], **initial})
    assert list_corpus_rows(project)[0].meta == {"genre": "wiki"}


def test_withdrawal_needs_confirmation_and_a_choice_about_annotations(app, project, admin):
    fill_queue(project)
    path = "/project/corpora/1/withdraw"
    assert "Withdraw made" in admin.post(path).text
    annotator = ApiClient(app)
    annotator.claim_next()
    annotator.submit_action("save")
    response = admin.post(path, data={"confirmed_count": 3})
    assert "Annotators’ work: keep withdraws only the others" in get_error(response)
    assert list_invalid_fields(response) == ["work"]
    assert admin.post(path, data={"work": "discard", "confirmed_count": 3}).status_code == 409
    assert get_state_counts(project) == {"human": 1, "queued": 2}
    post_confirmed(admin, path, work="keep")
    assert get_state_counts(project) == {"human": 1}
    post_confirmed(admin, path, work="discard")
    assert get_state_counts(project) == {}
    assert "may have been withdrawn" in admin.post(path).text


def test_settings_page_stores_only_edited_values_and_none_if_one_is_invalid(project, admin):
    page = admin.get("/project/settings").text
    initial = {
        key: html.unescape(value)
        for key, value in re.findall(r'name="initial\.([^"]+)" value="([^"]*)"', page)
    }
    fields = initial | {f"initial.{key}": value for key, value in initial.items()}
    write_setting(project.directory, "queue.double_share", "10")
    edits = {"selection.min_precision": "95", "release.name": "Añejo", "retraining.enabled": "false"}
    before = read_project_settings(project)
    response = admin.post("/project/settings", data=fields | edits | {"queue.accuracy": "101"})
    assert get_error(response) == "Not changed: Target accuracy should be less than or equal to 100."
    assert (list_invalid_fields(response), 'value="Añejo"' in response.text) == (["queue.accuracy"], True)
    assert read_project_settings(project) == before
    admin.post("/project/settings", data=fields | edits)
    expected = {"selection.min_precision": 95, "release.name": "Añejo", "retraining.enabled": False}
    assert read_project_settings(project) == before | expected


def test_model_download_is_the_archive_and_leaves_no_file(trained_project):
    client = create_app(trained_project).test_client()
    client.get(create_admin_link(trained_project))
    with client.get("/project/model") as response:
        assert response.is_streamed
        assert response.headers["Content-Disposition"] == "attachment; filename=en-model-1.zip"
        archive = zipfile.ZipFile(io.BytesIO(response.data))
    assert ("pair.json" in archive.namelist(), archive.testzip()) == (True, None)
    assert not list(trained_project.directory.rglob("*.zip"))


def test_signed_out_download_leads_to_sign_in_and_back_to_its_page(app):
    for path in ("/api/v1/releases/1.0", "/api/v1/export", "/project/model", "/lexicon.tsv"):
        for referrer, expected_url in [
            ("http://localhost/releases",) * 2,
            ("http://example.org/", "http://localhost/"),
        ]:
            client = app.test_client()
            assert client.get(path, headers={**BROWSER_HEADERS, "Referer": referrer}).location == "/login"
            with client.session_transaction() as cookie:
                assert cookie["next"] == expected_url
    for headers in ({}, {**BROWSER_HEADERS, "Authorization": "Bearer wrong"}):
        assert "Sign in" in app.test_client().get("/api/v1/export", headers=headers).json["error"]


def test_hpsg_project_shows_no_form_that_it_refuses(project, admin):
    def list_forms():
        pages = "".join(admin.get(path).text for path in ("/project", "/lexicon", "/search?q=fish"))
        pattern = r'id="upload" method|name="pretrain"|/lexicon/import|/search/replace|href="/parse"'
        return set(re.findall(pattern, pages))

    store_agreed_trees(project, VERB_ATTACHMENT)
    assert len(list_forms()) == 5
    with project.sessions.begin() as session:
        write_project_state(session, PROJECT_TYPE_KEY, True)
    assert list_forms() == set()
    assert "<code>treebank hpsg import PROFILE</code>" in admin.get("/project").text
