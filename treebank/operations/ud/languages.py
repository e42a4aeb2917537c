"""Language codes in UD's treebank names and file names."""

import logging
import re
from collections.abc import Iterable

from treebank.errors import TreebankError
from treebank.formats import ud_repository
from treebank.formats.files import Source
from treebank.models import ud_treebank_names
from treebank.operations.ud.registry import UdRegistry

log = logging.getLogger(__name__)


def resolve_short_name(short_name: str, registry: UdRegistry) -> str | None:
    """Return `UD_Norwegian-Nynorsk` for `no_nynorsk`, or None if no treebank has that short name."""
    if not re.fullmatch(r"[a-z]{2,3}_[a-z]+", short_name):
        return None
    code, _, treebank_id = short_name.partition("_")
    if registry.language_codes and registry.release_history:
        language_names = {name for name, other_code in registry.language_codes.items() if other_code == code}
        if repository := _find_repository(registry.release_history.treebanks, language_names, treebank_id):
            return repository
    return ud_treebank_names.get_repository_name(short_name) or _find_repository(
        ud_treebank_names.list_repository_names(), ud_treebank_names.get_language_names(code), treebank_id
    )


def require_project_language(sources: Iterable[Source], language: str) -> None:
    """Raise `TreebankError` if a source has a UD file name with the code of another language."""
    for source in sources:
        file_name = source.base_name.name
        code = file_name.partition("_")[0]
        if code == language or len(code) > 3 or not ud_repository.DATA_FILE_PATTERN.fullmatch(file_name):
            continue
        project_names = ud_treebank_names.get_language_names(language)
        if project_names & ud_treebank_names.get_language_names(code):  # such as nb and no, or eng and en
            continue
        mismatch = f"{source.name} is named for the language {code!r}, and the project's is {language!r}."
        if not project_names and len(code) < len(language):  # possibly ISO 639-1 and 639-3 for one language
            log.warning("%s If these are different languages, withdraw it and set `--use related`.", mismatch)
            continue
        raise TreebankError(
            f"{mismatch} Nothing was imported. Set `--use related` to train on another language's trees, "
            "or rename the file if it is in the project's language."
        )


def _find_repository(repositories: Iterable[str], language_names: set[str], treebank_id: str) -> str | None:
    for repository in repositories:
        language_name, other_id = ud_repository.split_repository_name(repository)
        if language_name in language_names and other_id.lower() == treebank_id:
            return repository
    return None
