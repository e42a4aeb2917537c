"""Each corpus's thresholds follow its text and its audit, and stored trees follow the thresholds."""

import pytest
from sqlalchemy import select

from tests.factories import (
    NOUN_ATTACHMENT,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    promote_model,
    send_back,
    store_parses,
)
from tests.integration.test_releases import create_release_files
from tests.support import (
    change_min_precision,
    get_state_counts,
    list_stored_sentences,
    make_stub_parse,
)
from treebank.config import AnnotationSettings, write_setting
from treebank.enums import InputKind, ModelState, Reason, Role, State
from treebank.operations.annotation.queue import QueueFilter, claim_next_sentence
from treebank.operations.corpora import deletion
from treebank.operations.pipeline.supervisor import wait_until_parsed
from treebank.operations.revisions import corpus_updates
from treebank.operations.revisions.corpus_updates import try_update_corpus_thresholds
from treebank.operations.revisions.state_changes import set_columns
from treebank.operations.revisions.writer import NewRevision, write_revisions
from treebank.selection.calibration import Calibration
from treebank.selection.dev_results import DevResults
from treebank.selection.rule import TREE_ERROR, Confidence
from treebank.selection.scored_trees import ScoredTrees
from treebank.selection.text_profile import build_text_profile
from treebank.storage.model_files import get_active_model
from treebank.storage.tables.core import ModelRow, SentenceRow, UserRow
from treebank.utils.progress import ignore_progress

CONFIDENCES = (0.88, 0.95, 0.99)
TREES_PER_CONFIDENCE = 40
LIKE_DEV, UNLIKE_DEV = VERB_ATTACHMENT.text, "The committee approved the annual budget on Monday ."


def calibrate_model(project, dev_text, min_precision=90, input_kinds=InputKind):
    """Give the active model dev results in which `CONFIDENCES` are accurate, and set `min_precision`."""
    rows = [
        (5, Confidence(confidence), TREE_ERROR * (index >= 1000 * confidence))
        for confidence in CONFIDENCES
        for index in range(1000)
    ]
    results = dict.fromkeys(input_kinds, DevResults(ScoredTrees.from_rows(rows), word_count=15_000))
    calibration = Calibration(results=results, text_profile=build_text_profile([dev_text] * 200))
    with project.sessions.begin() as session:
        get_active_model(session).calibration = calibration.to_dict()
    assert change_min_precision(project, min_precision) == (0, 0)
    try_update_corpus_thresholds(project.sessions)


@pytest.fixture
def annotator(app, project):
    """An annotator who gets only audits. Corpus 1 has one queued sentence, and corpus 2 the agreed ones."""
    write_setting(project.directory, "splits.held_out", "0")
    fill_queue(project, size=1)
    parses = [make_stub_parse(VERB_ATTACHMENT, confidence=(value + 1e-4) ** 0.2) for value in CONFIDENCES]
    store_parses(project, parses * TREES_PER_CONFIDENCE)
    write_setting(project.directory, "queue.audit_share", "100")
    return ApiClient(app, role=Role.REVIEWER)


def save_tree(session, annotator, sentence, tree):
    users = {"user_id": annotator.id, "annotator_id": annotator.id}
    revision = NewRevision(
        sentence.id, sentence.revision + 1, State.HUMAN, Reason.RESOLVED, tree=tree, **users
    )
    write_revisions(session, [revision])


def audit_trees(project, annotator, count, is_correct):
    """Decide the next `count` audits of the queue, and return their sentence ids."""
    sentence_ids, settings = [], AnnotationSettings(audit_share=100)
    with project.sessions.begin() as session:
        for _ in range(count):
            sentence = claim_next_sentence(
                session, session.get(UserRow, annotator.id), settings, QueueFilter()
            )
            save_tree(session, annotator, sentence, VERB_ATTACHMENT if is_correct else NOUN_ATTACHMENT)
            sentence_ids.append(sentence.id)
    return sentence_ids


def get_precision(annotator):
    return annotator.get_status()["corpora"][1]["precision"]


def count_agreed(project):
    return get_state_counts(project).get("agreed", 0)


def test_confirming_audit_keeps_thresholds_and_replaces_estimate(project, annotator):
    calibrate_model(project, LIKE_DEV)
    assert get_precision(annotator)["summary"] == "94.0% (93.1 to 94.8) assumed from dev"
    audit_trees(project, annotator, 19, is_correct=True)
    audit_trees(project, annotator, 1, is_correct=False)
    try_update_corpus_thresholds(project.sessions)
    assert get_precision(annotator)["summary"] == "95.0% (76.4 to 99.1), audited on 20 trees"
    assert count_agreed(project) == 100


def test_failing_audit_queues_trees_until_it_is_corrected(project, annotator):
    calibrate_model(project, LIKE_DEV)
    sentence_ids = audit_trees(project, annotator, 6, is_correct=False)
    assert count_agreed(project) == 114, "the save itself moves no other tree"
    try_update_corpus_thresholds(project.sessions)
    assert count_agreed(project) <= TREES_PER_CONFIDENCE
    assert get_precision(annotator)["is_stricter"]
    with project.sessions.begin() as session:
        for sentence_id in sentence_ids:
            save_tree(session, annotator, session.get(SentenceRow, sentence_id), VERB_ATTACHMENT)
    try_update_corpus_thresholds(project.sessions)
    assert count_agreed(project) == 114


def test_corpus_unlike_dev_is_stricter_until_audited_and_is_audited_first(project, annotator):
    store_parses(project, [make_stub_parse(VERB_ATTACHMENT, confidence=0.9999)] * 10)  # too short to compare
    calibrate_model(project, UNLIKE_DEV)
    assert get_precision(annotator)["unlike_dev"]
    assert 10 < count_agreed(project) <= 10 + 2 * TREES_PER_CONFIDENCE
    sentence_ids = audit_trees(project, annotator, 50, is_correct=True)
    assert {row.corpus_id for row in list_stored_sentences(project) if row.id in sentence_ids} == {2}
    before = count_agreed(project)
    try_update_corpus_thresholds(project.sessions)
    assert count_agreed(project) > before


def test_corpus_that_accepts_nothing_is_still_audited(project, annotator):
    calibrate_model(project, LIKE_DEV)
    audit_trees(project, annotator, 12, is_correct=False)
    try_update_corpus_thresholds(project.sessions)
    assert count_agreed(project) == 0
    assert get_precision(annotator)["summary"] == (
        "nothing accepted; stricter threshold than on dev; 0 of 12 audited trees correct in all"
    )
    (sentence_id,) = audit_trees(project, annotator, 1, is_correct=True)
    assert list_stored_sentences(project, id=sentence_id)[0].corpus_id == 2
    assert annotator.get_status()["audit"][0]["audited"] == 12, "it was not accepted when it was sampled"


def test_update_skips_locked_sentence_and_finishes_later(project, annotator):
    calibrate_model(project, LIKE_DEV)
    audit_trees(project, annotator, 12, is_correct=False)
    with project.sessions.begin() as session:
        query = select(SentenceRow.id).filter_by(state=State.AGREED).limit(1)
        session.execute(query.with_for_update(key_share=True))
        try_update_corpus_thresholds(project.sessions)
        assert count_agreed(project) == 1
    try_update_corpus_thresholds(project.sessions)
    assert count_agreed(project) == 0


def test_audit_counts_changed_tag_only_if_rule_covers_its_column(project, annotator):
    assert get_precision(annotator)["basis"] == "assumed", "also before the first sweep"
    annotator.claim_next()
    annotator.post_step("tag", word=1, column="lemma", value="we")
    annotator.submit_action("save")
    precisions = []
    for columns in ([], ["upos"], ["upos", "lemma"]):
        with project.sessions.begin() as session:
            set_columns(session, columns)
        precisions.append(annotator.get_status()["audit"][0]["precision"])
    assert precisions == [100, 100, 0]


def test_audited_tree_counts_as_wrong_in_its_original_length_bucket(project, annotator):
    calibrate_model(project, LIKE_DEV)
    audit_trees(project, annotator, 18, is_correct=True)
    annotator.claim_next()
    annotator.submit_action("reject")
    annotator.claim_next()
    annotator.submit_action("split", word=3)  # the bucket of two words accepts nothing
    try_update_corpus_thresholds(project.sessions)
    precision = get_precision(annotator)
    assert (precision["audited"], precision["estimate"]) == (20, 90)


def test_precision_describes_model_that_accepted_the_trees(project, annotator):
    calibrate_model(project, LIKE_DEV)
    change_min_precision(project, 97)
    with project.sessions.begin() as session:
        model = get_active_model(session)
        model.state = ModelState.RETIRED
        session.flush()
        names = ("reason", "options", "trained_on", "scores", "labels", "validity_level", "training_seconds")
        values = {name: getattr(model, name) for name in names}
        session.add(ModelRow(state=ModelState.ACTIVE, calibration=Calibration().to_dict(), **values))
    promote_model(project, lambda _: make_stub_parse(VERB_ATTACHMENT))
    try_update_corpus_thresholds(project.sessions)
    assert count_agreed(project) == TREES_PER_CONFIDENCE, "the new model accepts nothing, so these stay"
    assert get_precision(annotator)["estimate"] == 99


def test_corpus_without_accepted_trees_has_no_precision(project, annotator):
    calibrate_model(project, LIKE_DEV)
    send_back(project, annotator, corpus_id=2)
    assert get_precision(annotator)["summary"] == "nothing accepted"


def test_audit_of_confident_trees_is_discounted_after_threshold_decreases(project, annotator):
    calibrate_model(project, LIKE_DEV)
    change_min_precision(project, 97)
    audit_trees(project, annotator, 20, is_correct=True)
    change_min_precision(project, 0)
    try_update_corpus_thresholds(project.sessions)
    precision = get_precision(annotator)
    assert (precision["basis"], precision["estimate"]) == ("audited", pytest.approx(94, abs=0.1))


def test_precision_from_gold_tokens_is_labeled_for_raw_text(project, annotator):
    calibrate_model(project, LIKE_DEV, input_kinds=[InputKind.TOKENS])
    summary = get_precision(annotator)["summary"]
    assert summary.endswith("assumed from dev; measured on gold tokens, so wrong boundaries are not counted")


def test_release_states_dev_precision_for_input_kind_of_its_trees(project, annotator):
    calibrate_model(project, LIKE_DEV)
    readme = create_release_files(project, "1", despite_faults=True)["README.md"]
    assert "| 1 | 120 | 3,000 | 94.0 (93.1 to 94.8) | lines |" in readme


def test_audit_priority_follows_changed_min_precision(project, annotator):
    calibrate_model(project, LIKE_DEV, min_precision=0)
    audit_trees(project, annotator, 12, is_correct=False)
    try_update_corpus_thresholds(project.sessions)
    change_min_precision(project, 90)
    store_parses(project, [make_stub_parse(VERB_ATTACHMENT, confidence=0.9999)] * 10)
    try_update_corpus_thresholds(project.sessions)
    sentence_ids = audit_trees(project, annotator, 10, is_correct=True)
    assert {row.corpus_id for row in list_stored_sentences(project) if row.id in sentence_ids} == {2}


def test_corpus_that_accepts_nothing_recovers_after_its_priority_ends(project, annotator, monkeypatch):
    monkeypatch.setattr(corpus_updates, "PRIORITY_AUDIT_COUNT", 5)
    calibrate_model(project, LIKE_DEV)
    audit_trees(project, annotator, 5, is_correct=False)
    try_update_corpus_thresholds(project.sessions)
    assert count_agreed(project) == 0
    audit_trees(project, annotator, 90, is_correct=True)
    try_update_corpus_thresholds(project.sessions)
    assert count_agreed(project) > 0


def test_wait_until_parsed_applies_corpus_thresholds(project, annotator):
    calibrate_model(project, LIKE_DEV)
    audit_trees(project, annotator, 12, is_correct=False)
    wait_until_parsed(project, ignore_progress)
    assert count_agreed(project) == 0


def test_update_during_withdrawal_stores_no_evidence(project, annotator, monkeypatch):
    monkeypatch.setattr(
        deletion, "drop_model_files", lambda *_: try_update_corpus_thresholds(project.sessions)
    )
    name = annotator.get_status()["corpora"][1]["name"]
    with project.sessions.begin() as session:
        assert deletion.delete_corpus(session, name, None)["withdrawn"] == 120
