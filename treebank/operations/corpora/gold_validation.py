"""Describe the UD validation errors of a gold file, as `validate` and `release` will see them."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from more_itertools import unique_everseen

from treebank.enums import format_count
from treebank.formats.text import Passage
from treebank.formats.ud_screening import FormatChecker, validate_as_released
from treebank.formats.ud_validation import UD_FORMAT, ValidationFinding, get_max_validation_level
from treebank.trees.sentence import Sentence

_SAMPLE_SENTENCES = 50  # validated at all levels, which is many times slower than the import
_MAX_LISTED_ERRORS = 10
_LABEL_TESTS = ("unknown-upos", "unknown-udeprel", "invalid-deprel", "invalid-feature")


class GoldValidator:
    """Validate the format of all sentences of one file, and the first ones against UD's guidelines too."""

    def __init__(self) -> None:
        self._checker = FormatChecker()
        self._sample: list[tuple[int, Sentence]] = []
        self._sentence_count = self._missing_text_count = self._non_nfc_count = 0

    def add_sentences(self, passages: Sequence[Passage], sentences: Sequence[Sentence]) -> None:
        """Check the file's next `sentences`, from which `passages` were made."""
        self._checker.check_sentences(passages, sentences)
        self._sentence_count += len(sentences)
        for passage, sentence in zip(passages, sentences, strict=True):
            assert passage.pretokenized
            self._missing_text_count += sentence.get_comment("text") is None
            self._non_nfc_count += not unicodedata.is_normalized("NFC", passage.pretokenized.conllu)
            if len(self._sample) < _SAMPLE_SENTENCES:
                self._sample.append((passage.line, sentence))

    def list_format_errors(self, max_level: int) -> str:
        """Return the first format error of each kind up to `max_level`, or "" if there is none."""
        findings = (finding for finding in self._checker.findings if finding.level <= max_level)
        examples = unique_everseen(findings, lambda finding: finding.test)
        return "; ".join(map(_format_finding, islice(examples, _MAX_LISTED_ERRORS)))

    def describe_deviation(self) -> str | None:
        """Return the note for a project whose trees are not UD, or None if the file passes level 2."""
        findings = (finding for finding in self._checker.findings if finding.level == UD_FORMAT)
        if not (finding := self._find_label_error() or next(findings, None)):
            return None
        subject = "its labels are not UD's" if finding.test in _LABEL_TESTS else "it deviates from UD"
        return (
            f"{subject} ({_format_finding(finding)}). It is kept as it is, and while many of the project's "
            "trees are like this, `treebank validate` and releases check only the file format"
        )

    def _find_label_error(self) -> ValidationFinding | None:
        return next((finding for finding in self._checker.findings if finding.test in _LABEL_TESTS), None)

    def describe_release_effects(self, corpus: str, max_level: int) -> Iterator[str]:
        """Yield what a release will repair in `corpus`, and the errors up to `max_level` that block one."""
        if self._missing_text_count:
            yield f"releases will add `# text` to {format_count(self._missing_text_count, 'sentence')}"
        if self._non_nfc_count:
            yield f"releases will normalize {format_count(self._non_nfc_count, 'sentence')} to Unicode NFC"
        if errors := self.list_format_errors(max_level):
            yield (
                f"it has UD format errors, which block a release: {errors}. "
                f"`treebank validate` lists them all. Run `treebank withdraw {corpus}`, and import the "
                "corrected file, or this one with `--use training` to keep it out of releases"
            )

    def describe_guideline_errors(self, language: str, data_directory: Path | None) -> Iterator[str]:
        """Yield the errors above level 2 in the first sentences, unless the labels are not UD's.

        `data_directory` holds the UD validator's label lists; None selects the installed ones.
        """
        if self._find_label_error():
            return
        level = get_max_validation_level(language, data_directory)
        findings = [
            finding
            for finding in validate_as_released(self._sample, language, level, data_directory)
            if finding.level > UD_FORMAT
        ]
        for finding in findings[:_MAX_LISTED_ERRORS]:
            subject = f"the sentence at line {finding.sent_id}" if finding.sent_id else "it"
            message = finding.message.rstrip(".")
            yield f"{subject} has a UD validation error at level {finding.level}: {message}"
        if len(findings) > _MAX_LISTED_ERRORS or (findings and self._sentence_count > _SAMPLE_SENTENCES):
            yield "it is imported as it is, and `treebank validate` lists all its validation errors"


def _format_finding(finding: ValidationFinding) -> str:
    return f"sentence at line {finding.sent_id}: {finding.message.rstrip('.')}"
