"""Factories for users, parsed sentences and stub models, and an API client."""

from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from sqlalchemy import select

from tests.support import (
    list_pending_batches,
    load_files,
    make_stub_parse,
    make_tree,
    parse_pending,
    write_file,
)
from treebank.enums import JobState, ModelState, Role
from treebank.inference.passages import SentenceResult
from treebank.models.presets import TrainingOptions
from treebank.operations.accounts.users import add_user, issue_token
from treebank.operations.inference.persistence import read_waiting_passages, store_results
from treebank.operations.pipeline import job_runner
from treebank.operations.pipeline.reparse_job import schedule_reparse_jobs
from treebank.operations.revisions import state_changes
from treebank.operations.search import replace
from treebank.operations.search.service import SearchScope
from treebank.search.label_edit import LabelEdit
from treebank.selection.calibration import Calibration
from treebank.selection.length_buckets import LENGTH_BUCKETS
from treebank.selection.metrics import ParseOutcome, tabulate_outcomes
from treebank.selection.selector import Selector
from treebank.storage.model_files import get_active_model
from treebank.storage.tables.core import JobRow, ModelRow, UserRow
from treebank.trees import rule_tokenizer
from treebank.trees.tag_candidates import UposCandidate

PASSWORD = "correct horse"
VERB_ATTACHMENT = make_tree(
    "We/PRON/2/nsubj caught/VERB/0/root fish/NOUN/2/obj with/ADP/5/case nets/NOUN/2/obl"
)
NOUN_ATTACHMENT = make_tree(
    "We/PRON/2/nsubj caught/VERB/0/root fish/NOUN/2/obj with/ADP/5/case nets/NOUN/3/nmod"
)

HIGH_CONFIDENCE = 0.999999  # no question is asked about an agreed arc

_counter = count()


def make_user(project, name="first", role=Role.ANNOTATOR, password=None):
    with project.sessions.begin() as session:
        return add_user(session, name, role, password)


def store_parses(project, parses):
    """Store `parses` as one corpus, as a worker would, under a model without files."""
    name = f"made{next(_counter)}"
    # Placeholder lines, which store_results overwrites, so that `load` does not skip repeated sentences.
    lines = "\n".join(f"{name}-{index}" for index in range(len(parses)))
    load_files(project, write_file(project.directory / f"{name}.txt", lines))
    calibration = Calibration()
    selector = Selector(3, calibration, 0)
    results = iter(
        [SentenceResult(0, parse.sentence, parse, selector.classify_parse(parse))] for parse in parses
    )
    with project.sessions.begin() as session:
        model = get_active_model(session) or ModelRow(
            state=ModelState.ACTIVE,
            reason="made for a test",
            options=TrainingOptions("en", "quick", "none", seed=1).to_dict(),
            trained_on={},
            scores=tabulate_outcomes(
                [ParseOutcome(p.sentence, p, selector.classify_parse(p)) for p in parses]
            ),
            calibration=calibration.to_dict(),
            labels={
                "deprel": ["case", "iobj", "nmod", "nsubj", "obj", "obl", "root"],
                "upos": ["NOUN", "PROPN"],
                "feats": ["Number=Plur", "Number=Sing"],
            },
            validity_level=3,
            training_seconds=0,
        )
        session.add(model)
        session.flush()
        for job_id in list_pending_batches(project):
            waiting = read_waiting_passages(session, job_id)
            store_results(session, model.id, waiting, [next(results) for _ in waiting])
            session.scalar(select(JobRow).filter_by(id=job_id)).state = JobState.DONE


def fill_queue(project, size=3):
    """Queue `size` sentences on which the parsers disagree about the head of word 5."""
    store_parses(
        project, [make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT, HIGH_CONFIDENCE) for _ in range(size)]
    )


def store_agreed_trees(project, *sentences):
    """Store `sentences` as agreed trees with high confidence."""
    store_parses(project, [make_stub_parse(sentence, confidence=HIGH_CONFIDENCE) for sentence in sentences])


class ApiClient:
    """An API client for a new user. `view` is the last sentence view that it received."""

    def __init__(self, app, name="first", role=Role.ANNOTATOR):
        with app.extensions["treebank"].sessions.begin() as session:
            user = add_user(session, name, role, None)
            self.headers, self.id = {"Authorization": f"Bearer {issue_token(user)}"}, user.id
        self.client, self.view = app.test_client(), None

    def send_request(self, method, path, expected_status=(200, 204), **options):
        """Send a request, assert its status code and return the JSON or text body."""
        response = self.client.open(f"/api/v1{path}", method=method, headers=self.headers, **options)
        assert response.status_code in (
            expected_status if isinstance(expected_status, tuple) else [expected_status]
        ), response.text
        return response.json if response.is_json and response.data else response.text

    def claim_next(self, order="document", **filters):
        """Claim the next queued sentence and return its id, or None if the queue is empty.

        If `order` is None, the request has no order.
        """
        body = {"order": order, **filters} if order else filters
        self.view = self.send_request("POST", "/queue/next", json=body) or None
        return self.view and self.view["id"]

    def open_sentence(self, sentence_id):
        self.view = self.send_request("GET", f"/sentences/{sentence_id}")
        return self

    def post_action(self, action, expected_status=(200, 204), **body):
        """POST `body` to the `action` route of the open sentence and update `view`."""
        response_body = self.send_request(
            "POST", f"/sentences/{self.view['id']}/{action}", expected_status, json=body
        )
        if "words" in response_body:
            self.view = response_body
        return response_body

    def submit_action(self, action, expected_status=(200, 204), **body):
        """Call `post_action` with the revision and draft version in `view`, as the editor does."""
        return self.post_action(
            action, expected_status, **{key: self.view[key] for key in ("revision", "version")} | body
        )

    def post_step(self, do, expected_status=200, **step):
        """Append a step of type `do` to the draft of the open sentence."""
        return self.post_action(
            "steps", expected_status, revision=self.view["revision"], step={"do": do, **step}
        )

    def get_history(self, sentence_id):
        """Return the revisions of a sentence, oldest first."""
        return self.send_request("GET", f"/sentences/{sentence_id}/history")["revisions"][::-1]

    def get_status(self):
        return self.send_request("GET", "/status")


def replace_label(project, reviewer, query, key, value, node="word"):
    """Apply a bulk replacement as `reviewer`, and return its id."""
    change = LabelEdit(node=node, key=key, value=value)
    with project.sessions() as session:
        as_of = replace.preview_replacement(session, query, SearchScope(), [change]).as_of
    with project.sessions.begin() as session:
        return replace.replace_labels(
            session, session.get(UserRow, reviewer.id), query, SearchScope(), [change], as_of
        ).id


def undo_replacement(project, reviewer, replacement_id):
    with project.sessions.begin() as session:
        return replace.revert_replacement(session, session.get(UserRow, reviewer.id), replacement_id)


def send_back(project, admin, corpus_id=1):
    with project.sessions.begin() as session:
        return state_changes.requeue_agreed_in_corpus(
            session, session.get(UserRow, admin.id), corpus_id, None
        )


def set_calibration(project, results):
    """Give the active model these `(estimate, is_correct)` results on dev, in every length bucket."""
    with project.sessions.begin() as session:
        get_active_model(session).calibration = {
            "weights": [],
            "results": {bucket.name: results for bucket in LENGTH_BUCKETS},
        }


@contextmanager
def mock_parsers(make_parse):
    """Replace the trained parsers with `make_parse(sentence)`."""

    class Ensemble:
        segmenter = SimpleNamespace(
            segment=lambda texts, split: [rule_tokenizer.segment_by_rule(text, split) for text in texts]
        )

        def parse(self, sentences, baselines):
            return [make_parse(sentence) for sentence in sentences]

    with patch.object(job_runner, "load_ensemble", lambda *_: Ensemble()):
        yield


def promote_model(project, make_parse):
    """Parse the queue and the agreed trees again, as after a promotion."""
    with project.sessions.begin() as session:
        schedule_reparse_jobs(session)
    with mock_parsers(make_parse):
        parse_pending(project)


def make_tagged_parse(lemma="bank", upos_probability=0.6):
    """Return a queued parse of "They saw banks". The UPOS of "saw" and the lemma of "banks" are uncertain."""
    tree = make_tree("They/PRON/2/nsubj saw/VERB/0/root banks/NOUN/2/obj")
    other = tree.with_tree(tree.heads, ["nsubj", "root", "iobj"])
    for word, (word_lemma, feats) in zip(
        tree.words, [("they", "_"), ("see", "Tense=Past"), (lemma, "Number=Plur")], strict=True
    ):
        word.lemma, word.feats = word_lemma, feats
    parse = make_stub_parse(tree, other, HIGH_CONFIDENCE)
    parse.tag_candidates = [
        {"PRON": UposCandidate(1.0, "_", {"_": 1.0}, {"they": 1.0})},
        {
            "VERB": UposCandidate(upos_probability, "_", {"Tense=Past": 1.0}, {"see": 1.0}),
            "NOUN": UposCandidate(1 - upos_probability, "NN", {"Number=Sing": 1.0}, {"saw": 1.0}),
        },
        {"NOUN": UposCandidate(1.0, "_", {"Number=Plur": 1.0}, {lemma: 0.5, "banks": 0.4})},
    ]
    return parse
