"""The upload form: a preview of what a file would add, and then its confirmation.

The server keeps nothing between the two. The browser sends the file again with the preview's fingerprint.
"""

import hashlib

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from treebank.enums import DataSplit, GoldUsage, InputFormat, Role, format_count
from treebank.errors import TreebankError
from treebank.formats.files import Source
from treebank.operations.corpora.ingest import IngestReport
from treebank.operations.corpora.uploads import UploadOptions, preview_upload, recognize_format, store_upload
from treebank.operations.jobs.dispatcher import dispatch_jobs
from treebank.web.authorization import require_role
from treebank.web.context import get_current_project
from treebank.web.forms import FORMAT_LABELS, PARTIAL_FORMAT, UploadForm, require_valid_form
from treebank.web.uploaded_files import open_uploaded_file
from treebank.web.views.project_page import flash_and_redirect, render_form_error, render_project_page

pages = Blueprint("uploads", __name__)


@pages.post("/project/upload", endpoint="upload")
@require_role(Role.ADMIN)
def upload_file() -> ResponseReturnValue:
    """Render the preview of the uploaded file, or store the file if the request confirms that preview."""
    form = UploadForm(request.form)
    try:
        require_valid_form(form)
        with open_uploaded_file(request.files.get("file"), form.encoding.data) as source:
            format_name = form.format.data or _recognize_format_name(source)
            options = _read_options(form, format_name, source)
            fingerprint = _compute_fingerprint(source, options)
            if request.form.get("confirmed") != fingerprint:
                preview = preview_upload(get_current_project(), source, options)
                _require_new_content(preview.ingest_report)
                return render_project_page(
                    upload_form=form,
                    preview=preview,
                    notes=_list_notes(preview.ingest_report),
                    format_label=FORMAT_LABELS[format_name],
                    is_gold=options.format == "gold",
                    fingerprint=fingerprint,
                )
            ingest_report = store_upload(get_current_project(), source, options)
        dispatch_jobs(get_current_project())
        _require_new_content(ingest_report)
    except TreebankError as error:
        return render_form_error("upload", error, upload_form=form)
    unit = "gold tree" if options.format == "gold" else ingest_report.unit
    return flash_and_redirect(
        f"Added {format_count(ingest_report.added, unit)} as the corpus {ingest_report.corpus}."
        if ingest_report.added
        else f"Updated the metadata of {format_count(ingest_report.metadata_updates, 'document')}."
    )


def _recognize_format_name(source: Source) -> str:
    """Return the value of the format field that loses none of the annotation of `source`."""
    upload_format = recognize_format(source)
    return PARTIAL_FORMAT if upload_format == InputFormat.CONLLU else upload_format


def _read_options(form: UploadForm, format_name: str, source: Source) -> UploadOptions:
    """Return the options of `form`. Raise `TreebankError` if one for gold trees would be ignored."""
    if format_name == "gold":
        split = DataSplit(form.split.data) if form.split.data else None
        return UploadOptions(
            "gold", split, GoldUsage(form.use.data), form.skip_bad.data, form.annotator.data.strip() or None
        )
    for field in (form.split, form.use, form.annotator):
        if field.data != field.default:
            raise TreebankError(
                f"`--{field.name}` applies only to gold trees, and {source.name} is read as "
                f"`--format {format_name}`. Reset the one or change the other."
            )
    keep_annotation = format_name == PARTIAL_FORMAT
    input_format = InputFormat.CONLLU if keep_annotation else InputFormat(format_name)
    return UploadOptions(
        input_format, keep_duplicates=form.keep_duplicates.data, keep_annotation=keep_annotation
    )


def _compute_fingerprint(source: Source, options: UploadOptions) -> str:
    return hashlib.sha256(repr((source.name, source.sha256, source.encoding, options)).encode()).hexdigest()


def _list_notes(ingest_report: IngestReport) -> list[str]:
    """Return the notes of a preview, without the advice to move the corpus, which is not stored yet."""
    notes = ingest_report.notes + ingest_report.remarks
    return [note for note in notes if f"`treebank move {ingest_report.corpus} " not in note]


def _require_new_content(ingest_report: IngestReport) -> None:
    """Raise a `TreebankError` that gives the cause if the file of `ingest_report` changes nothing."""
    if ingest_report.added or ingest_report.metadata_updates:
        return
    name = ingest_report.source
    if not ingest_report.already_there:
        cause = "every sentence is malformed" if ingest_report.skipped else "it is empty, or has no text"
        raise TreebankError(f"{name} adds nothing: {cause}. Choose another `--file`.")
    raise TreebankError(
        f"{name} adds nothing: the project already has its "
        f"{format_count(ingest_report.already_there, ingest_report.unit)}, in the corpus "
        f"{ingest_report.corpus}. To add it with other options, first run "
        f"`treebank withdraw {ingest_report.corpus}`."
    )
