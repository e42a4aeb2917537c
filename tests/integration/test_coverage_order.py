"""The default queue order of a small treebank, with and without a model."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, update

from tests.factories import HIGH_CONFIDENCE, PASSWORD, ApiClient, make_user, store_parses
from tests.integration.test_web import post_form
from tests.support import (
    SEED,
    get_state_counts,
    import_files,
    load_files,
    make_stub_parse,
    make_tree,
    write_file,
)
from treebank.enums import DataSplit, GoldUsage
from treebank.formats import conllu
from treebank.operations.annotation import coverage_order, treebank_size
from treebank.operations.pipeline import reparse_job
from treebank.operations.revisions.thresholds import lock_rule
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.model_files import MODEL_LOCK
from treebank.storage.tables.core import DocumentRow, ReparseBatchRow, SentenceRow
from treebank.trees.sentence import HELD_OUT_KEY_LIMIT, compute_text_key

# Sentences 3 and 4 share the most frequent words, and 5 has the next most frequent.
TEXTS = ["u v", "k l m n o", "a b c d e", "a b c x y", "p q r s t", "a b c d", "a b c e", "p q r", "p q s"]


def make_flat_tree(text, deprel="obl"):
    first, *others = text.split()
    return make_tree(f"{first}/VERB/0/root " + " ".join(f"{form}/NOUN/1/{deprel}" for form in others))


def queue_texts(project, texts=TEXTS):
    store_parses(
        project,
        [
            make_stub_parse(make_flat_tree(text), make_flat_tree(text, "dep"), HIGH_CONFIDENCE)
            for text in texts
        ],
    )


def claim_text(project, annotator, **filters):
    sentence_id = annotator.claim_next(None, **filters)
    with project.sessions() as session:
        return session.get_one(SentenceRow, sentence_id).text


def update_documents(project, corpus_id, **values):
    with project.sessions.begin() as session:
        session.execute(update(DocumentRow).filter_by(corpus_id=corpus_id).values(**values))


def test_default_order_covers_frequent_words_and_then_serves_the_rest(project, app):
    queue_texts(project)
    annotator, claimed_ids = ApiClient(app), []
    while sentence_id := annotator.claim_next(None):
        assert annotator.claim_next(None) == sentence_id
        annotator.submit_action("save", despite_faults=True)
        claimed_ids.append(sentence_id)
    assert claimed_ids == [3, 5, 2, 4, 1, 6, 7, 8, 9]


def test_dev_candidates_are_served_in_key_order_and_never_by_coverage(project, app):
    texts = [
        " ".join(letter * length for length in range(1, 6)) + f" {suffix}"
        for letter in "abcdefghij"
        for suffix in "uvwxyz"
    ]
    queue_texts(project, texts)
    held_out = sorted(
        (text for text in texts if compute_text_key(text) < HELD_OUT_KEY_LIMIT), key=compute_text_key
    )
    annotator, served = ApiClient(app), []
    for _ in range(11):
        served.append(claim_text(project, annotator))
        annotator.submit_action("save", despite_faults=True)
    assert [text for text in served if text in held_out] == served[10:] == held_out[:1]


def test_explicit_order_and_large_treebank_use_document_order(project, app, monkeypatch):
    queue_texts(project)
    first = ApiClient(app)
    assert first.claim_next("document") == 1
    first.submit_action("save", despite_faults=True)
    monkeypatch.setattr(treebank_size, "SMALL_TREEBANK_SENTENCES", 1)
    assert first.claim_next(None) == 2


def test_queue_page_uses_coverage_until_another_order_is_chosen(project, app):
    queue_texts(project)
    make_user(project, password=PASSWORD)
    client = app.test_client()
    post_form(client, "/login", username="first", password=PASSWORD)
    assert '<h1 id="text">a b c d e</h1>' in client.get("/queue").text
    for order, text in (("document", "u v"), ("auto", "a b c d e")):
        post_form(client, "/queue", "/queue", order=order)
        assert f'<h1 id="text">{text}</h1>' in client.get("/queue").text


@pytest.mark.parametrize("has_model", [True, False])
def test_concurrent_annotators_cover_different_words(project, app, tmp_path, has_model):
    if has_model:
        queue_texts(project)
    else:
        load_files(project, write_file(tmp_path / "a.txt", "\n".join(TEXTS)))
    annotators = [ApiClient(app, name) for name in ("first", "second", "third")]
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(lambda annotator: annotator.claim_next(None), annotators)) == [2, 3, 5]


@pytest.mark.parametrize(("action", "body"), [("skip", {}), ("reject", {"revision": 1, "reason": "spam"})])
def test_near_duplicate_of_declined_sentence_is_not_served_next(project, app, action, body):
    queue_texts(project, ["a b c d e", "a b c d e f", "k l m n o"])
    annotator = ApiClient(app)
    assert annotator.claim_next(None) == 1
    annotator.post_action(action, **body)
    assert annotator.claim_next(None) == 3


def test_assignments_corpus_filter_and_splits_apply(project, app):
    for texts in (TEXTS, ["f g", "f g h i j"], ["w z", "w z ä ö ü"]):
        queue_texts(project, texts)
    first, second, third = (ApiClient(app, name) for name in ("first", "second", "third"))
    update_documents(project, 1, split=DataSplit.DEV)
    update_documents(project, 2, assignee_id=first.id)
    assert claim_text(project, second) == "w z ä ö ü"
    assert claim_text(project, first) == "f g"
    update_documents(project, 1, split=DataSplit.TRAIN)
    corpus_name = third.get_status()["corpora"][2]["name"]
    assert claim_text(project, third, corpus=corpus_name) == "w z"


@pytest.mark.parametrize(
    ("split", "use", "expected"),
    [
        (DataSplit.TRAIN, GoldUsage.TREEBANK, "p q r s t"),
        (DataSplit.TEST, GoldUsage.TREEBANK, "a b c d e"),
        (DataSplit.TRAIN, GoldUsage.RELATED, "a b c d e"),
    ],
)
def test_only_own_training_trees_count_as_covered(project, app, tmp_path, split, use, expected):
    seed_path = write_file(tmp_path / "seed.conllu", conllu.encode(make_flat_tree("c b a")))
    import_files(project, seed_path, split=split, use=use)
    queue_texts(project)
    assert claim_text(project, ApiClient(app)) == expected


def test_cold_start_selects_sentence_inside_paragraph_and_queues_only_that_paragraph(project, app, tmp_path):
    text = "Odd words go here first.\n\nHello. We saw the old dog. Bye.\n\nWe saw the dog\n\nThe old dog."
    load_files(project, write_file(tmp_path / "a.txt", text), format="text")
    assert claim_text(project, ApiClient(app)) == "We saw the old dog."
    assert get_state_counts(project) == {"queued": 3, "waiting": 3}
    assert claim_text(project, ApiClient(app, "second")) == "Odd words go here first."


@pytest.mark.parametrize(("sentence_count", "use"), [(50, GoldUsage.TREEBANK), (300, GoldUsage.RELATED)])
def test_cold_start_is_open_with_small_or_related_seed(project, app, tmp_path, sentence_count, use):
    seed = conllu.dumps(conllu.loads(SEED.read_text("utf-8"))[:sentence_count])
    import_files(project, write_file(tmp_path / "seed.conllu", seed), split=DataSplit.TRAIN, use=use)
    load_files(project, write_file(tmp_path / "a.txt", "\n".join(TEXTS).replace("a", "z")))
    annotator = ApiClient(app)
    assert claim_text(project, annotator) == "z b c d e"
    assert "has no relation yet" in annotator.submit_action("save", 422)["error"]


def test_sample_is_bounded_and_reparsed_regardless_of_time_budget(project, app, monkeypatch):
    monkeypatch.setattr(coverage_order, "_SAMPLE_ROWS", 10)
    monkeypatch.setattr(coverage_order, "_MIN_SAMPLE_ROWS", 1)
    monkeypatch.setattr(reparse_job, "_QUEUE_HEAD_SENTENCES", 1)
    queue_texts(project, [" ".join(chr(0x100 + 2 * index) + form for form in "abcde") for index in range(20)])
    with project.sessions.begin() as session:
        sampled_ids = session.scalars(
            select(SentenceRow.id).order_by(SentenceRow.text_key.desc()).limit(10)
        ).all()
        assert sorted(coverage_order.list_sampled_ids(session)) == sorted(sampled_ids)
        reparse_job.schedule_reparse_jobs(session)
        required_ids = session.scalars(select(ReparseBatchRow.sentence_ids).filter_by(is_front=True)).one()
    annotator, claimed_ids = ApiClient(app), []
    for _ in sampled_ids:
        claimed_ids.append(annotator.claim_next(None))
        annotator.submit_action("save", despite_faults=True)
    assert sorted(claimed_ids) == sorted(sampled_ids)
    assert claimed_ids[0] == required_ids[0] and set(claimed_ids) <= set(required_ids)


def test_queue_serves_and_saves_while_promotion_holds_its_locks(project, app):
    queue_texts(project)
    annotator = ApiClient(app)

    def annotate_sentence():
        annotator.claim_next(None)
        annotator.submit_action("save", despite_faults=True)
        return annotator.claim_next(None)

    with ThreadPoolExecutor(1) as pool, project.sessions.begin() as session:
        for lock_name in ("training", MODEL_LOCK):
            acquire_advisory_lock(session, lock_name)
        lock_rule(session, exclusive=True)
        reparse_job.schedule_reparse_jobs(session)
        assert pool.submit(annotate_sentence).result(timeout=20) == 5
