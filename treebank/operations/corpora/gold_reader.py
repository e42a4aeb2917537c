"""Read a gold file once into a temporary file, and report what was skipped or repaired."""

import hashlib
import pickle
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

from more_itertools import chunked

from treebank.enums import InputFormat, format_count
from treebank.errors import InputError
from treebank.formats import conllu, conllx
from treebank.formats.files import BytesReadCallback, Source
from treebank.formats.text import Passage, make_conllu_passage
from treebank.operations.corpora.annotators import ANNOTATOR_COMMENT_KEY, AnnotatorFilter
from treebank.operations.corpora.gold_validation import GoldValidator
from treebank.operations.corpora.ingest import LocatedPassage, locate_passages, scan_file

_CHUNK_SENTENCES = 500
_PARTIAL_TREE_REMEDY = (
    "To keep partial annotation and have the rest predicted, use `treebank load --keep-annotation`"
)


class GoldFileReader:
    """Parse one gold file into `spool`, a private temporary file.

    The passages are stored from there, after all files have been read without error.
    """

    def __init__(
        self,
        source: Source,
        skip_bad: bool,
        annotator_filter: AnnotatorFilter,
        spool: IO[bytes],
        on_bytes: BytesReadCallback,
    ) -> None:
        self._source, self._spool = source, spool
        self._skip_bad, self._annotator_filter = skip_bad, annotator_filter
        self._chunk_offsets: list[int] = []
        self._skip_remarks: list[str] = []
        self._other_annotator_count = self._missing_id_count = 0
        self._digest = hashlib.sha256()
        self._has_words = False
        self.validator = GoldValidator()
        self.file_summary = scan_file(source, InputFormat.CONLLU, self._spool_passages(on_bytes))
        if self._chunk_offsets and not self._has_words:
            raise InputError(
                source.name,
                self._read_chunk(self._chunk_offsets[0])[0].line,
                "every FORM is _. This treebank is published without its words; its README says how to "
                "restore them",
            )

    @property
    def skipped_count(self) -> int:
        """The number of sentences that are malformed or by another annotator."""
        return len(self._skip_remarks) + self._other_annotator_count

    def read_passages(self) -> Iterator[LocatedPassage]:
        """Return an iterator over the spooled passages. It can be called repeatedly."""
        return locate_passages(
            self.file_summary, chain.from_iterable(map(self._read_chunk, self._chunk_offsets))
        )

    def describe_reading(self, is_new: bool) -> Iterator[str]:
        """Yield remarks on the license and skipped sentences, and if `is_new` on repairs."""
        if license_id := self._source.meta.get("licence"):
            yield f"its licence is {license_id}, which may also bind parsers and trees that are made with it"
        yield from self._skip_remarks
        if self._other_annotator_count:
            yield f"skipped {format_count(self._other_annotator_count, 'tree')} by other annotators"
        if not is_new:
            return
        if self._missing_id_count:
            yield f"{format_count(self._missing_id_count, 'sentence')} had no sent_id, and got one"
        if not self.skipped_count and self._digest.hexdigest() != self._source.sha256:
            yield (
                "it is stored as UTF-8 CoNLL-U with ten columns, LF line ends and one blank line after each "
                "sentence, without padding or comments after the last sentence"
            )

    def _read_chunk(self, offset: int) -> list[Passage]:
        self._spool.seek(offset)
        passages: list[Passage] = pickle.load(self._spool)
        return passages

    def _spool_passages(self, on_bytes: BytesReadCallback) -> Iterator[Passage]:
        lines = self._source.read_lines(on_bytes)
        lines = conllx.convert_to_conllu(lines) if self._source.suffix in conllx.SUFFIXES else lines
        all_entries = conllu.read(lines, self._source.name, on_error=self._skip_or_raise)
        for entries in chunked(self._select_entries(all_entries), _CHUNK_SENTENCES):
            passages = list(map(make_conllu_passage, entries))
            self._chunk_offsets.append(self._spool.tell())
            pickle.dump(passages, self._spool)
            self.validator.add_sentences(passages, [entry.sentence for entry in entries])
            self._has_words = self._has_words or any(passage.text.strip("_ ") for passage in passages)
            for sentence in filter(None, (passage.pretokenized for passage in passages)):
                self._digest.update(sentence.conllu.encode())
                self._missing_id_count += not sentence.sent_id
            yield from passages

    def _select_entries(
        self, entries: Iterable[conllu.NumberedSentence]
    ) -> Iterator[conllu.NumberedSentence]:
        for entry in entries:
            if self._annotator_filter.select_tree(self._source.name, *entry):
                yield entry
            else:
                self._other_annotator_count += 1

    def _skip_or_raise(self, error: conllu.SentenceError) -> None:
        if not self._annotator_filter.select_error(error):
            self._other_annotator_count += 1
            return
        reason = f"{error.reason}. {_PARTIAL_TREE_REMEDY}" if error.is_partial else error.reason
        if not self._skip_bad:
            remedy = "To import only the valid sentences, use `--skip-bad`."
            if name := error.get_comment(ANNOTATOR_COMMENT_KEY):
                remedy += f" This tree is by {name}; `--annotator` selects one annotator's trees."
            raise InputError(error.source, error.line, f"{reason}. {remedy}") from None
        self._skip_remarks.append(f"skipped the sentence at line {error.line}: {reason}")
