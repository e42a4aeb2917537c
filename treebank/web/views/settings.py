"""The Settings page: the main settings, validated as `treebank config` validates them."""

from collections.abc import Mapping

from flask import Blueprint, flash, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from treebank.config import format_setting
from treebank.enums import Role, format_count
from treebank.operations.admin.configuration import change_settings, read_project_settings
from treebank.web.authorization import require_role
from treebank.web.context import get_current_project
from treebank.web.settings_fields import (
    SETTING_FIELDS,
    SETTING_SECTIONS,
    list_setting_choices,
    read_setting_edits,
)

pages = Blueprint("settings", __name__)


@pages.get("/project/settings", endpoint="overview")
@require_role(Role.ADMIN)
def show_settings() -> str:
    """Render the settings form."""
    return _render_settings_page({}, {})


@pages.post("/project/settings", endpoint="save")
@require_role(Role.ADMIN)
def save_settings() -> ResponseReturnValue:
    """Store the edited settings, or none if one is invalid."""
    edits, errors = read_setting_edits(SETTING_FIELDS)
    if errors:
        flash("No setting was changed. Correct the marked fields, and save again.")
        return _render_settings_page(edits, errors), 422
    effects = change_settings(get_current_project(), edits)
    flash(" ".join([f"Changed {format_count(len(edits), 'setting')}.", *effects]))
    return redirect(url_for(".overview"), 303)


def _render_settings_page(edits: Mapping[str, str], errors: Mapping[str, str]) -> str:
    values = read_project_settings(get_current_project())
    return render_template(
        "settings.html",
        sections=SETTING_SECTIONS,
        list_choices=list_setting_choices,
        initial_values={key: format_setting(values[key]) for key in SETTING_FIELDS},
        edits=edits,
        errors=errors,
    )
