"""The tagger's parts that need no trained network: masking, the lexicon, decoding, lemmas and calibration."""

import math
import time
from itertools import product

import numpy as np
import pytest

from treebank.models.tagging.confidence import compute_log_odds, estimate_confidences, fit_calibration
from treebank.models.tagging.edit_scripts import EditScript
from treebank.models.tagging.head import TaggerHead
from treebank.models.tagging.lemma_candidates import CandidateGenerator, TaggedForm
from treebank.models.tagging.lemmas import LemmaModel
from treebank.models.tagging.lexicon import Lexicon
from treebank.models.tagging.supervision import (
    MASKED,
    mark_foreign,
    mask_unannotated_columns,
)
from treebank.models.tagging.tag_set import TagSet
from treebank.models.tagging.tagger import Tagger
from treebank.models.tagging.word_features import PADDING_BUCKET, hash_word_features
from treebank.trees.sentence import Sentence, Word

STEMS = ["".join(letters) for letters in product("ptkl", "aou", "lmn", "ao")]


def make_sentence(text):
    """Build a sentence from space-separated `form/lemma/UPOS/XPOS/FEATS` entries."""
    return Sentence([Word(*entry.split("/")) for entry in text.split()])


def make_lexicon(text):
    return Lexicon.from_sentences([make_sentence(text)])


def fit_lemma_model(lexicon):
    model = LemmaModel(lexicon, lambda forms: [[] for _ in forms])
    model.fit(max_examples=1000, seed=1)
    return model


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("las/el/DET/_/Gender=Fem " * 10, "Gender=Fem"),
        ("las/el/DET/_/Gender=Fem " * 10 + f"las/el/DET/_/{MASKED} las/él/PRON/_/Case=Acc", "Gender=Fem"),
        ("las/el/DET/_/Gender=Fem " * 9, None),
        ("las/el/DET/_/Gender=Fem " * 20 + "las/el/DET/_/Gender=Masc", None),
    ],
)
def test_value_is_fixed_by_ten_unanimous_occurrences(text, expected):
    assert make_lexicon(text).find_fixed_value("las", "feats", "DET") == expected


@pytest.mark.parametrize(
    ("form", "stanza_weight", "expected"),
    [("las", 1000.0, "Gender=Fem"), ("unas", 0.5, "Gender=Masc"), ("unas", 1.5, "Gender=Neut")],
)
def test_fixed_value_overrides_both_taggers_and_stanza_wins_within_margin(form, stanza_weight, expected):
    lexicon = make_lexicon(
        "las/el/DET/_/Gender=Fem " * 10 + "los/el/DET/_/Gender=Masc lo/el/DET/_/Gender=Neut"
    )
    tag_set = TagSet(lexicon.counts)
    scores_by_label = {"feats Gender Gender=Masc": -0.4, "feats Gender Gender=Neut": -1.4}
    scores = np.array([scores_by_label.get(label, -9) for label in tag_set.labels], np.float32)
    tagger = Tagger([], lexicon, tag_set, TaggerHead(1, tag_set.group_sizes), fit_lemma_model(lexicon))
    stanza_word = Word(form, upos="DET", feats="Gender=Neut")
    assert tagger.predict_tags(stanza_word, scores, {"feats": stanza_weight})["feats"].value == expected


def test_foreign_sentence_adds_tags_but_no_spellings():
    foreign = mark_foreign(make_sentence("rua/rua/NOUN " * 20))
    lexicon = Lexicon.from_sentences([make_sentence("a/a/ADP"), foreign])
    assert lexicon.get_entries("rua") == []
    assert "upos NOUN" in TagSet(lexicon.counts).labels
    assert set(hash_word_features(foreign, lexicon, is_in_lexicon=True)[0][:-1]) == {PADDING_BUCKET}


@pytest.mark.parametrize(
    ("likely_items", "expected"),
    [
        (["Case=Gen", "Number=Plur", "Tense=Past"], "Case=Gen|Number=Plur"),  # new, but without Tense
        (["Case=Nom", "Number=Plur"], "Case=Nom|Number=Plur"),
        (["Case=Gen"], "Case=Gen|Number=Sing"),  # every noun has Number
    ],
)
def test_bundle_is_composed_of_features_that_are_valid_for_upos(likely_items, expected):
    text = "a/_/NOUN/_/Case=Nom|Number=Plur b/_/NOUN/_/Case=Gen|Number=Sing c/_/VERB/_/Tense=Past"
    tag_set = TagSet(make_lexicon(text).counts)
    likely_labels = [f"feats {item.partition('=')[0]} {item}" for item in likely_items]
    likely_labels += [] if "Number=Plur" in likely_items else ["feats Number _"]
    scores = np.array([0 if label in likely_labels else -9 for label in tag_set.labels], np.float32)
    assert tag_set.decode_bundle(scores, "NOUN") == expected


@pytest.mark.parametrize(
    ("form", "lemma", "other_form", "expected"),
    [
        ("cities", "city", "babies", "baby"),
        ("gemacht", "machen", "gesagt", "sagen"),
        ("cities", "city", "dogs", None),
        ("cities", "city", "ies", None),
    ],
)
def test_edit_script_transfers_to_form_with_same_affixes(form, lemma, other_form, expected):
    assert EditScript.from_pair(form, lemma).apply(other_form) == expected


def test_unknown_form_gets_stem_case_and_compound_boundary():
    words = [f"{stem}ssa/{stem}/NOUN/_/Case=Ine {stem.title()}/{stem}/NOUN/_/Case=Nom" for stem in STEMS]
    words += [f"{stem.title()}rissa/{stem.title()}ri/PROPN/_/Case=Ine" for stem in STEMS[::4]]
    words += [f"{a}{b}ssa/{a}#{b}/NOUN/_/Case=Ine" for a, b in zip(STEMS[::3], STEMS[::-2], strict=False)]
    model = fit_lemma_model(make_lexicon(" ".join(words)))
    lemmas = [
        model.predict(TaggedForm(form, upos, "_", "Case=Ine")).lemma
        for form, upos in (("Vajassa", "NOUN"), ("Vajassa", "PROPN"), ("talopalossa", "NOUN"))
    ]
    assert lemmas == ["vaja", "Vaja", "talo#palo"]


def test_training_word_has_same_lemma_candidates_as_unknown_word():
    word = TaggedForm("maneras", "NOUN", "_", "_")
    examples = [(word._replace(form="manera"), "manera"), (word._replace(form="casas"), "casa")]
    as_unknown, as_training_word = (
        CandidateGenerator(training_examples, lambda forms: [[] for _ in forms]).propose(word)
        for training_examples in (examples, [*examples, (word, "manera")])
    )
    assert "manera" in as_unknown
    assert as_training_word == as_unknown


def test_known_form_gets_lemma_of_its_tags_or_manual_lemma():
    text = (
        f"saw/saw/VERB/_/Tense=Pres {'saw/see/VERB/_/Tense=Past ' * 3} geese/goose/{MASKED}/{MASKED}/{MASKED}"
    )
    model = fit_lemma_model(make_lexicon(text))
    words = [
        ("saw", "VERB", "_", "Tense=Pres"),
        ("saw", "VERB", "_", "Tense=Past"),
        ("geese", "NOUN", "_", "_"),
    ]
    assert [model.predict(TaggedForm(*word)).lemma for word in words] == ["saw", "see", "goose"]


def test_underscore_is_lemma_of_underscore():
    model = fit_lemma_model(make_lexicon("_/_/X _/_/X _/elided/X"))
    assert model.predict(TaggedForm("_", "X", "_", "_")).lemma == "_"


@pytest.mark.parametrize("lemma", ["_", MASKED])
def test_lemma_is_blank_if_treebank_has_none(lemma):
    model = fit_lemma_model(make_lexicon(f"dogs/{lemma}/NOUN"))
    assert model.predict(TaggedForm("cats", "NOUN", "_", "_")).lemma == "_"


def test_calibration_corrects_overconfidence_in_proportion_to_dev_size():
    evidence = [compute_log_odds(math.log(0.99))]
    confidences = [
        estimate_confidences([evidence], fit_calibration([evidence] * 2 * count, [True, False] * count))[0]
        for count in (0, 1, 500)
    ]
    assert confidences[0] == pytest.approx(0.99)
    assert confidences[0] > confidences[1] > confidences[2] == pytest.approx(0.5, abs=0.01)


def predict_tags(text, stanza_word, scores_by_label, **options):
    """Return the values by column, from a tagger with the lexicon of `text` and Stanza weights of 1.5."""
    lexicon = make_lexicon(text)
    tag_set = TagSet(lexicon.counts)
    scores = np.array([scores_by_label.get(label, -9) for label in tag_set.labels], np.float32)
    head, weights = TaggerHead(1, tag_set.group_sizes), {"xpos": 1.5, "feats": 1.5}
    tagger = Tagger([], lexicon, tag_set, head, fit_lemma_model(lexicon), weights, **options)
    return {column: cell.value for column, cell in tagger.predict_word(stanza_word, scores).items()}


@pytest.mark.parametrize(
    ("options", "expected"), [({}, ("NN", "Number=Sing")), ({"has_stanza_package": True}, ("VB", "_"))]
)
def test_stanza_tags_must_be_valid_for_upos_unless_from_package(options, expected):
    text, stanza_word = "dog/dog/NOUN/NN/Number=Sing go/go/VERB/VB/_", Word("run", "_", "NOUN", "VB", "_")
    tags = predict_tags(text, stanza_word, {"upos NOUN": 0, "xpos VB": 0, "feats Number _": 0}, **options)
    assert (tags["xpos"], tags["feats"]) == expected


def test_fixed_value_holds_for_form_with_several_upos():
    text = "vinos/vino/NOUN/_/Number=Plur vinos/vino/ADJ/_/Number=Plur " * 5 + "a/a/NOUN/_/Number=Sing b/b/X"
    scores_by_label = {"feats Number Number=Sing": 0}
    noun, other = (
        predict_tags(text, Word("vinos", upos=upos), {f"upos {upos}": 0, **scores_by_label})
        for upos in ("NOUN", "X")
    )
    assert (noun["feats"], other["feats"], other["lemma"]) == ("Number=Plur", "_", "vino")


def test_manual_features_are_not_fixed_for_other_upos():
    text = f"bajo/_/{MASKED}/_/Gender=Masc " * 10 + "alto/_/ADJ/_/Gender=Masc de/_/ADP"
    bundles = [
        predict_tags(text, Word("bajo", upos=upos), {f"upos {upos}": 0})["feats"] for upos in ("ADJ", "ADP")
    ]
    assert bundles == ["Gender=Masc", "_"]


@pytest.mark.parametrize(
    ("extra_words", "form", "upos", "expected"),
    [
        ("kapı/kapı/NOUN ağrı/ağrı/NOUN", "Işıklar", "NOUN", "ışık"),
        ("", "Islandlar", "NOUN", "island"),
        ("idi/i/AUX", "İdi", "AUX", "i"),
        ("", "ΚΟΣΜΟΣ", "PROPN", "ΚΟΣΜΟΣ"),
        ("п’ять/п’ять/NUM", "м’ясоlar", "NOUN", "м’ясо"),
        ("aujourd'hui/aujourd'hui/ADV", "presqu’îlelar", "NOUN", "presqu'île"),
    ],
)
def test_lemma_follows_letter_case_and_apostrophes_of_treebank(extra_words, form, upos, expected):
    words = [
        f"{stem}lar/{stem}/NOUN {stem.title()}lar/{stem}/NOUN {stem.upper()}R/{stem.upper()}R/PROPN"
        for stem in STEMS[::4]
    ]
    model = fit_lemma_model(make_lexicon(" ".join([*words, extra_words])))
    assert model.predict(TaggedForm(form.replace("’", "'"), upos, "_", "_")).lemma == expected


def test_candidate_cost_does_not_grow_with_forms_of_one_lemma():
    words = [TaggedForm(str(number), "NUM", "_", "_") for number in range(30_000)]
    generator = CandidateGenerator([(word, "#") for word in words], lambda forms: [[] for _ in forms])
    start_time = time.process_time()
    assert all("#" in generator.propose(word) for word in words[:500])
    assert time.process_time() - start_time < 0.5


@pytest.mark.parametrize(
    ("text", "copy_count", "expected"),
    [("a/a/NOUN b/b/NOUN", 1, MASKED), ("oh/oh/INTJ !/!/PUNCT", 1, "_"), ("a/a/NOUN b/b/NOUN", 500, "_")],
)
def test_blank_column_is_masked_only_if_improbable_in_treebank(text, copy_count, expected):
    reference = [make_sentence("a/a/NOUN/_/Number=Sing !/!/PUNCT")] * 50
    masked = mask_unannotated_columns([make_sentence(text)] * copy_count, reference)
    assert {(word.xpos, word.feats) for sentence in masked for word in sentence.words} == {("_", expected)}
