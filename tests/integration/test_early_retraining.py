"""The schedule and the budget of retraining while the treebank is small."""

import pytest
from sqlalchemy import func, select, update

from tests.factories import (
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    store_agreed_trees,
)
from tests.support import SEED, import_files, load_files, write_file
from treebank.config import read_setting, write_setting
from treebank.enums import DataSplit, GoldUsage, JobKind, JobState
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.models.presets import TrainingOptions, make_training_configs, make_warm_start_configs
from treebank.operations.admin.status import get_project_status
from treebank.operations.annotation import treebank_size
from treebank.operations.training import budget_cap
from treebank.operations.training.planner import plan_training
from treebank.operations.training.scheduler import (
    count_sentences_until_retraining,
    request_training,
    schedule_retraining,
)
from treebank.storage.tables.core import JobRow

SEED_TREES = conllu.loads(SEED.read_text("utf-8"))
STANDARD = TrainingOptions("en", "standard", "auto", 1)


def import_trees(project, start, stop, split=DataSplit.TRAIN, **options):
    path = write_file(project.directory / f"trees{start}.conllu", conllu.dumps(SEED_TREES[start:stop]))
    import_files(project, path, split=split, **options)


def add_job(project, kind=JobKind.TRAIN):
    """Store a training job that has just finished, and return it."""
    with project.sessions.begin() as session:
        job = JobRow(kind=kind, state=JobState.DONE, treebank_size=0, finished_at=func.now())
        session.add(job)
        session.flush()
        session.refresh(job)
        return job


def annotate_sentences(annotator, sentence_count):
    for _ in range(sentence_count):
        annotator.claim_next()
        annotator.submit_action("save")


def run_scheduler(project):
    """Run the scheduler, finish any job that it creates, and return whether it created one."""
    schedule_retraining(project)
    with project.sessions.begin() as session:
        pending = update(JobRow).filter_by(kind=JobKind.RETRAIN, state=JobState.PENDING)
        return session.execute(pending.values(state=JobState.DONE, finished_at=func.now())).rowcount == 1


def get_budgets(configs):
    return {component: round(config.budget_seconds) for component, config in configs.items()}


@pytest.mark.parametrize("seed", ["own", "related", "none"])
def test_thirty_annotated_sentences_start_retraining_without_delay(project, app, seed):
    if seed == "own":
        import_trees(project, 0, 50)
        import_trees(project, 50, 360, DataSplit.TEST)
    elif seed == "related":
        import_trees(project, 0, 360, use=GoldUsage.RELATED)
    fill_queue(project, 31)
    if seed != "none":  # otherwise the model was imported
        add_job(project)
    store_agreed_trees(project, *[VERB_ATTACHMENT] * 40)
    annotator = ApiClient(app)
    annotate_sentences(annotator, 29)
    assert not run_scheduler(project)
    with project.sessions() as session:
        status = get_project_status(session, settings=project.settings)
    assert status["next_step"] == "A running server retrains after 1 more annotated sentence."
    annotate_sentences(annotator, 1)
    assert run_scheduler(project)
    annotate_sentences(annotator, 1)
    assert not run_scheduler(project)


def test_first_model_is_trained_after_thirty_sentences_with_enough_words(project, app, tmp_path, monkeypatch):
    load_files(project, write_file(tmp_path / "a.txt", "\n".join(f"Word{number}" for number in range(30))))
    annotator = ApiClient(app)
    for _ in range(30):
        annotator.claim_next(None)
        annotator.post_step("tag", word=1, column="upos", value="NOUN")
        annotator.submit_action("save")
    assert not run_scheduler(project)
    monkeypatch.setattr("treebank.operations.training.scheduler.MIN_SEED_WORDS", 30)
    assert run_scheduler(project)


def test_interval_grows_with_treebank_and_ends_when_it_is_large(project, monkeypatch):
    def count_remaining():
        with project.sessions() as session:
            return count_sentences_until_retraining(session, project.settings.retraining)

    import_trees(project, 0, 240)
    add_job(project)
    assert count_remaining() == 80
    import_trees(project, 240, 320)
    assert count_remaining() == 0
    monkeypatch.setattr(treebank_size, "SMALL_TREEBANK_SENTENCES", 320)
    assert (count_remaining(), run_scheduler(project)) == (None, False)


@pytest.mark.parametrize(
    ("key", "value", "new_count", "is_due"),
    [
        ("min_new_sentences", "500", 40, False),
        ("min_new_sentences", "10", 10, True),
        ("min_minutes", "60", 40, False),
        ("min_minutes", "auto", 40, True),
        ("enabled", "false", 40, False),
    ],
)
def test_explicit_settings_apply_to_small_treebank(project, key, value, new_count, is_due):
    import_trees(project, 0, 50)
    add_job(project)
    import_trees(project, 50, 50 + new_count)
    write_setting(project.directory, f"retraining.{key}", value)
    assert str(read_setting(project.directory, f"retraining.{key}")).lower().removesuffix(".0") == value
    assert run_scheduler(project) == is_due


def test_invalid_setting_names_accepted_values(project):
    with pytest.raises(TreebankError, match=r"retraining\.min_new_sentences must be auto, or an integer"):
        write_setting(project.directory, "retraining.min_new_sentences", "0")


def test_cap_limits_every_component_and_raises_none():
    configs = make_training_configs(STANDARD, "")
    configs |= make_warm_start_configs(configs, 1)
    assert get_budgets(budget_cap.cap_configs(configs, 1)) == {
        "supar": 123, "stanza": 102, "tokenizer": 35, "tagger": 70, "expander": 8, "segmenter": 55,
    }  # fmt: skip
    assert get_budgets(budget_cap.cap_configs(configs, 2))["supar"] == 246
    assert budget_cap.cap_configs(configs, 100) == configs


def plan_job(project, job, active_model=None):
    with project.sessions() as session:
        parent = budget_cap.select_warm_start_model(session, job, active_model)
        return budget_cap.apply_budget_cap(
            session, job, plan_training(session, project.settings, job.created_at, STANDARD, parent)
        )


def store_model(project, plan):
    model = plan.build_model_row(STANDARD, None)
    model.scores, model.calibration, model.training_seconds = {}, {}, 0
    with project.sessions.begin() as session:
        session.add(model)
    return model


def test_only_scheduled_retraining_of_small_treebank_is_capped(project, monkeypatch):
    import_trees(project, 0, 50)
    scheduled, foreground = add_job(project, JobKind.RETRAIN), add_job(project)
    request_training(project)
    with project.sessions() as session:
        requested = session.scalars(select(JobRow).filter_by(state=JobState.PENDING)).one()
    import_trees(project, 50, 60)
    monkeypatch.setattr(treebank_size, "SMALL_TREEBANK_SENTENCES", 55)
    jobs = (scheduled, foreground, requested, add_job(project, JobKind.RETRAIN))
    assert [get_budgets(plan_job(project, job).configs)["supar"] for job in jobs] == [205, 2050, 2050, 2050]


@pytest.mark.parametrize(("first_kind", "is_warm"), [(JobKind.RETRAIN, False), (JobKind.TRAIN, True)])
def test_full_budget_starts_from_scratch_only_after_capped_first_model(project, first_kind, is_warm):
    import_trees(project, 0, 50)
    first = store_model(project, plan_job(project, add_job(project, first_kind)))
    capped_plan = plan_job(project, add_job(project, JobKind.RETRAIN), first)
    assert (capped_plan.parent, get_budgets(capped_plan.configs)["supar"]) == (first, 123)
    second = store_model(project, capped_plan)
    assert second.options == STANDARD.to_dict()
    full_plan = plan_job(project, add_job(project), second)
    assert (full_plan.snapshot["is_warm"], get_budgets(full_plan.configs)["supar"]) == (
        is_warm,
        1230 if is_warm else 2050,
    )
