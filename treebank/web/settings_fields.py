"""The settings that the Settings page shows, with their labels. `config.py` validates the values."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args, get_origin

from flask import request

from treebank.config import ReleaseSettings, Settings
from treebank.errors import TreebankError
from treebank.operations.admin.configuration import validate_setting
from treebank.web.context import get_current_project


class SettingField(NamedTuple):
    """The label and the help text of one setting."""

    label: str
    description: str = ""


_COLUMNS_FORMAT = "any of upos, feats and lemma, separated by commas, or none."
_RELEASE_DESCRIPTIONS = {
    "name": "The name in UD’s form, such as UD_English-Harbour. Its last part names the files.",
    "summary": "One or two sentences for the README.",
    "licence": "Such as CC BY-SA 4.0.",
    "genre": "UD’s genres, separated by spaces, such as news wiki.",
    "contributors": "Such as Surname, Name; Surname, Name.",
    "contact": "An email address.",
    "since": "The first UD release with this treebank, such as UD v2.20.",
    "trees": "For UD: how UPOS and relations were annotated.",
    "tags": "For UD: how lemmas, XPOS and features were annotated.",
}

# By section title, and then by dotted key.
SETTING_SECTIONS = {
    "Automatic acceptance": {
        "selection.min_precision": SettingField(
            "Minimum precision",
            "The percentage of accepted trees that must be exactly correct. 0 accepts every valid agreed "
            "tree. A change applies to the stored trees at once.",
        ),
        "selection.columns": SettingField(
            "Columns that must be correct", f"Besides words and arcs: {_COLUMNS_FORMAT}"
        ),
    },
    "Queue": {
        "queue.goal": SettingField("Goal", "With ud, every sentence needs a full review."),
        "queue.accuracy": SettingField(
            "Target accuracy", "In percent, for each column. A higher target asks more questions."
        ),
        "queue.min_risk": SettingField(
            "Minimum risk",
            "auto follows the target accuracy. A number is the error probability, in percent, from which a "
            "cell is shown.",
        ),
        "queue.columns": SettingField("Reviewed columns", f"Besides arcs: {_COLUMNS_FORMAT}"),
        "queue.audit_share": SettingField(
            "Audits", "The percentage of served sentences that are blind checks of accepted trees."
        ),
        "queue.double_share": SettingField(
            "Second opinions", "The percentage of sentences that go to two annotators."
        ),
        "queue.scratch_share": SettingField(
            "Second opinions from scratch", "The percentage of those that start without the parsers’ tree."
        ),
    },
    "Training": {
        "retraining.enabled": SettingField("Automatic retraining", "As the treebank grows."),
        "splits.held_out": SettingField(
            "Held-out text", "The percentage of newly loaded documents for dev, and likewise for test."
        ),
    },
    "Release": {
        f"release.{name}": SettingField(
            name.replace("_", " ").replace("licence", "license").capitalize(),
            _RELEASE_DESCRIPTIONS.get(name, ""),
        )
        for name in ReleaseSettings.model_fields
    },
}
SETTING_FIELDS = {key: field for fields in SETTING_SECTIONS.values() for key, field in fields.items()}


def list_setting_choices(key: str) -> list[tuple[str, str]]:
    """Return the values and labels of the setting `key`, or an empty list if it takes free text."""
    section, _, name = key.partition(".")
    annotation = type(Settings.model_fields[section].default).model_fields[name].annotation
    if annotation is bool:
        return [("true", "on"), ("false", "off")]
    return [(value, value) for value in get_args(annotation)] if get_origin(annotation) is Literal else []


def read_setting_edits(keys: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the submitted form's edits of the settings `keys`, and the errors in them, both by key.

    A field counts as edited if it differs from its `initial.KEY`, so a stale page reverts nothing.
    """
    edits = {
        key: request.form[key].strip()
        for key in keys
        if key in request.form and request.form[key] != request.form.get(f"initial.{key}")
    }
    errors = {}
    for key, text in edits.items():
        try:
            validate_setting(get_current_project().directory, key, text)
        except TreebankError as error:
            errors[key] = str(error).replace(key, SETTING_FIELDS[key].label, 1)
    return edits, errors
