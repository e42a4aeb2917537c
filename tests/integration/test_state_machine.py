"""Random sequences of ordinary actions by several users, on real PostgreSQL, with mock parsers.

Every word form is unique, except in one repeated sentence, so a form identifies its word in any export.
The environment variables STATE_MACHINE_STEPS and STATE_MACHINE_SEED make a longer or another run.
"""

import json
import math
import os
import random
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from sqlalchemy import select

from tests.factories import ApiClient, mock_parsers, replace_label, send_back, undo_replacement
from tests.fixtures.database import open_new_project
from tests.support import (
    change_min_precision,
    export_text,
    import_files,
    load_files,
    make_stub_parse,
    parse_pending,
    write_file,
)
from treebank.config import write_setting
from treebank.enums import TIERS, DataSplit, ExportFormat, ModelState, Reason, Role, State
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.operations.annotation.assignments import assign_documents
from treebank.operations.corpora.deletion import delete_corpus
from treebank.operations.revisions.corpus_updates import try_update_corpus_thresholds
from treebank.operations.revisions.thresholds import Origin, get_rule, read_calibrations
from treebank.operations.training.registry import apply_promotion_decision
from treebank.operations.training.validation import PromotionDecision
from treebank.selection.length_buckets import LENGTH_BUCKETS, get_length_bucket
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import CORPUS_ORDER, IS_CURRENT_REVISION, list_corpora
from treebank.storage.tables.core import ModelRow, RevisionRow, SentenceRow, UserRow
from treebank.trees.sentence import Sentence as Tree
from treebank.web.app import create_app

STEP_COUNT = int(os.environ.get("STATE_MACHINE_STEPS", 200))
STEPS_PER_EXAMPLE = 50
REPEATED_SENTENCE = "again again"
ACCEPTED_OR_REFUSED = (200, 204, 409, 422)
RELATIONS = ("nmod", "obl", "dep", "nsubj")  # two subjects break a guideline

indexes = st.integers(0, 255)
user_names = st.sampled_from(["first", "second", "reviewer"])
edits = st.lists(st.tuples(st.sampled_from(["arc", "lemma", "feats"]), indexes, indexes), max_size=2)
replacements = st.tuples(st.sampled_from(["deprel", "lemma", "Number"]), indexes, st.booleans())
action_counts = Counter()


def make_parse(sentence, model_id):
    """Return a parse that depends only on the words and the model."""
    rng = random.Random(f"{sentence.forms} {model_id}")
    size = len(sentence.words)
    heads = [0] + [rng.choice([1, 1, 1, word_id - 1]) for word_id in range(2, size + 1)]
    first = sentence.with_tree(heads, ["root"] + [rng.choice(["nmod"] * 5 + ["obl"]) for _ in heads[1:]])
    for word in first.words:
        word.lemma, word.upos = f"model{model_id}", "NOUN"
    second = first.with_tree(heads, [*first.deprels[:-1], "dep"]) if size > 1 and rng.random() < 0.3 else None
    return make_stub_parse(first, second, rng.choice([0.85, 0.95, 0.999]))


def get_threshold(model_id, min_precision):
    """Return the threshold that `make_model`'s results on dev give."""
    return {0: 0, 90: 0.8 if model_id % 2 else 0.7, 100: math.inf}[min_precision]


def make_model(model_id):
    results = [(get_threshold(model_id, 90), True)] * 50 + [(0.1, False)] * 50
    calibration = {"weights": [], "results": {bucket.name: results for bucket in LENGTH_BUCKETS}}
    return ModelRow(
        id=model_id,
        state=ModelState.REJECTED,
        reason="",
        options={},
        trained_on={},
        scores={},
        labels={},
        calibration=calibration,
        validity_level=3,
        training_seconds=0,
    )


def get_cells(tree):
    """Return the tree's values by `(form, column)`. An arc is the head's form and the relation."""
    cells = {}
    for word in tree.words:
        cells[word.form, "arc"] = (tree.forms[word.head - 1] if word.head else None, word.deprel)
        cells[word.form, "lemma"], cells[word.form, "feats"] = word.lemma, word.feats
    return {key: value for key, value in cells.items() if key[0] not in REPEATED_SENTENCE}


class TeamMachine(RuleBasedStateMachine):
    def __init__(self, open_new_project):
        super().__init__()
        self.exit_stack = ExitStack()
        self.project = self.exit_stack.enter_context(open_new_project())
        for key, value in (("queue.audit_share", 30), ("queue.double_share", 50), ("splits.held_out", 25)):
            write_setting(self.project.directory, key, str(value))
        app = create_app(self.project)
        app.testing = True
        roles = {"first": Role.ANNOTATOR, "second": Role.ANNOTATOR, "reviewer": Role.ADMIN}
        self.users = {name: ApiClient(app, name, role) for name, role in roles.items()}
        self.form_numbers, self.model_id, self.min_precision = count(), 0, 0
        self.text_lines, self.gold_trees, self.replacement_ids = [], [], []
        self.stored_forms, self.gold_forms, self.decided_forms = set(), set(), set()
        self.manual_values = {}  # by `(form, column)`: what a user set, and only a user may change

    def teardown(self):
        self.exit_stack.close()

    def read_rows(self):
        """Return the current revision and tree of each parsed sentence that is not joined to another."""
        query = (
            select(RevisionRow)
            .join(SentenceRow, IS_CURRENT_REVISION)
            .where(RevisionRow.reason != Reason.JOINED)
        )
        with self.project.sessions() as session:
            return [
                (row, conllu.decode(row.conllu)) for row in session.scalars(query.order_by(*CORPUS_ORDER))
            ]

    def read_corpus_threshold(self, revision, word_count):
        """Return the threshold of the revision's corpus, which only a failed audit raises above dev's."""
        with self.project.sessions() as session:
            origin = Origin(session.get(SentenceRow, revision.sentence_id).corpus_id, revision.model_id)
            (calibration,) = read_calibrations(session, get_rule(session), [origin]).values()
        threshold = calibration.thresholds[get_length_bucket(word_count)]
        dev_threshold = get_threshold(revision.model_id, self.min_precision)
        has_failed_audit = calibration.evidence and not calibration.evidence.audits.find_correct(()).all()
        assert threshold >= dev_threshold if has_failed_audit else threshold == dev_threshold
        action_counts["raised threshold"] += threshold > dev_threshold
        return threshold

    def read_cells(self):
        return {key: value for _, tree in self.read_rows() for key, value in get_cells(tree).items()}

    def count_stored_forms(self):
        with self.project.sessions() as session:
            texts = session.scalars(select(SentenceRow.text).where(SentenceRow.joined_at.is_(None)))
            return Counter(form for text in texts for form in text.split() if form not in REPEATED_SENTENCE)

    def forget_changed_values(self, may_change=lambda key: True):
        cells = self.read_cells()
        for key, value in list(self.manual_values.items()):
            if cells.get(key) != value and may_change(key):
                del self.manual_values[key]

    def make_forms(self):
        number = next(self.form_numbers)
        return [f"w{number}{letter}" for letter in "abcd"[: 3 + number % 2]]

    def open_sentence(self, name, index):
        rows = self.read_rows()
        return rows and self.users[name].open_sentence(rows[index % len(rows)][0].sentence_id)

    def post(self, user, action, **body):
        is_done = "error" not in user.submit_action(action, ACCEPTED_OR_REFUSED, **body)
        action_counts[action if is_done else f"{action} refused"] += 1
        return is_done

    def edit_and_decide(self, user, edits, action):
        """Edit the open sentence, then save it, reject it or leave the draft."""
        for column, word_index, value_index in edits:
            size = len(user.view["words"])
            word_id = word_index % size + 1
            if column == "arc" and word_id > 1:
                step = {
                    "do": "attach",
                    "head": value_index % (word_id - 1) + 1,
                    "deprel": RELATIONS[value_index % 4],
                }
            elif column == "feats":
                step = {"do": "tag", "column": "feats", "value": f"Case={('Nom', 'Acc')[value_index % 2]}"}
            else:
                step = {"do": "tag", "column": "lemma", "value": f"typed{value_index % 3}"}
            user.post_step(expected_status=ACCEPTED_OR_REFUSED, word=word_id, **step)
            column = step.get("column", "arc")
            user.edited_keys = {
                *getattr(user, "edited_keys", ()),
                (user.view["words"][word_id - 1]["form"], column),
            }
        view, before = user.view, self.read_rows()
        options = {"despite_faults": True, "checked_whole": action == "review"} if action != "reject" else {}
        if action == "leave" or not self.post(user, "reject" if action == "reject" else "save", **options):
            return
        shown = get_cells(conllu.decode(view["conllu"]))
        keys = getattr(user, "edited_keys", set()) & shown.keys()
        user.edited_keys = getattr(user, "edited_keys", set()) - keys
        old, new = (
            next(row for row, _ in rows if row.sentence_id == view["id"])
            for rows in (before, self.read_rows())
        )
        if new.number == old.number:
            action_counts["second opinion or unchanged gold"] += 1
            return
        assert get_cells(conllu.decode(new.conllu)) == shown, "something else was saved than what was shown"
        action_counts["audit"] += old.state == State.AGREED and view["state"] == State.QUEUED
        action_counts["adjudication"] += bool(view["dispute"])
        self.decided_forms.update(form for form, _ in shown)
        if view["dispute"]:
            self.forget_changed_values(lambda key: key in shown)
        self.forget_changed_values(lambda key: key in keys)
        self.manual_values |= {key: shown[key] for key in keys}

    @initialize(min_precision=st.sampled_from([0, 90]))
    def start_project(self, min_precision):
        self.promote_model()
        self.set_min_precision(min_precision)
        self.load_text(7, "lines", is_prepended=False)
        self.run_worker()

    @rule(
        line_count=st.integers(0, 3),
        format=st.sampled_from(["lines", "lines", "text"]),
        is_prepended=st.booleans(),
    )
    def load_text(self, line_count, format, is_prepended):
        """Load the one raw file, which grows at either end, or a new file that has the repeated sentence."""
        lines = [" ".join(self.make_forms()) for _ in range(line_count)]
        if line_count == 3:
            name, lines = f"text{next(self.form_numbers)}.txt", [*lines, REPEATED_SENTENCE]
        else:
            self.text_lines = lines + self.text_lines if is_prepended else self.text_lines + lines
            name, lines = "text.txt", self.text_lines
        load_files(self.project, write_file(self.project.directory / name, "\n\n".join(lines)), format=format)
        self.stored_forms.update(form for line in lines for form in line.split() if line != REPEATED_SENTENCE)
        action_counts["load"] += 1

    @rule(has_ids=st.booleans(), split=st.sampled_from([None, DataSplit.DEV]))
    def import_gold(self, has_ids, split):
        self.gold_trees.insert(0, make_parse(Tree.of_forms(self.make_forms()), "gold").sentence)
        for tree in self.gold_trees:
            tree.comments = [f"# sent_id = {tree.forms[0]}", f"# text = {tree.text}"] if has_ids else []
        with suppress(TreebankError):
            import_files(
                self.project,
                write_file(self.project.directory / "gold.conllu", conllu.dumps(self.gold_trees)),
                split=split,
            )
            forms = {form for tree in self.gold_trees for form in tree.forms}
            self.stored_forms |= forms
            self.gold_forms |= forms
            action_counts["import"] += 1

    @rule(output=st.sampled_from([ExportFormat.CONLLU, ExportFormat.CONLLX]))
    def import_own_export(self, output):
        text = export_text(self.project, states=(*TIERS, State.QUEUED), output=output)
        with suppress(TreebankError):
            import_files(self.project, write_file(self.project.directory / f"export.{output}", text))
        action_counts["import of own export"] += 1

    @rule()
    def run_worker(self):
        with mock_parsers(lambda sentence: make_parse(sentence, self.model_id)):
            parse_pending(self.project)

    @rule()
    def run_sweep(self):
        try_update_corpus_thresholds(self.project.sessions)

    @rule(line_count=st.integers(1, 3), min_precision=st.sampled_from([0, 90]), is_promoted=st.booleans())
    def change_rule_during_load(self, line_count, min_precision, is_promoted):
        self.load_text(line_count, "lines", is_prepended=False)
        if is_promoted:
            self.promote_model()

        def parse_after_change(sentence):
            if self.min_precision != min_precision:
                self.set_min_precision(min_precision)
            return make_parse(sentence, self.model_id)

        with mock_parsers(parse_after_change):
            parse_pending(self.project)

    @rule(name=user_names, edits=edits, action=st.sampled_from(["save", "save", "review", "reject", "leave"]))
    def work_on_queue(self, name, edits, action):
        """The queue hands out disagreements, audits and second opinions."""
        if self.users[name].claim_next():
            self.edit_and_decide(self.users[name], edits, action)

    @rule(
        first_edits=edits, second_edits=edits, replacement=st.none() | replacements, side=st.none() | indexes
    )
    def annotate_twice(self, first_edits, second_edits, replacement, side):
        self.work_on_queue("first", first_edits, "save")
        if replacement:
            self.replace(replacement)
        self.work_on_queue("second", second_edits, "save")
        if side is not None:
            self.adjudicate(side % 2)

    @rule(name=user_names, index=indexes, edits=edits, action=st.sampled_from(["save", "review", "leave"]))
    def edit_sentence(self, name, index, edits, action):
        if user := self.open_sentence(name, index):
            self.edit_and_decide(user, edits, action)

    @rule(name=user_names, edits=edits)
    def save_from_stale_page(self, name, edits):
        user = self.users[name]
        if user.view and any(row.sentence_id == user.view["id"] for row, _ in self.read_rows()):
            self.edit_and_decide(user, edits, "save")

    @rule(side_index=st.integers(0, 1))
    def adjudicate(self, side_index):
        reviewer = self.users["reviewer"]
        for row, _ in self.read_rows():
            if row.annotator_id and (dispute := reviewer.open_sentence(row.sentence_id).view["dispute"]):
                reviewer.post_step("take", name=dispute[side_index]["annotator"])
                self.edit_and_decide(reviewer, [], "save")
                return

    @rule(name=user_names, index=indexes, number_index=indexes)
    def restore_revision(self, name, index, number_index):
        revised_ids = [row.sentence_id for row, _ in self.read_rows() if row.number > 1]
        if revised_ids:
            user = self.users[name].open_sentence(revised_ids[index % len(revised_ids)])
            if self.post(user, "restore", number=number_index % user.view["revision"] + 1):
                self.forget_changed_values()

    @rule(name=user_names, index=indexes, word=st.integers(1, 5))
    def split_or_join(self, name, index, word):
        """Only an arc to the root or to another sentence, and what a draft has edited, may change."""
        if not (user := self.open_sentence(name, index)):
            return
        action, body = ("split", {"word": word}) if word > 2 else ("join", {"include_settled": True})
        if self.post(user, action, **body):
            sentence_ids = {form: row.sentence_id for row, tree in self.read_rows() for form in tree.forms}
            arcs = {form: value for (form, column), value in self.manual_values.items() if column == "arc"}
            cut_forms = {
                form for form, (head, _) in arcs.items() if sentence_ids.get(head) != sentence_ids[form]
            }
            edited_keys = getattr(user, "edited_keys", ())
            self.forget_changed_values(
                lambda key: key in edited_keys or (key[1] == "arc" and key[0] in cut_forms)
            )

    @rule(index=indexes)
    def check_join_and_split_restore_export(self, index):
        if not (user := self.open_sentence("reviewer", index)) or getattr(user, "edited_keys", None):
            return
        before, size = self.read_cells(), len(user.view["words"])
        states = [(row.state, row.annotator_id, row.checked_whole) for row, _ in self.read_rows()]
        if self.post(user, "join", include_settled=True):
            assert self.post(user, "split", word=size + 1)
            assert self.read_cells() == before
            assert [(row.state, row.annotator_id, row.checked_whole) for row, _ in self.read_rows()] == states

    def apply_replacement(self, key, value_index, is_narrow):
        values = {"deprel": RELATIONS, "lemma": ("one", "two", "three"), "Number": ("Sing", "Plur", "")}[key]
        query = "* -[nmod|dep]-> word" if is_narrow else "* -[^root]-> word"
        with suppress(TreebankError):  # nothing to replace
            return replace_label(
                self.project, self.users["reviewer"], query, key, values[value_index % len(values)]
            )

    @rule(replacement=replacements)
    def replace(self, replacement):
        before = self.read_cells()
        if replacement_id := self.apply_replacement(*replacement):
            self.replacement_ids.append(replacement_id)
            self.manual_values |= {
                key: value for key, value in self.read_cells().items() if value != before[key]
            }
            action_counts["replace"] += 1

    @rule(index=indexes)
    def undo(self, index):
        if self.replacement_ids:
            replacement_id = self.replacement_ids.pop(index % len(self.replacement_ids))
            undo_replacement(self.project, self.users["reviewer"], replacement_id)
            self.forget_changed_values()
            action_counts["undo"] += 1

    @rule(replacements=st.lists(replacements, min_size=1, max_size=3), rng=st.randoms(use_true_random=False))
    def check_undo_restores_export(self, replacements, rng):
        before = export_text(self.project, states=(*TIERS, State.QUEUED), output=ExportFormat.JSONL)
        ids = [
            replacement_id for change in replacements if (replacement_id := self.apply_replacement(*change))
        ]
        for min_precision in (100, self.min_precision) if rng.random() < 0.5 else ():
            change_min_precision(self.project, min_precision)
        for replacement_id in rng.sample(ids, len(ids)):
            undo_replacement(self.project, self.users["reviewer"], replacement_id)
        assert export_text(self.project, states=(*TIERS, State.QUEUED), output=ExportFormat.JSONL) == before
        action_counts["replace and undo"] += len(ids)

    def select_corpus(self, index):
        with self.project.sessions() as session:
            corpora = list_corpora(session)
        return corpora[index % len(corpora)] if corpora else None

    @rule(index=indexes, name=st.none() | user_names)
    def assign_corpus(self, index, name):
        if corpus := self.select_corpus(index):
            with self.project.sessions.begin() as session:
                assign_documents(session, corpus.id, None, name and session.get(UserRow, self.users[name].id))
            for other in (user for other_name, user in self.users.items() if name not in (None, other_name)):
                assert other.claim_next(corpus=corpus.name) is None
            action_counts["assign"] += 1

    @rule(index=indexes)
    def send_corpus_back(self, index):
        if corpus := self.select_corpus(index):
            action_counts["send back"] += bool(send_back(self.project, self.users["reviewer"], corpus.id))

    @rule(min_precision=st.sampled_from([0, 0, 90, 100]))
    def set_min_precision(self, min_precision):
        self.min_precision = min_precision
        action_counts["minimum precision"] += any(change_min_precision(self.project, min_precision))

    @rule()
    def promote_model(self):
        self.model_id += 1
        with self.project.sessions.begin() as session:
            current = get_active_model(session)
            session.add(model := make_model(self.model_id))
            session.flush()
            apply_promotion_decision(
                session, model, PromotionDecision(True, "promoted by a test"), current, None
            )
        action_counts["promotion"] += 1

    @rule(index=indexes, work=st.sampled_from(["keep", "keep", "discard"]))
    def withdraw_corpus(self, index, work):
        if corpus := self.select_corpus(index):
            with self.project.sessions.begin() as session:
                delete_corpus(session, corpus.name, work)
            remaining_forms = set(self.count_stored_forms())
            assert work == "discard" or self.decided_forms <= remaining_forms
            self.stored_forms &= remaining_forms
            self.decided_forms &= remaining_forms
            self.forget_changed_values(lambda key: work == "discard" and key[0] not in remaining_forms)
            action_counts["withdraw"] += 1

    @invariant()
    def check_each_sentence_is_stored_once(self):
        action_counts["steps"] += 1
        assert self.count_stored_forms() == Counter(self.stored_forms)

    @invariant()
    def check_trees(self):
        cells = {}
        for row, tree in self.read_rows():
            cells |= get_cells(tree)
            forms = set(tree.forms) - {"again"}
            if row.state == State.GOLD:
                assert set(tree.forms) <= self.gold_forms, "a parser's tree is gold"
            elif row.state == State.HUMAN:
                assert forms <= self.decided_forms | self.gold_forms, "a parser's tree is human"
            elif row.state == State.AGREED or row.reason == Reason.LOW_CONFIDENCE:
                is_confident = row.confidence >= self.read_corpus_threshold(row, len(tree.words))
                assert is_confident == (row.state == State.AGREED), "a tree breaks the minimum precision"
        assert {key: cells.get(key) for key in self.manual_values} == self.manual_values

    @invariant()
    def check_no_held_out_text_is_in_train(self):
        options = {"states": (*TIERS, State.QUEUED), "output": ExportFormat.JSONL}
        records = map(json.loads, export_text(self.project, **options).splitlines())
        held_out_texts = {record["text"] for record in records if record["split"] != DataSplit.TRAIN}
        train = map(json.loads, export_text(self.project, split=DataSplit.TRAIN, **options).splitlines())
        assert held_out_texts.isdisjoint(record["text"] for record in train)


def test_no_sequence_of_actions_loses_doubles_or_mislabels_work(database_server, empty_template, tmp_path):
    numbers = count()

    def open_next_project():
        return open_new_project(tmp_path / f"project{next(numbers)}", database_server, empty_template)

    @seed(int(os.environ.get("STATE_MACHINE_SEED", 0)))
    def make_machine():
        return TeamMachine(open_next_project)

    options = settings(
        max_examples=STEP_COUNT // STEPS_PER_EXAMPLE,
        stateful_step_count=STEPS_PER_EXAMPLE,
        derandomize=False,
        phases=[Phase.generate],  # each example needs a database, so shrinking would take many minutes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(make_machine, settings=options)
    print(dict(sorted(action_counts.items())))
    assert action_counts["save"] > 0
