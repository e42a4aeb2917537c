"""The Releases page: validate the treebank, make a release, and list the releases."""

from collections.abc import Mapping
from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from markupsafe import Markup

from treebank.config import flatten_settings, format_setting
from treebank.enums import TIERS, JobState, Role
from treebank.errors import TreebankError, split_message
from treebank.operations.admin.configuration import change_settings
from treebank.operations.releases.background import TaskKind, read_task_status, start_task
from treebank.operations.releases.builder import ReleaseOptions, require_valid_version
from treebank.operations.releases.store import list_releases
from treebank.operations.releases.ud_checks import find_example_sentences
from treebank.web.authorization import require_role
from treebank.web.context import get_current_project, get_current_user, get_database_session
from treebank.web.messages import render_message
from treebank.web.settings_fields import SETTING_SECTIONS, list_setting_choices, read_setting_edits

pages = Blueprint("releases", __name__)

_METADATA_FIELDS = SETTING_SECTIONS["Release"]
# The settings that every release uses. The others are only for UD.
_MAIN_KEYS = ("release.licence", "release.name", "release.summary", "release.contributors", "release.contact")
# By field id, which is the name of the option or the key of the setting.
_FIELD_LABELS = {
    "version": "Version",
    "tier": "Tiers",
    "ud": "For Universal Dependencies",
    "despite-faults": "Release despite format errors",
    **{key: field.label for key, field in _METADATA_FIELDS.items()},
}


@pages.get("/releases", endpoint="overview")
@require_role(Role.REVIEWER)
def show_releases() -> str:
    """Render the page. It polls this route while a task is running."""
    return _render_page()


@pages.post("/releases/validation", endpoint="validate")
@require_role(Role.REVIEWER)
def start_validation() -> ResponseReturnValue:
    """Start a validation, unless one is running."""
    start_task(get_current_project(), TaskKind.VALIDATION)
    return redirect(url_for(".overview", _anchor="validation"), 303)


@pages.post("/releases", endpoint="create")
@require_role(Role.ADMIN)
def start_release() -> ResponseReturnValue:
    """Store the edited metadata and start building the release. A repeated request starts nothing."""
    project = get_current_project()
    options = ReleaseOptions(
        request.form.get("version", "").strip(),
        tuple(tier for tier in TIERS if tier in request.form.getlist("tier")),
        "ud" in request.form,
        "despite-faults" in request.form,
    )
    task = read_task_status(project, TaskKind.RELEASE)
    running_options = task.options if task and task.state == JobState.RUNNING else None
    if options != running_options:
        edits, errors = read_setting_edits(_METADATA_FIELDS)
        if errors := errors | _find_option_errors(options, running_options):
            return _render_page(options, edits, errors), 422
        change_settings(project, edits)
        start_task(project, TaskKind.RELEASE, options)
    return redirect(url_for(".overview"), 303)


def _find_option_errors(options: ReleaseOptions, running_options: ReleaseOptions | None) -> dict[str, str]:
    """Return the error message of each invalid field, by field id."""
    errors = {} if options.tiers else {"tier": "Tick at least one tier."}
    try:
        require_valid_version(options.version)
    except TreebankError as error:
        errors["version"] = str(error)
    if any(release["version"] == options.version for release in list_releases(get_database_session())):
        errors["version"] = f"Release {options.version} exists, and cannot change. Enter another version."
    elif running_options:
        errors["version"] = f"Release {running_options.version} is being made. Try again afterwards."
    return errors


def _render_page(
    options: ReleaseOptions | None = None,
    edits: Mapping[str, str] | None = None,
    errors: Mapping[str, str] | None = None,
) -> str:
    """Render the page. The form shows `options` and `edits`, or else the options of a failed release."""
    project, session = get_current_project(), get_database_session()
    task, validation = (read_task_status(project, kind) for kind in (TaskKind.RELEASE, TaskKind.VALIDATION))
    failure = task.error if task and task.state == JobState.FAILED and not options else None
    settings: dict[str, Any] = flatten_settings(project.settings)
    return render_template(
        "releases.html",
        releases=list_releases(session),
        task=task,
        failure=failure,
        validation=validation,
        sentences=find_example_sentences(session, validation.result)
        if validation and validation.result
        else {},
        options=options or (task and failure and task.options) or ReleaseOptions(""),
        errors=errors or {},
        named_fields=[_get_field_id(part) for part in split_message(failure or "")],
        labels=_FIELD_LABELS,
        metadata_fields=_METADATA_FIELDS,
        main_keys=_MAIN_KEYS,
        ud_keys=[key for key in _METADATA_FIELDS if key not in _MAIN_KEYS],
        list_choices=list_setting_choices,
        initial_values={key: format_setting(settings[key]) for key in _METADATA_FIELDS},
        edits=edits or {},
        link_fields=_link_fields,
    )


def _get_field_id(part: Any) -> str | None:
    """Return the id of this page's field that a part of a message refers to, if any."""
    if isinstance(part, str):
        return None
    field_id = part.name if part.is_option else part.name == "config" and part.argument
    return field_id if field_id in _FIELD_LABELS else None


def _link_fields(message: str) -> Markup:
    """Return `message` as HTML, with a link in place of each reference to a field of the release form."""
    if not get_current_user().role.includes(Role.ADMIN):  # no other user has the form
        return render_message(message)
    return Markup().join(
        Markup('<a href="#{}">{}</a>').format(field_id, _FIELD_LABELS[field_id])
        if (field_id := _get_field_id(part))
        else render_message(part if isinstance(part, str) else f"`{part.text}`")
        for part in split_message(message)
    )
