"""`load_model`: the parser in a model archive as a Python callable."""

import gc
import logging
import os
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import overload

from treebank.annotation.lexicon_rules import LexiconRule, LexiconRules
from treebank.enums import InputFormat
from treebank.errors import TreebankError
from treebank.formats.files import Source
from treebank.inference.constraints import ConstrainedEnsemble
from treebank.inference.documents import Document, ParsedSentence
from treebank.inference.output import LoadedModel, check_parser_name, parse_stream, read_sources
from treebank.inference.passages import explain_resource_errors
from treebank.inference.strings import TextOrWords, join_words, parse_strings
from treebank.models.device_selection import get_requested_device, use_device
from treebank.models.presets import GRAMMAR_COMPONENT
from treebank.scheme.checks import Scheme
from treebank.scheme.declaration import Declaration
from treebank.scheme.defaults import SeedLabels, build_default_declaration
from treebank.selection.calibration import Calibration
from treebank.selection.selector import Selector
from treebank.standalone.archive import DamagedArchiveError, ModelArchive, open_archive
from treebank.standalone.cache import open_extracted_model
from treebank.standalone.card import ModelCard
from treebank.standalone.manifest import Manifest
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence
from treebank.utils.error_messages import describe_error
from treebank.utils.progress import ProgressCallback
from treebank.utils.resource_errors import is_resource_error
from treebank.utils.system import get_user_cache_directory, limit_kernel_caches

# Without a handler, Python prints a library's warnings to standard error.
logging.getLogger("treebank").addHandler(logging.NullHandler())


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A loaded model. Threads may share it, and their batches then run one at a time."""

    card: ModelCard
    _loaded_model: LoadedModel

    def __repr__(self) -> str:
        return f"<treebank.Model for {self.card.language!r}>"

    @overload
    def __call__(self, input: str, *, split_sentences: bool = ..., parser: str | None = ...) -> Document: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(
        self, input: Iterable[str], *, split_sentences: bool = ..., parser: str | None = ...
    ) -> list[Document]: ...

    @overload
    def __call__(
        self, input: Iterable[list[str] | tuple[str, ...]], *, parser: str | None = ...
    ) -> Document: ...

    def __call__(
        self, input: str | Iterable[TextOrWords], *, split_sentences: bool = True, parser: str | None = None
    ) -> Document | list[Document]:
        """Return the sentences of a text, a list of them for many texts, or one for each list of words.

        Unless `split_sentences`, each line is one sentence. `parser` selects one parser's trees.
        """
        inputs = list(_get_inputs(input))
        texts = [value for value in inputs if isinstance(value, str)]
        if texts and len(texts) < len(inputs):
            index = next(index for index, value in enumerate(inputs) if not isinstance(value, str))
            raise TypeError(
                f"Input {index} must be a str like the others, not {reprlib.repr(inputs[index])}."
            )
        sentences = self.iter_sentences(inputs, split_sentences=split_sentences, parser=parser)
        if inputs and not texts:
            return Document(list(sentences), join_words(inputs))
        documents = [Document((), text) for text in texts]
        for sentence in sentences:
            documents[sentence.input_index].append(sentence)
        return documents[0] if isinstance(input, str) else documents

    def iter_sentences(
        self, input: str | Iterable[TextOrWords], *, split_sentences: bool = True, parser: str | None = None
    ) -> Iterator[ParsedSentence]:
        """Return an iterator over the sentences of `input`, which reads and parses one batch at a time."""
        check_parser_name(parser, self.card.parser_las)
        return parse_strings(self._loaded_model, _get_inputs(input), split_sentences, parser)


def load_model(
    path: str | os.PathLike[str],
    *,
    device: str | None = None,
    cache_directory: str | os.PathLike[str] | None = None,
) -> Model:
    """Load the archive that `treebank models export` wrote to `path`. Raise `TreebankError` if it is damaged.

    `device` is a value of the setting `device`, by default TREEBANK_DEVICE or `auto`.
    The files are extracted once, into `cache_directory` or by default into the user's cache directory.
    """
    cache_path = Path(cache_directory) if cache_directory else get_user_cache_directory() / "archives"
    with use_device(device), open_archive(Path(path).expanduser()) as archive, explain_resource_errors():
        if any(name.partition("/")[0] == GRAMMAR_COMPONENT for name in archive.files):
            raise TreebankError(
                f"{path} ranks the readings of an HPSG grammar, and cannot parse text. "
                "Run `treebank models import` in an HPSG project."
            )
        card = archive.card
        limit_kernel_caches()
        with _pause_garbage_collection(), ExitStack() as stack:
            with ThreadPoolExecutor(1) as executor:  # extracts while the libraries are imported
                directory = executor.submit(stack.enter_context, open_extracted_model(archive, cache_path))
                from treebank.models import ensemble  # noqa: F401  imports torch
            return _open_model(archive, card, directory.result())


def read_model_card(path: str | os.PathLike[str]) -> ModelCard:
    """Return the card of the archive at `path`, without loading the model."""
    with open_archive(Path(path).expanduser()) as archive:
        return archive.card


def parse_files_with_archive(
    path: Path,
    sources: Sequence[Source],
    format: InputFormat | None,
    parser: str | None,
    report: ProgressCallback,
) -> Iterator[tuple[Sentence, Parse | None]]:
    """Yield what `parse_files` yields in a project, but with the model in the archive `path`."""
    check_parser_name(parser, read_model_card(path).parser_las)
    passages = read_sources(sources, format, report)
    model = load_model(path)
    for output in parse_stream(model._loaded_model, passages, parser):
        yield output.sentence, output.parse


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable cycle collection during the block. It would take a third of the time to import the parsers."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _open_model(archive: ModelArchive, card: ModelCard, directory: Path) -> Model:
    from treebank.models.device import get_device
    from treebank.models.ensemble import open_text_ensemble

    manifest = archive.manifest
    get_device()  # an unusable device must not be reported as damage
    try:
        rules = LexiconRules(LexiconRule(**rule.model_dump()) for rule in manifest.lexicon_rules)
        ensemble = ConstrainedEnsemble(open_text_ensemble(directory), _build_scheme(manifest), rules)
        selector = Selector(manifest.validity_level, Calibration.from_dict(manifest.calibration), 0)
        ensemble.run_smoke_test()
    except Exception as error:  # the errors of torch, transformers and Stanza have no common base
        if is_resource_error(error):
            raise
        raise DamagedArchiveError(archive.path, describe_error(error).partition("\n")[0]) from error
    return Model(card, LoadedModel(ensemble, selector, get_requested_device()))


def _build_scheme(manifest: Manifest) -> Scheme:
    """Return the exporting project's scheme, or else that of a new project which imports the model."""
    if manifest.scheme is not None:
        return Scheme(Declaration.from_values(manifest.scheme))
    labels = SeedLabels.from_model_labels(manifest.labels)
    return Scheme(build_default_declaration(manifest.options.language, labels))


def _get_inputs(input: object) -> Iterable[TextOrWords]:
    if isinstance(input, str):
        return [input]
    if not isinstance(input, Iterable) or isinstance(input, bytes | bytearray | memoryview | dict):
        raise TypeError(
            "input must be a str, an iterable of str or an iterable of lists of words, "
            f"not {type(input).__name__}."
        )
    return input
