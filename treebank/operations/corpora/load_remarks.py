"""Report what a load did with the annotation and the invisible characters of a file."""

from collections.abc import Iterable, Iterator

from treebank.enums import format_count
from treebank.formats import conllu
from treebank.operations.corpora.duplicates.text import ComparedPassage
from treebank.scheme.checks import Scheme, UnknownLabel
from treebank.trees.sentence import BLANK, Sentence


class RemarkCollector:
    """Count over the passages of one file. `scheme` is the one that provided labels are checked against."""

    def __init__(self, keep_annotation: bool, scheme: Scheme | None) -> None:
        self._keep_annotation, self._scheme = keep_annotation, scheme
        self._provided_count = self._ignored_count = 0  # of cells
        self._skipped_count = 0  # of provided cells in sentences that another corpus has
        self._invisible_count = self._complete_tree_count = self._unknown_label_count = 0
        self._first_unknown_label = ""

    def count_passages(self, compared: Iterable[ComparedPassage]) -> None:
        """Add one batch of passages to the counts."""
        for entry in compared:
            passage = entry.located.passage
            if not entry.new_ranges and entry.file_document_id is None:
                self._skipped_count += passage.cell_counts.provided
                continue
            self._provided_count += passage.cell_counts.provided
            self._ignored_count += passage.cell_counts.ignored
            self._invisible_count += passage.invisible_count if entry.new_ranges else 0
            if passage.pretokenized and passage.cell_counts.provided:
                self._check_annotation(passage.pretokenized.conllu, passage.line)

    def describe_counts(self, corpus_name: str | None) -> Iterator[str]:
        """Yield the remarks on the file, whose corpus is `corpus_name`."""
        reload_hint = f"run `treebank withdraw {corpus_name}` and load the file again"
        if self._invisible_count:
            yield f"removed {format_count(self._invisible_count, 'invisible character')}"
        if self._provided_count:
            yield f"kept {format_count(self._provided_count, 'annotated cell')}; the others are predicted"
        elif self._keep_annotation and not (self._ignored_count or self._skipped_count):
            yield "there is no annotation to keep"
        if self._ignored_count:
            ignored = f"ignored {format_count(self._ignored_count, 'annotated cell')}"
            yield (
                f"{ignored} that `# tier`, `# checked` or `# parsers_agree` attributes to a model. To keep "
                f"those of a sentence that you have corrected, delete these comments from it, {reload_hint}"
                if self._keep_annotation
                else f"{ignored}. To keep the annotation, {reload_hint} with `--keep-annotation`"
            )
        if self._skipped_count:
            yield (
                f"did not apply {format_count(self._skipped_count, 'annotated cell')} of the skipped "
                "sentences. Withdraw the corpus that has them and load the file again, or use "
                "`--keep-duplicates`"
            )
        if self._unknown_label_count:
            yield (
                f"the scheme lacks a label of {format_count(self._unknown_label_count, 'sentence')}, which "
                "will be queued. Add the label with `treebank scheme`, or correct it. "
                + self._first_unknown_label
            )
        if self._complete_tree_count:
            yield (
                f"the tree of {format_count(self._complete_tree_count, 'sentence')} is complete. Loaded "
                "trees do not become gold; `treebank import` is for that"
            )

    def _check_annotation(self, text: str, line: int) -> None:
        sentence = conllu.decode(text, trees=False, keep_heads=True)
        self._complete_tree_count += -1 not in sentence.heads and BLANK not in sentence.deprels
        if self._scheme and (label := next(_iter_unknown_labels(self._scheme, sentence), None)):
            self._unknown_label_count += 1
            self._first_unknown_label = (
                self._first_unknown_label or f"The first is {label.name}, in the sentence at line {line}"
            )


def _iter_unknown_labels(scheme: Scheme, sentence: Sentence) -> Iterator[UnknownLabel]:
    """Yield the unknown labels of a partly annotated sentence. Without a UPOS, any allowed one may fit."""
    for label in scheme.iter_unknown_labels(sentence):
        is_upos_open = label.kind == "feature" and sentence.words[label.word - 1].upos == BLANK
        if not is_upos_open or all(
            scheme.list_unknown_features(label.name, upos) for upos in scheme.declaration.upos or ()
        ):
            yield label
