"""The layout of a UD treebank repository: file names, README metadata and minimum split sizes."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from treebank.enums import DataSplit

REPOSITORY_NAME_PATTERN = re.compile(r"UD_[A-Z][A-Za-z_]*-([A-Z][A-Za-z]*)")
DATA_FILE_PATTERN = re.compile(r"[a-z]+_\w+-ud-(train|dev|test)[\w-]*\.conllu(\.\w+)?")
README_NAMES = ("README.md", "README.txt")
LICENSE_PATTERN = re.compile(r"PD|CC0 1\.0|LGPL-LR|C-UDA 1\.0|CC BY(-NC)?(-SA)? (2\.5|3\.0|4\.0)")
GENRES = (
    "academic", "bible", "blog", "email", "fiction", "government", "grammar-examples", "learner-essays",
    "legal", "medical", "news", "nonfiction", "poetry", "reviews", "social", "spoken", "web", "wiki",
)  # fmt: skip
PARALLEL_COLLECTIONS = frozenset(
    ("atis", "bible", "cairo", "hk", "jagsd", "lines", "partut", "pud", "set", "tuecl", "zhgsd")
)
METADATA_FIELDS = (
    "Data available since", "License", "Includes text", "Parallel", "Genre", "Lemmas", "UPOS", "XPOS",
    "Features", "Relations", "Contributors", "Contributing", "Contact",
)  # fmt: skip

_METADATA_HEADER = "=== Machine-readable metadata (DO NOT REMOVE!) ==="
_MIN_SPLIT_WORDS = 10_000


def split_repository_name(name: str) -> tuple[str, str]:
    """Return the language name and the treebank id: `North_Sami` and `Giella` for `UD_North_Sami-Giella`."""
    language_name, _, treebank_id = name.removeprefix("UD_").partition("-")
    return language_name, treebank_id


def list_data_files(directory: Path) -> list[Path]:
    """Return the UD data files in `directory`, in the order train, dev, test. The list may be empty."""
    matches = {
        path: match for path in directory.iterdir() if (match := DATA_FILE_PATTERN.fullmatch(path.name))
    }
    return sorted(matches, key=lambda path: (list(DataSplit).index(DataSplit(matches[path][1])), path))


def read_metadata(lines: Iterable[str]) -> dict[str, str]:
    """Return the fields of the machine-readable metadata block in a README's `lines`."""
    fields: dict[str, str] | None = None
    for line in lines:
        key, colon, value = line.partition(":")
        if "machine-readable metadata" in line.lower():
            fields = {}
        elif fields is not None and colon:
            fields.setdefault(key.strip(), value.strip())
    return fields or {}


def format_metadata_block(fields: Mapping[str, str]) -> str:
    """Return `fields` as the machine-readable metadata block of a README."""
    lines = (f"{key}: {value}" for key, value in fields.items())
    return "\n".join(["<pre>", _METADATA_HEADER.ljust(79, "="), *lines, "=" * 79, "</pre>"])


def compute_min_split_words(total_words: int, test_words: int) -> dict[DataSplit, int]:
    """Return the minimum word count that UD requires of each split."""
    return {
        DataSplit.TRAIN: _MIN_SPLIT_WORDS if total_words > 2 * _MIN_SPLIT_WORDS else 0,
        DataSplit.DEV: min(9000, (total_words - test_words + 5) // 10)
        if total_words > 3 * _MIN_SPLIT_WORDS
        else 0,
        DataSplit.TEST: _MIN_SPLIT_WORDS if total_words > _MIN_SPLIT_WORDS else 1,
    }


def find_size_errors(sentence_count: int, word_counts: Mapping[DataSplit, int]) -> list[str]:
    """Return a message for each UD size requirement that is not met."""
    total = sum(word_counts.values())
    errors = [
        f"With {total:,} words in all, {split} needs {min_words:,} and has {word_counts[split]:,}."
        for split, min_words in compute_min_split_words(total, word_counts[DataSplit.TEST]).items()
        if word_counts[split] < min_words
    ]
    if word_counts[DataSplit.DEV] and not word_counts[DataSplit.TRAIN]:
        errors.append("There is a dev split but no train split.")
    if sentence_count < 20 or total < 100:
        errors.append(f"UD asks for 20 sentences and 100 words, and there are {sentence_count} and {total}.")
    return errors
