"""Render the Project page. Each of its forms renders it again to show an error in place."""

from typing import Any

from flask import flash, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import MultiDict
from wtforms import SelectChoice

from treebank.enums import MAX_PRETRAINING_SEED_WORDS, State
from treebank.errors import ConflictError, TreebankError
from treebank.models.presets import NO_PRETRAINING
from treebank.operations.admin.first_steps import get_first_steps
from treebank.operations.admin.status import list_jobs
from treebank.operations.corpora import holdout
from treebank.operations.extensions.project_types import get_project_type
from treebank.operations.jobs.heartbeats import count_live_workers
from treebank.operations.training.options import read_default_options, suggest_pretraining_source
from treebank.storage.model_files import get_active_model
from treebank.storage.sentences import count_states, list_corpora
from treebank.web.authorization import MAX_UPLOAD_BYTES
from treebank.web.context import get_current_project, get_database_session
from treebank.web.forms import PRETRAINING_LABELS, TrainingForm, UploadForm
from treebank.web.messages import list_named_fields


def render_project_page(**overrides: Any) -> str:
    """Render the Project page. `overrides` replace entries of its context, such as a submitted form."""
    session = get_database_session()
    project_type, word_counts = get_project_type(session), count_states(session).words
    annotated_word_count = word_counts[State.GOLD] + word_counts[State.HUMAN]
    context = {
        "corpora": list_corpora(session),
        "project_type": project_type,
        "max_upload_bytes": MAX_UPLOAD_BYTES,
        "upload_form": UploadForm(),
        "preview": None,
        "training_form": build_training_form(),
        "annotated_word_count": annotated_word_count,
        "is_seed_small": annotated_word_count < MAX_PRETRAINING_SEED_WORDS,
        "review_progress": holdout.get_review_progress(session),
        "errors": {},
        "invalid_fields": [],
        **get_jobs_context(),
    }
    return render_template("project.html", **context | overrides)


def render_form_error(section: str, error: TreebankError, **overrides: Any) -> ResponseReturnValue:
    """Roll back, and render the Project page with `error` in the card whose id is `section`."""
    get_database_session().rollback()
    page = render_project_page(errors={section: error}, invalid_fields=list_named_fields(error), **overrides)
    return page, 409 if isinstance(error, ConflictError) else 422


def build_training_form(form_data: MultiDict[str, str] | None = None) -> TrainingForm:
    """Return the training form with `form_data`, and otherwise the options that a training would use."""
    project = get_current_project()
    options = read_default_options(project, get_active_model(get_database_session()))
    pretrain = ",".join(options.pretraining_sources) or NO_PRETRAINING
    form = TrainingForm(form_data, preset=options.preset, encoder=options.encoder, pretrain=pretrain)
    other_sources = (suggest_pretraining_source(options.language), pretrain)
    labels = PRETRAINING_LABELS | {
        source: PRETRAINING_LABELS.get(source, f"on {source}") for source in other_sources
    }
    form.pretrain.choices = [SelectChoice(*entry) for entry in labels.items()]
    return form


def get_jobs_context() -> dict[str, object]:
    """Return the context of the job list and the first steps."""
    session = get_database_session()
    return {
        **list_jobs(session),
        "workers": count_live_workers(session),
        "model": get_active_model(session),
        "first_steps": get_first_steps(session),
    }


def flash_and_redirect(message: str) -> ResponseReturnValue:
    """Redirect to the Project page, which then shows `message`."""
    flash(message)
    return redirect(url_for("managing.overview"), 303)
