"""The API asks about uncertain boundaries, and each alternative is an ordinary step or route."""

import pytest

from tests.factories import ApiClient
from tests.uncertain_boundaries import store_uncertain_sentences
from treebank.config import write_setting


@pytest.fixture
def client(app):
    return ApiClient(app)


def get_question(client):
    question = client.view["boundary_question"]
    return question and (question["alternative"], question["word"], question["forms"])


def confirm_boundary(client):
    client.post_step(
        "confirm_boundary", **{key: client.view["boundary_question"][key] for key in ("kind", "offset")}
    )


def test_token_questions_follow_edits_and_undo(project, client):
    store_uncertain_sentences(project, "Vi 10 ^000 ca^sas hoy")
    client.open_sentence(1)
    assert get_question(client) == ("merge_tokens", 2, ["10", "000"])
    assert client.view["boundary_question"]["open_count"] == 2
    client.post_step("merge", word=2)
    assert get_question(client) == ("split_token", 3, ["ca", "sas"])
    confirm_boundary(client)
    assert get_question(client.open_sentence(1)) is None
    client.post_step("undo")
    client.post_step("split", word=3, forms=client.view["boundary_question"]["forms"])
    assert [word["form"] for word in client.view["words"]] == ["Vi", "10 000", "ca", "sas", "hoy"]
    assert get_question(client) is None
    assert "Invalid offset 99" in client.post_step("confirm_boundary", 422, kind="token", offset=99)["error"]


def test_word_question_follows_token_questions_until_its_token_is_edited(project, client):
    store_uncertain_sentences(project, "Pa^ra §verse hoy", alternative_forms=("ver", "se"))
    client.open_sentence(1).post_step("split", word=1, forms=["Pa", "ra"])
    assert get_question(client) == ("expand_token", 3, ["ver", "se"])
    for step, options in [
        ("confirm_boundary", {"kind": "word", "offset": 4}),
        ("split", {"word": 3, "forms": ["ver", "se"], "multiword": True}),
        ("merge", {"word": 3}),
        ("merge", {"word": 2}),
    ]:
        client.post_step(step, **options)
        assert get_question(client.open_sentence(1)) is None
        client.post_step("undo")
        assert get_question(client) == ("expand_token", 3, ["ver", "se"])


def test_sentence_questions_survive_split_and_join(project, client):
    store_uncertain_sentences(project, "Ho^la ¶Ana ven ¶ya ¶", "¶Ahora")
    client.open_sentence(1)
    confirm_boundary(client)
    assert get_question(client) == ("join_next", 4, [])
    client.submit_action("join")
    assert get_question(client) == ("split_sentence", 4, [])
    client.submit_action("split", word=4)
    assert get_question(client) == ("split_sentence", 2, [])
    confirm_boundary(client)
    assert get_question(client) is None


def test_start_question_needs_undecided_previous_sentence(project, client):
    store_uncertain_sentences(project, "¶Ven Sr ¶", "¶Gil ven ¶")
    confirm_boundary(client.open_sentence(1))
    assert get_question(client) is None  # nothing precedes the document
    assert get_question(client.open_sentence(2)) == ("join_previous", 1, [])  # and nothing follows it
    assert client.view["boundary_question"]["previous_sentence"] == {"id": 1, "revision": 1}
    client.open_sentence(1).submit_action("save")
    assert get_question(client.open_sentence(2)) is None


def test_second_annotator_is_asked_only_about_tokens(project, app):
    write_setting(project.directory, "queue.double_share", "100")
    store_uncertain_sentences(project, "Ho^la ¶Ana")
    first, second = ApiClient(app), ApiClient(app, "second")
    first.claim_next()
    first.submit_action("save")
    assert get_question(first.open_sentence(1)) is None
    second.claim_next()
    assert get_question(second) == ("split_token", 1, ["Ho", "la"])
    assert second.view["boundary_question"]["open_count"] == 1
