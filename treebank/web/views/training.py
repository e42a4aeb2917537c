"""Admin views that start, cancel, list and retry background jobs, and that download the model."""

from flask import Blueprint, Response, render_template, request
from flask.typing import ResponseReturnValue

from treebank.enums import Role, format_count
from treebank.errors import TreebankError
from treebank.operations.inference.parser import require_active_model
from treebank.operations.jobs.dispatcher import dispatch_jobs
from treebank.operations.pipeline.retry_job import retry_failures
from treebank.operations.training.archive import stream_model
from treebank.operations.training.scheduler import cancel_training, request_training
from treebank.web.authorization import mark_download, require_role
from treebank.web.context import get_current_project, get_database_session
from treebank.web.forms import require_valid_form
from treebank.web.views.project_page import (
    build_training_form,
    flash_and_redirect,
    get_jobs_context,
    render_form_error,
)

pages = Blueprint("training", __name__)


@pages.get("/project/jobs", endpoint="jobs")
@require_role(Role.ADMIN)
def show_jobs() -> str:
    """Render the job list and the first steps, which the project page polls."""
    return render_template("project_progress.html", **get_jobs_context())


@pages.post("/project/train", endpoint="train")
@require_role(Role.ADMIN)
def start_training() -> ResponseReturnValue:
    """Queue a training job, with the options that the form changes."""
    form = build_training_form(request.form)
    try:
        require_valid_form(form)
        overrides = {field.name: field.data.strip() for field in form if field.data != field.object_data}
        request_training(get_current_project(), overrides)
    except TreebankError as error:
        return render_form_error("training", error, training_form=form)
    return flash_and_redirect("A worker will start the training.")


@pages.post("/project/cancel", endpoint="cancel")
@require_role(Role.ADMIN)
def stop_training() -> ResponseReturnValue:
    """Cancel the running or pending training job."""
    try:
        cancel_training(get_database_session())
    except TreebankError as error:
        return render_form_error("training", error)
    get_database_session().commit()
    return flash_and_redirect("The training is cancelled.")


@pages.post("/project/retry", endpoint="retry")
@require_role(Role.ADMIN)
def retry_parsing() -> ResponseReturnValue:
    """Schedule the failed batches, and the sentences that a parser failure set aside."""
    require_active_model(get_database_session())
    counts = retry_failures(get_database_session())
    get_database_session().commit()
    dispatch_jobs(get_current_project())
    return flash_and_redirect(
        f"Scheduled {format_count(counts['batches'], 'failed job')}, and "
        f"{format_count(counts['sentences'], 'sentence')} that had been set aside."
    )


@pages.get("/project/model", endpoint="model")
@require_role(Role.ADMIN)
@mark_download
def download_model() -> ResponseReturnValue:
    """Stream the archive of the active model."""
    project = get_current_project()
    model, blocks = stream_model(project, None)
    response = Response(blocks, mimetype="application/zip")
    filename = f"{project.settings.language}-model-{model.id}.zip"
    response.headers.set("Content-Disposition", "attachment", filename=filename)
    return response
