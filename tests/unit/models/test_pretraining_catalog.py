"""The language classification, the pretraining catalog and the selection of treebanks."""

import random
import re
from collections import Counter

import pytest

from treebank.formats.ud_repository import LICENSE_PATTERN, REPOSITORY_NAME_PATTERN
from treebank.models.pretraining import language_families
from treebank.models.pretraining.catalog import CATALOG, CORE_LANGUAGES, select_treebanks
from treebank.models.pretraining.language_families import compute_relatedness, get_lineage
from treebank.models.ud_treebank_names import list_repository_names

ISOLATES = {"eu", "huv", "sei", "sux"}
OPEN_LICENSE_PATTERN = re.compile(r"PD|CC0 1\.0|CC BY(-SA)? \d\.\d")
EQUIVALENT_CODES = ({"no", "nb", "nn"}, {"se", "sme"}, {"cmn", "zh"})
CLASSIFIED_CODES = [
    code
    for codes_by_branch in language_families._CODES_BY_FAMILY_AND_BRANCH.values()
    for codes in codes_by_branch.values()
    for code in codes.split()
]


def select_languages(language, script, count=12):
    return [entry.language for entry in select_treebanks(language, script, count)]


def test_no_code_is_in_two_branches():
    assert [code for code, count in Counter(CLASSIFIED_CODES).items() if count > 1] == []


def test_classified_codes_have_two_or_three_letters():
    assert [code for code in CLASSIFIED_CODES if not re.fullmatch(r"[a-z]{2,3}", code)] == []


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("pl", ("Indo-European", "Slavic")),
        ("tr", ("Turkic", "Oghuz")),
        ("sme", ("Uralic", "Sami")),
        ("pcm", ("Indo-European", "Germanic")),
        ("ht", ("Indo-European", "Italic")),
        *((isolate, ()) for isolate in sorted(ISOLATES)),
        ("qqq", ()),
        ("", ()),
    ],
)
def test_get_lineage_returns_family_and_branch(language, expected):
    assert get_lineage(language) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("fi", "fi", 2),
        ("fi", "et", 2),
        ("fi", "hu", 1),
        ("fi", "sv", 0),
        ("fi", "qqq", 0),
        ("eu", "sux", 0),
        ("brh", "moh", 0),  # both branches are named "Northern", in different families
    ],
)
def test_compute_relatedness_counts_shared_levels(first, second, expected):
    assert compute_relatedness(first, second) == compute_relatedness(second, first) == expected


def test_catalog_languages_have_a_lineage_unless_isolates():
    assert {entry.language for entry in CATALOG if not get_lineage(entry.language)} <= ISOLATES


def test_catalog_has_one_treebank_per_language():
    assert len({entry.language for entry in CATALOG}) == len(CATALOG)


def test_catalog_names_are_ud_repository_names():
    assert [entry.name for entry in CATALOG if not REPOSITORY_NAME_PATTERN.fullmatch(entry.name)] == []
    assert {entry.name for entry in CATALOG} <= set(list_repository_names())


def test_catalog_licenses_are_open():
    for entry in CATALOG:
        assert LICENSE_PATTERN.fullmatch(entry.licence), entry
        assert OPEN_LICENSE_PATTERN.fullmatch(entry.licence), entry


@pytest.mark.parametrize(
    ("language", "script", "expected"),
    [
        ("tr", "LATIN", "ug en fi id zh he ru sd es ja ga ko"),
        ("mt", "LATIN", "he en fi tr zh id ru sd es ja ga ko"),
        ("sme", "LATIN", "fi en tr id zh he ru sd es ja ga ko"),
        ("kk", "CYRILLIC", "tr ug ru uk be en fi zh he id sd es"),
        ("qqq", "LATIN", "en fi tr zh he id ru sd es ja ga ko"),
        ("qqq", "ARABIC", "sd fa ug en fi tr zh he id ru es ja"),
    ],
)
def test_select_treebanks_returns_expected_languages(language, script, expected):
    assert select_languages(language, script) == expected.split()


def test_select_treebanks_orders_relatives_by_branch_then_script():
    assert select_languages("mk", "CYRILLIC")[:6] == ["ru", "uk", "be", "hr", "sk", "sl"]
    assert select_languages("ur", "ARABIC")[:3] == ["sd", "sa", "fa"]


@pytest.mark.parametrize(
    ("language", "excluded"), [("no", "no"), ("nb", "no"), ("nn", "no"), ("se", "sme"), ("cmn", "zh")]
)
def test_select_treebanks_excludes_equivalent_codes(language, excluded):
    selected = select_languages(language, "LATIN", count=len(CATALOG))
    assert {entry.language for entry in CATALOG} - set(selected) == {excluded}


def test_select_treebanks_rejects_negative_count():
    with pytest.raises(ValueError, match="count: -1"):
        select_treebanks("fi", "LATIN", count=-1)


@pytest.mark.parametrize("seed", range(5))
def test_select_treebanks_satisfies_invariants(seed):
    rng = random.Random(seed)
    scripts = [*sorted({entry.script for entry in CATALOG}), "ETHIOPIC"]
    language_pools = (CLASSIFIED_CODES, [entry.language for entry in CATALOG], ["eu", "nb", "nn", "qqq"])
    for _ in range(100):
        language = rng.choice(rng.choice(language_pools))
        script = rng.choice(("LATIN", rng.choice(scripts)))
        count = rng.randrange(rng.choice((13, len(CATALOG) + 5)))
        excluded = next((codes for codes in EQUIVALENT_CODES if language in codes), {language})
        candidates = {entry for entry in CATALOG if entry.language not in excluded}

        selected = select_treebanks(language, script, count)

        assert selected == select_treebanks(language, script, count)
        assert len(set(selected)) == len(selected) == min(count, len(candidates))
        assert set(selected) <= candidates

        scores = {
            entry: (compute_relatedness(language, entry.language), entry.script == script)
            for entry in candidates
        }
        related_scores = sorted((score for score in scores.values() if score[0]), reverse=True)[: count // 2]
        script_count = min(count // 4, list(scores.values()).count((0, True)))
        expected_scores = related_scores + [(0, True)] * script_count
        assert [scores[entry] for entry in selected[: len(expected_scores)]] == expected_scores

        if any(entry.language not in CORE_LANGUAGES for entry in selected[len(expected_scores) :]):
            assert set(CORE_LANGUAGES) - excluded <= {entry.language for entry in selected}
