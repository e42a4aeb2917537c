"""The minimum precision and its columns are stored once, in the database, and every tree obeys them."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import pytest

from tests.factories import (
    VERB_ATTACHMENT,
    ApiClient,
    mock_parsers,
    promote_model,
    replace_label,
    set_calibration,
    store_parses,
)
from tests.support import (
    change_min_precision,
    export_text,
    get_state_counts,
    list_stored_sentences,
    load_files,
    make_stub_parse,
    parse_pending,
    run_cli,
    write_file,
)
from tests.unit.selection.test_calibration import sample_parses
from treebank.config import write_setting
from treebank.enums import InputKind, Role
from treebank.errors import TreebankError
from treebank.operations.admin.configuration import COLUMNS, get_setting, set_setting
from treebank.project import create_project
from treebank.selection.calibration import Calibration
from treebank.selection.dev_results import DevResults
from treebank.selection.rule import Confidence
from treebank.selection.scored_trees import ScoredTrees
from treebank.storage.model_files import get_active_model
from treebank.storage.segmentations import read_segmentation
from treebank.storage.sentences import get_current_revision
from treebank.storage.tables.core import SentenceRow
from treebank.trees.segmentation import SegmentationEvidence, UncertainBoundary
from treebank.trees.sentence import Sentence

CONFIDENT_FROM_80 = [(0.8, True)] * 50 + [(0.5, False)] * 50


def make_uncertain_parse(_=None):
    return make_stub_parse(deepcopy(VERB_ATTACHMENT), confidence=0.9)  # 0.59 for the whole tree


@pytest.fixture
def accepted(project):
    """Four agreed trees that a minimum precision of 90 would queue."""
    store_parses(project, [make_uncertain_parse() for _ in range(4)])
    set_calibration(project, CONFIDENT_FROM_80)
    return project


@pytest.mark.parametrize(("old", "new", "state"), [(0, 90, "queued"), (90, 0, "agreed")])
def test_batch_in_flight_obeys_new_value(accepted, tmp_path, old, new, state):
    change_min_precision(accepted, old)
    load_files(accepted, write_file(tmp_path / "more.txt", "We caught cod with nets"))
    with mock_parsers(lambda _: change_min_precision(accepted, new) and make_uncertain_parse()):
        parse_pending(accepted)
    assert get_state_counts(accepted) == {state: 5}


def test_claimed_drafted_flagged_and_replaced_trees_obey_it_and_no_work_is_lost(app, accepted):
    drafter, flagger = (
        ApiClient(app, "first").open_sentence(1),
        ApiClient(app, "second", Role.REVIEWER).open_sentence(2),
    )
    replace_label(accepted, flagger, "nets", "lemma", "net")
    drafter.open_sentence(1).post_step("attach", word=5, head=3, deprel="nmod")
    flagger.post_action("notes", text="odd", flag=True)
    assert change_min_precision(accepted, 90) == (0, 4)
    assert flagger.claim_next() == 1
    assert change_min_precision(accepted, 0) == (4, 0)
    assert change_min_precision(accepted, 90) == (0, 4)
    flagger.post_action("skip")
    drafter.submit_action("save")
    word = drafter.open_sentence(1).view["words"][4]
    assert (word["deprel"], word["lemma"], get_state_counts(accepted)) == (
        "nmod",
        "net",
        {"human": 1, "queued": 3},
    )


def test_second_machine_neither_overwrites_nor_misreports_it(accepted, tmp_path):
    other = tmp_path / "other"
    create_project(other, "en", accepted.settings.database_url)
    write_setting(other, "selection.min_precision", "95")
    result = run_cli(other, "load", write_file(tmp_path / "more.txt", "Dogs bark"))
    assert "is ignored: the project's value is 0" in result.stderr
    assert float(run_cli(other, "config", "selection.min_precision").stdout) == 0
    assert get_state_counts(accepted) == {"agreed": 4, "waiting": 1}
    assert "4 newly queued" in run_cli(other, "config", "selection.min_precision", "90").stderr
    assert "min_precision" not in (other / "treebank.toml").read_text()
    assert get_state_counts(accepted) == {"queued": 4, "waiting": 1}


def store_calibration(project, calibration):
    with project.sessions.begin() as session:
        get_active_model(session).calibration = calibration.to_dict()


def load_and_parse(project, path, format, make_parse):
    load_files(project, write_file(path, f"We caught {path.stem} with nets"), format=format)
    with mock_parsers(make_parse):
        parse_pending(project)
    return list_stored_sentences(project)[-1].id


def make_confident_parse(sentence, **changes):
    """Return a parse of `sentence` with a tree confidence of about 0.99."""
    tree = sentence.with_tree(VERB_ATTACHMENT.heads, VERB_ATTACHMENT.deprels)
    for word, tagged in zip(tree.words, VERB_ATTACHMENT.words, strict=True):
        word.upos = tagged.upos
    return replace(make_stub_parse(tree, confidence=0.998), **changes)


def get_reason(project, sentence_id):
    with project.sessions() as session:
        return get_current_revision(session, session.get(SentenceRow, sentence_id)).reason


def test_columns_setting_moves_stored_trees_without_retraining(accepted, tmp_path):
    change_min_precision(accepted, 90)
    store_calibration(accepted, Calibration.fit(sample_parses(1, 400)))
    for name, confidence in (("cod", 0.999), ("eels", 0.5)):
        make_parse = partial(make_confident_parse, tag_confidences={"lemma": [confidence, 1, 1, 1, 1]})
        load_and_parse(accepted, tmp_path / f"{name}.txt", "tokens", make_parse)
    assert get_state_counts(accepted) == {"agreed": 2, "queued": 4}
    assert "0 newly accepted, 1 newly queued" in set_setting(accepted.directory, COLUMNS, "lemma, UPOS")
    assert get_setting(accepted.directory, COLUMNS) == "upos,lemma"
    assert [row.text for row in list_stored_sentences(accepted, state="agreed")] == [
        "We caught cod with nets"
    ]
    with pytest.raises(TreebankError, match="any of upos, feats and lemma"):
        set_setting(accepted.directory, COLUMNS, "xpos")
    assert "1 newly accepted, 0 newly queued" in set_setting(accepted.directory, COLUMNS, "none")


def test_reparse_replaces_agreed_tree_whose_selected_column_differs(accepted):
    store_calibration(accepted, Calibration.fit(sample_parses(1, 400)))

    def parse_with_lemma(sentence, lemma):
        parse = make_confident_parse(sentence, tag_confidences={"lemma": [0.999] * 5})
        parse.sentence.words[0].lemma = lemma
        return parse

    change_min_precision(accepted, 90)
    set_setting(accepted.directory, COLUMNS, "lemma")
    for lemma in ("old", "new"):
        promote_model(accepted, partial(parse_with_lemma, lemma=lemma))
    assert get_state_counts(accepted) == {"agreed": 4}
    assert export_text(accepted).count("\tWe\tnew\t") == 4


def test_corpus_gets_threshold_of_its_input_kind(accepted, tmp_path):
    results = {
        kind: DevResults(ScoredTrees.from_rows([(5, Confidence(threshold), 0)] * 50))
        for kind, threshold in ((InputKind.TOKENS, 0.9), (InputKind.LINES, 0.95), (InputKind.TEXT, 0.999))
    }
    store_calibration(accepted, Calibration(results=results))
    sentence_ids = [
        load_and_parse(accepted, tmp_path / f"{format}.txt", format, make_confident_parse)
        for format in ("tokens", "lines", "text")
    ]
    change_min_precision(accepted, 90)
    assert [get_reason(accepted, key) for key in sentence_ids] == ["agreement", "agreement", "unsure"]


@pytest.mark.parametrize(
    ("disputed_ids", "reason_at_0", "reason_at_90"),
    [([], "agreement", "unsure"), ([5], "boundary", "boundary")],
)
def test_boundary_evidence_outlasts_reparse(accepted, tmp_path, disputed_ids, reason_at_0, reason_at_90):
    evidence = SegmentationEvidence(
        [1] * 5, 0.5, False, [], disputed_ids, [UncertainBoundary("sentence", 19)]
    )

    def parse_with_evidence(sentence):
        sentence.segmentation = evidence
        return make_confident_parse(sentence)

    sentence_id = load_and_parse(accepted, tmp_path / "cod.txt", "text", parse_with_evidence)
    assert get_reason(accepted, sentence_id) == reason_at_0
    change_min_precision(accepted, 90)
    assert get_reason(accepted, sentence_id) == reason_at_90
    promote_model(accepted, make_confident_parse)
    assert (get_reason(accepted, sentence_id), get_reason(accepted, 1)) == (reason_at_90, "agreement")
    with accepted.sessions() as session:
        assert (
            read_segmentation(
                session, sentence_id, Sentence.of_forms(["We", "caught", "cod", "with", "nets"])
            )
            == evidence
        )
        assert read_segmentation(session, sentence_id, VERB_ATTACHMENT) is None
