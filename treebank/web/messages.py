"""Render messages on pages, with form fields and links in place of command-line options and commands."""

import re
from collections.abc import Iterator

from flask import g, url_for
from markupsafe import Markup, escape
from wtforms import Field

from treebank.enums import Role
from treebank.errors import Reference, split_message
from treebank.web.forms import PARTIAL_FORMAT, TrainingForm, UploadForm, WithdrawalForm
from treebank.web.settings_fields import SETTING_FIELDS

_PROJECT_PAGE = "managing.overview"
_RUN_VERB = re.compile(r"\b(?:Run|run) $")
_FIELDS = {
    field.name.replace("_", "-"): field
    for form in (UploadForm(), TrainingForm(), WithdrawalForm())
    for field in form
}
_UPLOAD_FORMATS = {
    "treebank import": "gold",
    "treebank load --keep-annotation": PARTIAL_FORMAT,
    "--keep-annotation": PARTIAL_FORMAT,
}
# The label, endpoint and anchor that replace a command, by the first words of the command.
_COMMAND_LINKS = {
    "import": ("Add a corpus", _PROJECT_PAGE, "upload"),
    "load": ("Add a corpus", _PROJECT_PAGE, "upload"),
    "train": ("Start training", _PROJECT_PAGE, "training"),
    "retry": ("Retry", _PROJECT_PAGE, "training"),
    "withdraw": ("Withdraw", _PROJECT_PAGE, "corpora"),
    "splits --check": ("Queue for a full review", _PROJECT_PAGE, "held-out"),
    "move": ("Move", _PROJECT_PAGE, "corpora"),
    "status": ("The dashboard", "dashboard.overview", None),
    "validate": ("Validate", "releases.overview", None),
    "release --list": ("The Releases page", "releases.overview", None),
    "scheme": ("the Scheme page", "scheme.overview", None),
    "user add": ("People", "people.overview", None),
}
# Options that only the command line has. A command with one of them stays a command.
_COMMAND_LINE_OPTIONS = ("--from-scratch", "--force")


def render_message(message: object, is_beside_form: bool = False) -> Markup:
    """Return `message` as escaped HTML. A reference that no page replaces is shown as code.

    With `is_beside_form`, an option links to a field of the current page, and not of the Project page.
    """
    parts: list[str] = []
    for part in _split_for_pages(message):
        if isinstance(part, str):
            parts.append(part)
        elif link := _render_option(part, is_beside_form) if part.is_option else _render_command(part):
            parts[-1] = _RUN_VERB.sub(lambda match: "Use " if match[0] == "Run " else "use ", parts[-1])
            parts.append(link)
        else:
            parts.append(Markup("<code>{}</code>").format(part.text))
    return Markup().join(parts)


def format_remark(remark: str) -> str:
    """Return `remark`, which a command prints after a file or corpus name, as a sentence."""
    return f"{remark[:1].upper()}{remark[1:].removesuffix('.')}."


def list_named_fields(message: object) -> list[str]:
    """Return the names of the form fields to which `message` refers."""
    references = (part for part in _split_for_pages(message) if isinstance(part, Reference))
    return [_FIELDS[part.name].name for part in references if part.is_option and part.name in _FIELDS]


def _split_for_pages(message: object) -> Iterator[str | Reference]:
    """Yield the parts of `message`, with the format of the upload form for a reference that selects one."""
    for part in split_message(str(message)):
        format_name = _UPLOAD_FORMATS.get(part.text) if isinstance(part, Reference) else None
        yield Reference(f"--format {format_name}", "format", format_name) if format_name else part


def _render_option(reference: Reference, is_beside_form: bool) -> Markup | None:
    if (field := _FIELDS.get(reference.name)) is None:
        return None
    label = _describe_value(field, reference.argument)
    if is_beside_form:
        return Markup('<a href="#{}">{}</a>').format(field.id, label)
    return _render_link(label, _PROJECT_PAGE, field.id)


def _render_command(reference: Reference) -> Markup | None:
    arguments = (reference.argument or "").split()
    if reference.name == "config" and arguments and arguments[0] in SETTING_FIELDS:
        label = ": ".join([SETTING_FIELDS[arguments[0]].label, *arguments[1:]])
        return _render_link(label, "managing.settings.overview", arguments[0])
    link = _COMMAND_LINKS.get(" ".join([reference.name, *arguments[:1]])) or _COMMAND_LINKS.get(
        reference.name
    )
    if link is None or any(option in arguments for option in _COMMAND_LINE_OPTIONS):
        return None
    label, endpoint, anchor = link
    if reference.name in ("withdraw", "move") and arguments:
        return _render_link(f"{label} {arguments[0]}", endpoint, anchor)
    values = [
        _describe_value(_FIELDS[name], value or None)
        for name, value in re.findall(r"--([a-z-]+) ?((?!--)\S*)", reference.text)
        if name in _FIELDS
    ]
    return _render_link(f"{label} ({', '.join(values)})" if values else label, endpoint, anchor)


def _describe_value(field: Field, value: str | None) -> str:
    """Return the label of `field`, followed by `value` as the field displays it."""
    if value is None:
        return field.label.text
    labels = (
        {choice.value: choice.label for choice in field.iter_choices()} if field.type == "SelectField" else {}
    )
    return f"{field.label.text}: {labels.get(value, value)}"


def _render_link(label: str, endpoint: str, anchor: str | None) -> Markup:
    """Return a link for an admin. Other users cannot open most of the targets, so they get plain text."""
    if not (g.get("user") and g.user.role == Role.ADMIN):
        return escape(f"“{label}”")
    return Markup('<a href="{}">{}</a>').format(url_for(endpoint, _anchor=anchor), label)
