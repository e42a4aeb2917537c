"""The forms of the Project pages. A field has the name of its command-line option, with underscores."""

from typing import get_args

from wtforms import BooleanField, FileField, Form, SelectField, StringField

from treebank.enums import DataSplit
from treebank.errors import TreebankError
from treebank.models.presets import AUTO_PRETRAINING, NO_PRETRAINING, Preset

SPLIT_LABELS = {split.value: split.value for split in DataSplit}
PARTIAL_FORMAT = "partial"  # stands for `--format conllu --keep-annotation`
PRETRAINING_LABELS = {NO_PRETRAINING: "none", AUTO_PRETRAINING: "on open UD treebanks"}
FORMAT_LABELS = {
    "gold": "gold trees (CoNLL-U or CoNLL-X)",
    PARTIAL_FORMAT: "CoNLL-U words, keeping any annotation",
    "conllu": "CoNLL-U words, ignoring any annotation",
    "text": "running text",
    "paragraphs": "a paragraph a line",
    "lines": "a sentence a line",
    "tokens": "a tokenized sentence a line",
    "jsonl": "JSON Lines",
    "json": "a JSON array",
    "csv": "CSV with a text column",
    "tsv": "TSV with a text column",
}


class UploadForm(Form):
    """A file to import or load."""

    file = FileField("File")
    format = SelectField("Format", choices={"": "recognize it", **FORMAT_LABELS}, default="")
    encoding = StringField("Encoding", default="utf-8")
    split = SelectField("Split", choices={"": "by file name, or sampled", **SPLIT_LABELS}, default="")
    use = SelectField(
        "Use",
        choices={
            "treebank": "part of the treebank",
            "training": "training only",
            "related": "training, a related language",
        },
        default="treebank",
    )
    annotator = StringField("Annotator", default="")
    skip_bad = BooleanField("Skip malformed sentences")
    keep_duplicates = BooleanField("Keep text that another corpus holds")


class TrainingForm(Form):
    """The options of a training that an admin starts."""

    preset = SelectField("Preset", choices=get_args(Preset))
    pretrain = SelectField("Pretraining", choices=PRETRAINING_LABELS)
    encoder = StringField("Encoder")


class WithdrawalForm(Form):
    """What withdrawing a corpus does with the sentences that annotators have worked on."""

    work = SelectField(
        "Annotators’ work", choices={"": "choose", "keep": "keep", "discard": "discard"}, default=""
    )


class SplitForm(Form):
    """The split to which a corpus moves."""

    split = SelectField("Move it to", choices={**SPLIT_LABELS, "": "all three, sampled by document"})


def require_valid_form(form: Form) -> None:
    """Raise `TreebankError`, with a reference to the first invalid field, unless `form` is valid."""
    if not form.validate():
        field = next(field for field in form if field.errors)
        raise TreebankError(f"`--{field.name.replace('_', '-')}`: {field.errors[0]}")
