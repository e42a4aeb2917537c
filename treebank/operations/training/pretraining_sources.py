"""Read the treebanks that `--pretrain` names. Downloads are kept in the user's cache."""

import gzip
import heapq
import json
import logging
import re
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from treebank.config import Settings
from treebank.errors import InputError, TreebankError
from treebank.formats import conllu, ud_repository
from treebank.formats.files import Source
from treebank.models.presets import AUTO_PRETRAINING
from treebank.models.pretraining.catalog import select_treebanks
from treebank.models.pretraining.mixture import SourceTreebank
from treebank.operations.corpora.download import open_gold_sources
from treebank.operations.training.datasets import MAX_TRAINING_WORDS, filter_scorable
from treebank.operations.ud.downloads import NotFoundError
from treebank.trees.sentence import Sentence, compute_sentence_key
from treebank.utils.file_lock import acquire_file_lock
from treebank.utils.system import get_user_cache_directory

log = logging.getLogger(__name__)

UNKNOWN_LICENCE = "license not stated"

_OPEN_LICENCE_PATTERN = re.compile(r"PD|CC0 .*|CC BY(-SA)? .*")
_LICENCE_URL_PATTERN = re.compile(r"creativecommons\.org/licenses/(by[a-z-]*)/(\d\.\d)")
_LICENCE_TERMS = {"NonCommercial": "-NC", "ShareAlike": "-SA", "NoDerivatives": "-ND"}
_LICENCE_TITLE_PATTERN = re.compile(rf"Attribution((?:-(?:{'|'.join(_LICENCE_TERMS)}))*)\s+(\d\.\d)")
_METADATA_FILE = "metadata.json"
_WORDS_PER_SENTENCE = 5  # a low estimate, for the number of sentences to keep


def read_pretraining_treebanks(
    names: Sequence[str], settings: Settings, script: str, sample_words: int
) -> list[SourceTreebank]:
    """Return the treebanks for `names`: `auto`, files, directories and UD repository names.

    A large treebank is reduced to a sample that covers `sample_words` words for each parser.
    """
    sources: list[Source] = []
    for name in names:
        if name == AUTO_PRETRAINING:
            sources += _download_selection(settings, script)
        elif Path(name).exists():
            with open_gold_sources([name], "utf-8", settings) as local_sources:
                sources += local_sources
        elif ud_repository.REPOSITORY_NAME_PATTERN.fullmatch(name):
            sources += _download_treebank(name, settings)
        else:
            raise TreebankError(
                f"Cannot pretrain on {name!r}: it is not `auto`, a file, a directory or a UD treebank name "
                "such as UD_Finnish-TDT. `--pretrain none` trains without pretraining."
            )
    groups: defaultdict[tuple[str, str], list[Source]] = defaultdict(list)
    for source in dict.fromkeys(sources):
        groups[source.base_name.name.partition("-ud-")[0], _find_licence(source)].append(source)
    max_sentences = 2 * sample_words // _WORDS_PER_SENTENCE
    return [
        _read_treebank(name, licence, groups[name, licence], settings.language, max_sentences)
        for name, licence in sorted(groups)
    ]


def _download_selection(settings: Settings, script: str) -> list[Source]:
    """Return the files of the catalog's treebanks for the project, if they still exist and are open."""
    entries = select_treebanks(settings.language, script)
    if uncached := [entry for entry in entries if not _get_download_directory(entry.name).exists()]:
        listing = "".join(f"\n  {entry.name}, {entry.licence}" for entry in uncached)
        log.info("Downloading these treebanks from Universal Dependencies. This happens once.%s", listing)
    sources, missing_names = [], []
    for entry in entries:
        if _is_marked_missing(_get_download_directory(entry.name)):
            continue
        try:
            files = _download_treebank(entry.name, settings)
        except NotFoundError as error:
            log.warning("Skipping %s: %s", entry.name, error)
            missing_names.append(entry.name)
            continue
        if not _OPEN_LICENCE_PATTERN.fullmatch(licence := _find_licence(files[0])):
            log.warning("Skipping %s, which is not openly licensed: %s.", entry.name, licence)
        else:
            sources += files
    if not sources:
        raise TreebankError(
            "None of the treebanks for `--pretrain auto` is available. Check the setting `ud_url`, or name "
            "local files with `--pretrain PATH`."
        )
    for name in missing_names:  # an empty entry, so that the next training needs no network
        _get_download_directory(name).mkdir(exist_ok=True)
    return sources


def _download_treebank(name: str, settings: Settings) -> list[Source]:
    """Return the cached data files of the UD repository `name`, downloading them first if necessary."""
    directory = _get_download_directory(name)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with acquire_file_lock(directory.with_suffix(".lock")):
        if not directory.exists() or _is_marked_missing(directory):
            with (
                open_gold_sources([name], "utf-8", settings) as sources,
                tempfile.TemporaryDirectory(dir=directory.parent) as temp_directory,
            ):
                (staged := Path(temp_directory) / name).mkdir()
                for source in _drop_test_files(sources):
                    with gzip.open(staged / f"{source.base_name}.gz", "wt", 1, "utf-8") as file:
                        file.writelines(f"{line}\n" for _, line in source.read_lines())
                (staged / _METADATA_FILE).write_text(json.dumps(sources[0].meta), "utf-8")
                staged.rename(directory)
    return [
        Source(path, str(path), meta=json.loads((directory / _METADATA_FILE).read_text("utf-8")))
        for path in ud_repository.list_data_files(directory)
    ]


def _get_download_directory(name: str) -> Path:
    return get_user_cache_directory() / "treebanks" / name


def _is_marked_missing(directory: Path) -> bool:
    """Return whether the download `directory` is the empty entry of a treebank that `auto` did not find."""
    return directory.exists() and not (directory / _METADATA_FILE).exists()


def _drop_test_files(sources: Sequence[Source]) -> Sequence[Source]:
    """Return `sources` without UD test files, unless there are no others."""
    return [source for source in sources if "-ud-test" not in source.base_name.name] or sources


def _read_treebank(
    name: str, licence: str, sources: Sequence[Source], project_language: str, max_sentences: int
) -> SourceTreebank:
    errors: list[InputError] = []

    def record_error(error: InputError) -> None:
        if not errors:
            errors.append(error)

    def iter_trees() -> Iterator[Sentence]:
        for source in _drop_test_files(sources):
            lines = ((number, unicodedata.normalize("NFC", line)) for number, line in source.read_lines())
            for _, tree in conllu.read(lines, source.name, on_error=record_error):
                if len(tree.words) <= MAX_TRAINING_WORDS:
                    yield from filter_scorable([tree])

    trees = heapq.nsmallest(max_sentences, iter_trees(), key=compute_sentence_key)
    if not trees:
        raise errors[0] if errors else TreebankError(f"{sources[0].name} has no gold trees to pretrain on.")
    if errors:
        log.warning("Skipping the invalid sentences of %s. The first is at %s", name, errors[0])
    is_ud_file = ud_repository.DATA_FILE_PATTERN.fullmatch(sources[0].base_name.name)
    language = name.partition("_")[0] if is_ud_file else ""
    return SourceTreebank(name, language, licence, trees, language == project_language)


def _find_licence(source: Source) -> str:
    """Return the license in the metadata of `source`, or else in a UD README or LICENSE.txt beside it."""
    if licence := source.meta.get("licence"):
        return licence
    for path in filter(
        Path.is_file, map(source.path.with_name, (*ud_repository.README_NAMES, "LICENSE.txt"))
    ):
        text = path.read_text("utf-8", "replace")
        if licence := ud_repository.read_metadata(text.splitlines()).get("License"):
            return licence
        if path.name == "LICENSE.txt" and (match := _LICENCE_URL_PATTERN.search(text)):
            return f"CC {match[1].upper()} {match[2]}"
        if path.name == "LICENSE.txt" and (match := _LICENCE_TITLE_PATTERN.search(text)):
            terms = "".join(_LICENCE_TERMS[term] for term in match[1].split("-")[1:])
            return f"CC BY{terms} {match[2]}"
    return UNKNOWN_LICENCE
