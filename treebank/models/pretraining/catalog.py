"""The openly licensed UD treebanks that are available for pretraining, and their selection for a project."""

from collections import Counter
from typing import NamedTuple

from treebank.models.pretraining.language_families import compute_relatedness, get_lineage


class CatalogEntry(NamedTuple):
    """A UD treebank that includes its text and has a train file."""

    name: str  # the repository, such as `UD_Finnish-TDT`
    language: str  # the code in the names of its data files
    script: str  # the first word of the Unicode character name of its most frequent letters
    licence: str  # the `License` field of its README


# One treebank per language, with manual, manually corrected or converted trees. XLM-R was pretrained on
# every language except North Sami and Wolof. Within a branch, earlier entries have priority.
CATALOG = (
    # Indo-European
    CatalogEntry("UD_English-EWT", "en", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_German-GSD", "de", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Swedish-Talbanken", "sv", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Dutch-Alpino", "nl", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Norwegian-Bokmaal", "no", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Icelandic-Modern", "is", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Danish-DDT", "da", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Afrikaans-AfriBooms", "af", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Spanish-AnCora", "es", "LATIN", "CC BY 4.0"),
    CatalogEntry("UD_French-GSD", "fr", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Portuguese-Porttinari", "pt", "LATIN", "CC BY 4.0"),
    CatalogEntry("UD_Romanian-RRT", "ro", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Italian-MarkIT", "it", "LATIN", "CC BY 4.0"),
    CatalogEntry("UD_Catalan-AnCora", "ca", "LATIN", "CC BY 4.0"),
    CatalogEntry("UD_Latin-LLCT", "la", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Russian-GSD", "ru", "CYRILLIC", "CC BY-SA 4.0"),
    CatalogEntry("UD_Croatian-SET", "hr", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Slovak-SNK", "sk", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Slovenian-SSJ", "sl", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Ukrainian-ParlaMint", "uk", "CYRILLIC", "CC BY-SA 4.0"),
    CatalogEntry("UD_Belarusian-HSE", "be", "CYRILLIC", "CC BY-SA 4.0"),
    CatalogEntry("UD_Czech-CAC", "cs", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Serbian-SET", "sr", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Polish-MPDT", "pl", "LATIN", "CC BY-SA 4.0"),  # 17th- and 18th-century text
    CatalogEntry("UD_Latvian-LVTB", "lv", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Lithuanian-ALKSNIS", "lt", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Irish-IDT", "ga", "LATIN", "CC BY-SA 3.0"),
    CatalogEntry("UD_Welsh-CCG", "cy", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Scottish_Gaelic-ARCOSG", "gd", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Persian-Seraji", "fa", "ARABIC", "CC BY-SA 4.0"),
    CatalogEntry("UD_Sindhi-Isra", "sd", "ARABIC", "CC BY-SA 4.0"),
    CatalogEntry("UD_Sanskrit-Vedic", "sa", "LATIN", "CC BY-SA 4.0"),  # transliterated
    CatalogEntry("UD_Greek-GUD", "el", "GREEK", "CC BY-SA 4.0"),
    CatalogEntry("UD_Armenian-BSUT", "hy", "ARMENIAN", "CC BY-SA 4.0"),
    # Uralic
    CatalogEntry("UD_Finnish-TDT", "fi", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_North_Sami-Giella", "sme", "LATIN", "CC BY-SA 4.0"),
    # Turkic
    CatalogEntry("UD_Turkish-BOUN", "tr", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Uyghur-UDT", "ug", "ARABIC", "CC BY-SA 4.0"),
    # Families with one entry each
    CatalogEntry("UD_Hebrew-IAHLTwiki", "he", "HEBREW", "CC BY-SA 4.0"),
    CatalogEntry("UD_Indonesian-GSD", "id", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Chinese-GSDSimp", "zh", "CJK", "CC BY-SA 4.0"),
    CatalogEntry("UD_Japanese-GSD", "ja", "HIRAGANA", "CC BY-SA 4.0"),
    CatalogEntry("UD_Korean-Kaist", "ko", "HANGUL", "CC BY-SA 4.0"),
    CatalogEntry("UD_Vietnamese-VTB", "vi", "LATIN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Thai-TUD", "th", "THAI", "CC BY-SA 4.0"),
    CatalogEntry("UD_Georgian-GNC", "ka", "GEORGIAN", "CC BY-SA 4.0"),
    CatalogEntry("UD_Wolof-WTB", "wo", "LATIN", "CC BY-SA 4.0"),
)

# In order of priority. The first entries already differ in family, word order and morphological type.
CORE_LANGUAGES = ("en", "fi", "tr", "zh", "he", "id", "ru", "sd", "es", "ja", "ga", "ko", "fa")

# Other codes for a language of the catalog.
_LANGUAGE_ALIASES = {"cmn": "zh", "nb": "no", "nn": "no", "se": "sme"}


def select_treebanks(language: str, script: str, count: int = 12) -> list[CatalogEntry]:
    """Return `count` treebanks of languages other than `language`, or all of them if there are fewer.

    The result starts with up to `count // 2` treebanks of the same family, ordered by relatedness and then
    by whether they are in `script`. Up to `count // 4` treebanks of other families in `script` follow. The
    remainder comes from `CORE_LANGUAGES`, and from the rest of the catalog once those are exhausted.
    """
    if count < 0:
        raise ValueError(f"Invalid treebank count: {count}. count must be at least 0.")
    excluded_language = _LANGUAGE_ALIASES.get(language, language)
    candidates = [entry for entry in _rank_catalog() if entry.language != excluded_language]
    relatedness = {entry: compute_relatedness(language, entry.language) for entry in candidates}
    same_family = sorted(
        (entry for entry in candidates if relatedness[entry]),
        key=lambda entry: (-relatedness[entry], entry.script != script),
    )
    same_script = [entry for entry in candidates if not relatedness[entry] and entry.script == script]
    selected = same_family[: count // 2] + same_script[: count // 4]
    remaining = [entry for entry in candidates if entry not in selected]
    return selected + remaining[: count - len(selected)]


def _rank_catalog() -> list[CatalogEntry]:
    """Return the core entries, followed by the others in round-robin order of their branches.

    This order breaks ties in the selection, so that one large branch does not displace the others.
    """
    entries_by_language = {entry.language: entry for entry in CATALOG}
    core_entries = [entries_by_language.pop(language) for language in CORE_LANGUAGES]
    branch_counts = Counter(get_lineage(language) for language in CORE_LANGUAGES)
    rank_in_branch = {}
    for language, entry in entries_by_language.items():
        lineage = get_lineage(language)
        rank_in_branch[entry] = branch_counts[lineage]
        branch_counts[lineage] += 1
    return core_entries + sorted(rank_in_branch, key=lambda entry: rank_in_branch[entry])


def guess_script(language: str) -> str:
    """Return the script of `language` in the catalog, or else that of its closest relative, or else Latin."""
    return max(
        CATALOG,
        key=lambda entry: (
            entry.language == language,
            compute_relatedness(entry.language, language),
            entry.script == "LATIN",
        ),
    ).script
