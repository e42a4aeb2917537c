"""Training the tagger on a parser's encoder, and tagging with the ensemble."""

import shutil
from dataclasses import replace
from statistics import mode

import pytest
import torch

from tests.support import SEED
from treebank.formats import conllu
from treebank.inference.provided_cells import apply_provided_cells
from treebank.models.encoders.character import CharacterEncoder
from treebank.models.ensemble import load_parser
from treebank.models.parsers.stanza import StanzaParser
from treebank.models.presets import TrainingConfig
from treebank.models.tagging.supervision import MASKED, PREDICTED_COLUMNS, mask_unverified_tags
from treebank.models.tagging.tagger import Tagger
from treebank.models.tagging.training import train_tagger
from treebank.trees.analysis import Parse
from treebank.trees.cells import Cell
from treebank.trees.sentence import Sentence, Word
from treebank.utils.progress import ignore_progress

TREES = conllu.loads(SEED.read_text("utf-8"))
TRAIN, DEV, TEST = TREES[:150], TREES[150:180], TREES[180:220]
CONFIG = TrainingConfig("none", 60, 5, seed=1, encoder_component="stanza")


def create_parser(treebank):
    torch.manual_seed(0)
    encoder = CharacterEncoder.from_sentences([sentence.forms for sentence in TRAIN], [])
    return StanzaParser(encoder, StanzaParser.collect_labels(treebank))


def train_in_directory(model_directory, treebank, dev=(), config=CONFIG):
    """Train a tagger beside an untrained parser, so that everything it knows is its own."""
    (model_directory / "tagger").mkdir(exist_ok=True)
    create_parser(treebank).save(model_directory / "stanza")
    train_tagger(treebank, dev, config, model_directory / "tagger", ignore_progress)


def tag_sentences(model_directory, sentences):
    """Return the tagged words of `sentences`, and their confidences by column."""
    parser = load_parser(model_directory / "stanza")
    tagger = Tagger.load(model_directory / "tagger", parser.encoder)
    tagged, scores = [sentence.copy_unannotated() for sentence in sentences], {}
    parser.parse(tagged, state_reader=tagger.make_state_reader(tagged, scores))
    results = [tagger.tag(sentence, scores[index])[0] for index, sentence in enumerate(tagged)]
    confidences = {key: [value for result in results for value in result[key]] for key in PREDICTED_COLUMNS}
    return [word for sentence in tagged for word in sentence.words], confidences


def measure_accuracy(words, column):
    gold_words = [word for sentence in TEST for word in sentence.words]
    pairs = zip(words, gold_words, strict=True)
    return sum(getattr(word, column) == getattr(gold, column) for word, gold in pairs) / len(words)


def measure_lookup_accuracy(column):
    """Return the accuracy of each form's most frequent value in `TRAIN`, or of the most frequent overall."""
    training_words = [word for sentence in TRAIN for word in sentence.words]

    def look_up(form):
        matches = [word for word in training_words if word.form == form] or training_words
        return mode(getattr(word, column) for word in matches)

    words = [replace(word, **{column: look_up(word.form)}) for sentence in TEST for word in sentence.words]
    return measure_accuracy(words, column)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    train_in_directory(directory, TRAIN, DEV)
    return directory


def test_tagger_beats_lookup_and_its_confidence_matches_its_accuracy(model_directory):
    words, confidences = tag_sentences(model_directory, TEST)
    for column in ("upos", "feats", "lemma"):
        accuracy = measure_accuracy(words, column)
        assert accuracy > measure_lookup_accuracy(column)
        assert sum(confidences[column]) / len(words) == pytest.approx(accuracy, abs=0.06)


def test_tagger_lowers_confidence_for_unknown_form(model_directory):
    words, confidences = tag_sentences(
        model_directory, [Sentence.of_forms(["the", "zxqv", "x" * 3000, "\u200b"])]
    )
    assert (words[0].upos, words[0].lemma, words[2].lemma) == ("DET", "the", "x" * 3000)
    assert all(confidences[column][0] > confidences[column][1] for column in ("upos", "feats", "lemma"))


def test_warm_start_keeps_parent_knowledge_and_adds_labels(model_directory, tmp_path):
    shutil.copytree(model_directory / "tagger", tmp_path / "tagger")
    new_tree = Sentence([Word("wow", "wow!", "NEW", feats="Mirative=Yes", head=0, deprel="root")])
    train_in_directory(tmp_path, [*TRAIN[:3], new_tree], config=replace(CONFIG, is_warm_start=True))
    assert measure_accuracy(tag_sentences(tmp_path, TEST)[0], "upos") > measure_lookup_accuracy("upos")
    assert tag_sentences(tmp_path, [new_tree])[0] == [Word("wow", "wow!", "NEW", feats="Mirative=Yes")]


def test_masked_and_blank_columns_are_predicted_blank(tmp_path):
    upos_cells = {Cell(word_id, "upos") for word_id in range(1, 200)}
    treebank = [mask_unverified_tags(sentence, upos_cells) for sentence in TRAIN[:20]]
    for word in treebank[0].words:
        word.lemma = word.xpos = word.feats = "_"
    train_in_directory(tmp_path, treebank)
    words, _ = tag_sentences(tmp_path, TEST)
    assert {(word.lemma, word.xpos, word.feats) for word in words} == {("_", "_", "_")}
    assert measure_accuracy(words, "upos") > 0.5


def test_stanza_tagging_loss_ignores_masked_cells():
    masked = mask_unverified_tags(TRAIN[0], {Cell(1, "upos")})
    parser = create_parser([masked, *TRAIN])
    assert not any(MASKED in label for labels in parser.labels.values() for label in labels)
    loss = parser.compute_loss([masked], parser.encoder([masked.forms]))
    loss.backward()
    assert loss.isfinite()
    assert parser.tagger.upos_clf.weight.grad.any()
    assert parser.tagger.tag_clf["feats"].weight.grad is None


def test_provided_lemma_selects_upos_that_it_has_in_treebank(model_directory):
    parser = load_parser(model_directory / "stanza")
    tagger = Tagger.load(model_directory / "tagger", parser.encoder)
    sentence, scores = Sentence.of_forms(["The", "zorg", "is", "old"]), {}
    sentence.provided = [Word(form, "we" if form == "zorg" else "_") for form in sentence.forms]
    (analysis,) = parser.parse([sentence], state_reader=tagger.make_state_reader([sentence], scores))
    confidences, candidates = tagger.tag(sentence, scores[0])
    predicted_upos = [word.upos for word in sentence.words]
    parse = Parse(sentence, {"stanza": analysis}, analysis, None, confidences, candidates)
    word = apply_provided_cells(parse, sentence.provided, predicted_upos).sentence.words[1]
    assert predicted_upos[1] != "PRON"
    assert (word.lemma, word.upos) == ("we", "PRON")
