"""Check a release's metadata by the rules of UD's `check_files.pl`."""

import re
from collections.abc import Iterator

from treebank.config import ReleaseSettings
from treebank.formats import ud_repository
from treebank.formats.ud_registry import parse_version
from treebank.formats.ud_validation import UD_GUIDELINES, get_max_validation_level
from treebank.models import ud_treebank_names
from treebank.operations.ud.registry import UdRegistry

_GENRES = ud_repository.GENRES
# The pattern and the description of each key of `[release]`.
_KEY_FORMATS = {
    "name": (ud_repository.REPOSITORY_NAME_PATTERN.pattern, "the repository's name, like UD_English-Harbour"),
    "summary": (r".{40,498}", "a description of 40 to 498 characters"),
    "licence": (ud_repository.LICENSE_PATTERN.pattern, "a license that UD takes, like CC BY-SA 4.0"),
    "genre": (rf"(({'|'.join(_GENRES)})( |$))+", f"some of: {' '.join(_GENRES)}"),
    "contributors": (r"[^,;]+, [^,;]+(; [^,;]+, [^,;]+)*", "names in the form Last, First; Last, First"),
    "contact": (r"[^\s,@]+@[^\s,@]+(, ?[^\s,@]+@[^\s,@]+)*", "e-mail addresses, with commas between"),
    "since": (r"UD v\d{1,4}\.\d{1,4}", "the first UD release that will hold it, like UD v2.20"),
}
_HEADING_OR_FIELD = re.compile(rf"\s*(#|===|({'|'.join(ud_repository.METADATA_FIELDS)}):)", re.IGNORECASE)


def find_metadata_errors(release: ReleaseSettings, language: str, registry: UdRegistry) -> list[str]:
    """Return a message for each setting of `release` that UD would reject."""
    invalid_keys = [
        key for key, (pattern, _) in _KEY_FORMATS.items() if not re.fullmatch(pattern, getattr(release, key))
    ]
    errors = [f"`treebank config release.{key}` must be {_KEY_FORMATS[key][1]}." for key in invalid_keys]
    if match := _HEADING_OR_FIELD.match(release.summary):
        errors.append(
            f"`treebank config release.summary` starts with {match[1]!r}, "
            "which UD reads as a heading or a metadata field."
        )
    if get_max_validation_level(language, registry.validator_data) == UD_GUIDELINES:
        errors.append(f"The validator does not know the language {language!r}. UD must register it first.")
    if "name" not in invalid_keys:
        errors += _check_language_name(release.name, language, registry)
        if "since" not in invalid_keys:
            errors += _check_first_version(release, registry)
    return errors


def find_parallel_errors(collections: set[str], registry: UdRegistry) -> list[str]:
    """Return a message for each collection that `# parallel_id` comments name and UD has not registered."""
    return [
        f"`# parallel_id` names the collection {name!r}, which UD must register first. "
        f"It has: {' '.join(sorted(registry.parallel_collections))}."
        for name in sorted(collections)
        if name not in registry.parallel_collections
    ]


def _check_language_name(repository: str, language: str, registry: UdRegistry) -> Iterator[str]:
    """Yield an error unless the name in `repository` maps to `language`, which prefixes the data files."""
    name = ud_repository.split_repository_name(repository)[0]
    if registry.language_codes:
        table = "UD's list"
        expected = {other for other, code in registry.language_codes.items() if code == language}
    else:
        table = "Stanza's list, which is used while UD's is unavailable,"
        expected = ud_treebank_names.get_language_names(language) or {name}
    if name not in expected:
        yield (
            f"`treebank config release.name` has the language name {name!r}, but {table} has "
            f"{' or '.join(map(repr, sorted(expected))) or 'no name'} for the code {language!r}."
        )


def _check_first_version(release: ReleaseSettings, registry: UdRegistry) -> Iterator[str]:
    history = registry.release_history
    if history is None:
        return
    version = release.since.removeprefix("UD v")
    if versions := history.treebanks.get(release.name):
        if version != versions.first:
            yield (
                f"`treebank config release.since` must be UD v{versions.first}, "
                f"the first release of {release.name}."
            )
    elif parse_version(version) <= parse_version(history.latest_version):
        yield (
            f"`treebank config release.since` must be later than UD v{history.latest_version}, "
            f"because no UD release holds {release.name} yet."
        )
