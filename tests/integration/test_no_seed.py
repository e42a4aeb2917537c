"""A project without a seed: rule-based segmentation and the first training."""

from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from tests.factories import ApiClient
from tests.support import (
    SEED,
    export_text,
    get_state_counts,
    import_files,
    list_validator_errors,
    load_files,
    write_file,
)
from treebank.formats import conllu
from treebank.operations.training.datasets import load_datasets, require_sufficient_data
from treebank.operations.training.scheduler import schedule_retraining
from treebank.storage.tables.core import JobRow
from treebank.trees.rule_tokenizer import segment_by_rule
from treebank.trees.sentence import remove_whitespace


@given(st.text(st.characters() | st.sampled_from(" .!?-'\"A\n\u0301\u200d\x1f")), st.booleans())
def test_rule_segmenter_preserves_text_and_offsets(text, split):
    segments = segment_by_rule(text, split)
    assert "".join(form for _, sentence in segments for form in sentence.forms) == remove_whitespace(text)
    assert all(text.startswith(sentence.forms[0], start) for start, sentence in segments)


def test_rule_segmenter_follows_unicode_boundaries():
    segments = segment_by_rule('He said "Don\'t..." It costs 3.50, e.g. here. मैं हूँ। 猫。犬。', True)
    assert ["|".join(sentence.forms) for _, sentence in segments] == [
        'He|said|"|Don\'t|...|"',
        "It|costs|3.50|,|e.g|.|here|.",
        "मैं|हूँ|।",
        "猫|。",
        "犬|。",
    ]


def test_annotator_creates_first_trees_from_unparsed_text(project, app, tmp_path):
    load_files(project, write_file(tmp_path / "a.txt", "Dogs bark. Cats nap.\n\nIt rains."), format="text")
    annotator = ApiClient(app)
    annotator.claim_next()
    assert get_state_counts(project) == {"queued": 2, "waiting": 1}
    assert "“bark” has no relation yet" in annotator.submit_action("save", 422)["error"]
    assert "\t1\tdep\t" in export_text(project, states=("queued",))
    for word, head, deprel, upos in ((2, 0, None, "VERB"), (1, 2, "nsubj", "NOUN"), (3, 2, "punct", "NOUN")):
        annotator.post_step("attach", word=word, head=head, deprel=deprel)
        annotator.post_step("tag", word=word, column="upos", value=upos)
    assert "punct" in annotator.submit_action("save", 422)["faults"][0]["message"]
    annotator.post_step("tag", word=3, column="upos", value="PUNCT")
    annotator.submit_action("save")
    assert "# checked = whole" in export_text(project)
    assert list_validator_errors(export_text(project), level=3) == []


def test_unparsed_text_is_not_queued_when_seed_exists(project, app, tmp_path):
    import_files(project, SEED)
    load_files(project, write_file(tmp_path / "a.txt", "Dogs bark."))
    assert (ApiClient(app).claim_next(), get_state_counts(project)["waiting"]) == (None, 1)


def test_first_training_is_scheduled_automatically_with_held_out_dev(project, app, tmp_path, monkeypatch):
    monkeypatch.setattr("treebank.operations.training.scheduler.FIRST_TRAINING_WORDS", 12)
    monkeypatch.setattr("treebank.operations.training.datasets.MIN_SEED_WORDS", 12)
    load_files(project, write_file(tmp_path / "a.txt", "\n".join(f"Word{number}" for number in range(13))))
    annotator = ApiClient(app)
    for done in range(1, 13):
        annotator.claim_next()
        annotator.post_step("tag", word=1, column="upos", value="NOUN")
        annotator.submit_action("save")
        schedule_retraining(project)
        with project.sessions() as session:
            assert len(session.scalars(select(JobRow).filter_by(kind="retrain")).all()) == (done == 12)
    with project.sessions() as session:
        data = load_datasets(session, datetime.now(UTC))
    require_sufficient_data(data)
    assert (len(data.train), len(data.dev)) == (10, 2)
    seed = conllu.dumps(conllu.loads(SEED.read_text("utf-8"))[:20])
    import_files(project, write_file(tmp_path / "seed-train.conllu", seed))
    with project.sessions() as session:
        assert load_datasets(session, datetime.now(UTC)).dev[2:] == data.dev, "a small seed adds to dev"
