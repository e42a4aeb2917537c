"""The cache of sentences that passed the UD validator never changes a result."""

import random
import shutil
from importlib.resources import files
from unittest.mock import patch

from udtools.state import State
from udtools.validator import Validator

from treebank.formats.ud_validation import validate_treebank


def make_conllu(sent_id, comment="", upos="INTJ", feats="_", deprel="root", deps="_", misc="_"):
    lines = [
        comment,
        f"# sent_id = {sent_id}",
        "# text = Hi",
        f"1\tHi\thi\t{upos}\t_\t{feats}\t0\t{deprel}\t{deps}\t{misc}",
    ]
    return "\n".join(filter(None, lines)) + "\n\n"


SENTENCES = [
    make_conllu("plain"),
    make_conllu("other"),
    make_conllu("no-space", misc="SpaceAfter=No"),
    make_conllu("paragraph", "# newpar"),
    make_conllu("enhanced", deps="0:root"),
    make_conllu("enhanced-2", deps="0:root"),
    make_conllu("feature", feats="Polarity=Pos"),
    make_conllu("pronoun", upos="PRON"),
    make_conllu("invalid", upos="intj"),
    make_conllu("parallel", "# parallel_id = pud/1"),
    make_conllu("parallel-2", "# parallel_id = pud/1"),
]


def test_cached_validation_equals_uncached_in_any_order(tmp_path):
    rng, tests = random.Random(1), set()
    for _ in range(80):
        treebank = rng.choices(SENTENCES, k=6)
        expected = list(validate_treebank(treebank, "en", 3))
        assert list(validate_treebank(treebank, "en", 3, cache_path=tmp_path / "cache")) == expected
        tests.update(finding.test for finding in expected)
    assert tests >= {
        "non-unique-sent-id",
        "spaceafter-newdocpar",
        "edeps-only-sometimes",
        "non-unique-parallel-id",
    }


def test_cache_skips_valid_sentences_until_level_or_label_lists_change(tmp_path):
    treebank, path = [make_conllu(number, feats="Polarity=Pos") for number in range(5)], tmp_path / "cache"
    data_directory = shutil.copytree(files("udtools") / "data", tmp_path / "data")

    def count_validated(level):
        with patch.object(
            Validator, "validate_sentence", autospec=True, side_effect=Validator.validate_sentence
        ) as spy:
            list(validate_treebank(treebank, "en", level, data_directory, path))
        return spy.call_count

    assert [count_validated(level) for level in (2, 2, 3)] == [5, 1, 5]
    with (data_directory / "deprels.json").open("a") as file:
        file.write("\n")
    assert count_validated(3) == 5
    path.write_bytes(path.read_bytes()[:-1])
    assert count_validated(3) == 5


def test_validator_state_has_no_field_that_cache_ignores():
    prefixes = ("current_", "seen_", "entity_", "open_", "global_entity_", "error_", "parallel_id_")
    assert {name for name in vars(State()) if not name.startswith(prefixes)} == {
        *("comment_start_line", "sentence_line", "sentence_id", "explanation_printed"),
        *("spaceafterno_in_effect", "delayed_feature_errors", "known_sent_ids", "known_parallel_ids"),
    }
