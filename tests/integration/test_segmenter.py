"""The encoder segmenter, and its combination with Stanza's."""

import shutil
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import CASES, SEED
from treebank.formats import conllu
from treebank.models.encoders.transformer import PretrainedEncoder
from treebank.models.presets import TrainingConfig
from treebank.models.text.boundaries import Prediction, constrain_token_ends, decode_tokens, find_urls
from treebank.models.text.combination import Mixture, combine_predictions
from treebank.models.text.encoder_segmenter import EncoderSegmenter
from treebank.models.text.mixture_tuning import tune_mixture
from treebank.models.text.paragraphs import iter_paragraphs
from treebank.models.text.segmenter import Segmenter, build_segments
from treebank.models.text.segmenter_training import train_segmenter
from treebank.models.text.tokenizer import train_tokenizer
from treebank.trees.sentence import Sentence, remove_whitespace
from treebank.utils.progress import ignore_progress

TREES = conllu.loads(SEED.read_text("utf-8"))


@dataclass
class FixedPrediction(Prediction):
    expansions: dict = field(default_factory=dict)

    def score_expansions(self, tokens):
        forms = [self.text[start:end] for start, end in tokens]
        return [self.expansions.get(form, {(form,): 1.0}) for form in forms]


def make_prediction(text, token_ends=(), sentence_ends=(), expansions=()):
    """Return a prediction with the given probabilities by offset, and otherwise splits at spaces only."""
    arrays = np.zeros((2, len(text)), dtype=np.float32)
    for array, probabilities in zip(arrays, map(dict, (token_ends, sentence_ends)), strict=True):
        array[list(probabilities)] = list(probabilities.values())
    constrain_token_ends(text, arrays[0], spaces_in_tokens=False)
    return FixedPrediction(text, *arrays, dict(expansions))


def combine_into_sentences(stanza, encoder, mixture, split_sentences=True):
    tokens = combine_predictions(stanza, encoder, mixture)
    return [sentence for _, sentence in build_segments(stanza.text, tokens, split_sentences)]


def test_single_segmenter_gives_confidences_and_no_disputes():
    stanza = make_prediction("Go. Me too", {1: 0.6}, {2: 0.9}, {"too": {("too",): 0.3}})
    first, second = (sentence.segmentation for sentence in combine_into_sentences(stanza, None, Mixture()))
    assert first.word_confidences + second.word_confidences == pytest.approx([0.6, 0.6, 1, 0.3])
    assert [first.sentence_confidence, second.sentence_confidence] == pytest.approx([0.9, 0.9])
    assert (first.uncertain_boundaries, second.uncertain_boundaries) == (
        [("token", 2, ())],
        [("word", 2, ())],
    )
    assert first.is_agreed and second.is_agreed


@pytest.mark.parametrize(("threshold", "expected_ids"), [(0.5, [2]), (0.9, [2]), (0.99, [])])
def test_token_is_disputed_if_stanza_exceeds_threshold(threshold, expected_ids):
    stanza, encoder = make_prediction("an e-mail came", {3: 0.95}), make_prediction("an e-mail came")
    (sentence,) = combine_into_sentences(stanza, encoder, Mixture(1, dispute_threshold=threshold))
    assert sentence.forms == ["an", "e-mail", "came"]
    assert sentence.segmentation.disputed_word_ids == expected_ids
    assert sentence.segmentation.uncertain_boundaries == [("token", 3, ())] * len(expected_ids)


def test_disputed_sentence_end_marks_both_sentences_unless_given():
    expansions = {"del": {("del",): 0, ("de", "el"): 1}}
    stanza = make_prediction("del mar ven", expansions=expansions)
    encoder = make_prediction("del mar ven", sentence_ends={6: 1}, expansions=expansions)
    mixture = Mixture(sentence_weight=1)
    first, second = (sentence.segmentation for sentence in combine_into_sentences(stanza, encoder, mixture))
    assert (first.disputed_boundary_ids, second.disputed_boundary_ids) == ([3], [0])
    assert first.uncertain_boundaries + second.uncertain_boundaries == [
        ("sentence", 6, ()),
        ("sentence", 0, ()),
    ]
    (line,) = combine_into_sentences(stanza, encoder, mixture, split_sentences=False)
    assert line.segmentation.is_agreed and line.segmentation.is_sentence_given
    assert line.segmentation.sentence_confidence == 1


def test_disputed_expansion_marks_all_its_words():
    encoder = make_prediction("a verse", expansions={"verse": {("verse",): 0.1, ("ver", "se"): 0.9}})
    (sentence,) = combine_into_sentences(make_prediction("a verse"), encoder, Mixture(expansion_weight=0.75))
    assert (sentence.forms, sentence.segmentation.disputed_word_ids) == (["a", "ver", "se"], [2, 3])
    assert sentence.segmentation.uncertain_boundaries == [("word", 1, ("verse",))]


@pytest.mark.parametrize("grapheme", ["e\u0301", "👍🏽", "🇫🇷", "👩\u200d💻", "❤\ufe0f", "www.a.org/b"])
def test_constraints_keep_graphemes_and_urls_whole(grapheme):
    text = f"({grapheme})"
    token_ends = np.ones(len(text), dtype=np.float32)
    constrain_token_ends(text, token_ends, spaces_in_tokens=False)
    assert [text[start:end] for start, end in decode_tokens(text, token_ends)] == ["(", grapheme, ")"]


@pytest.mark.parametrize(
    ("before", "url", "after"),
    [
        ("详见", "http://a.com/b?c=1", "，然后回家。"),
        ("", "www.a.jp", "ページです。"),
        ("", "www.a.th", "ครับ"),
        ('<a href="', "http://a.com/", '">link</a>'),
        ("see ", "https://ru.a.org/wiki/Мир_(1)/é", "—which"),
    ],
)
def test_url_ends_where_text_continues_without_space(before, url, after):
    assert find_urls(before + url + after) == [(len(before), len(before + url))]


def test_token_continues_only_over_single_space():
    text = " học sinh  đi\thọc "
    token_ends = np.zeros(len(text), dtype=np.float32)
    constrain_token_ends(text, token_ends, spaces_in_tokens=True)
    assert [text[start:end] for start, end in decode_tokens(text, token_ends)] == ["học sinh", "đi", "học"]


def test_tuning_prefers_the_correct_segmenter_and_limits_false_disputes():
    paragraphs = list(iter_paragraphs([Sentence.of_forms(["ab", "cd"])] * 50, lambda: 0))
    correct, incorrect = [make_prediction("ab cd")] * 50, [make_prediction("ab cd", {0: 0.95})] * 50
    assert tune_mixture(paragraphs, correct, correct) == Mixture()
    assert tune_mixture(paragraphs, incorrect, correct) == replace(
        Mixture(), token_weight=1, dispute_threshold=0.99
    )
    assert tune_mixture(paragraphs, correct, incorrect).token_weight == 0


@pytest.fixture(scope="module")
def encoder():
    """Return a small untrained BERT with a window of 36 subwords."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted({form.lower() for s in TREES for form in s.forms})]
    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=40, **sizes)
    tokenizer = transformers.BertTokenizer({piece: index for index, piece in enumerate(pieces)})
    encoder = PretrainedEncoder(transformers.BertModel(config), tokenizer).eval()
    encoder.optimize_for_inference()
    return encoder


@pytest.fixture(scope="module")
def model_directory(encoder, tmp_path_factory):
    """Return a model with a trained encoder segmenter, and a Stanza tokenizer that has had one update."""
    directory = tmp_path_factory.mktemp("model")
    for component in ("tokenizer", "segmenter"):
        (directory / component).mkdir()
    train_tokenizer(
        TREES[:20], TrainingConfig("none", 0, 1, seed=1), directory / "tokenizer", ignore_progress
    )
    config = TrainingConfig("tiny", 100, 6, seed=1)
    train_segmenter(TREES[:300], config, directory / "segmenter", encoder, ignore_progress, dev=TREES[300:])
    return directory


@pytest.fixture(scope="module")
def segmenter(model_directory, encoder):
    return Segmenter(model_directory, encoder)


def test_encoder_segmenter_overrides_weak_tokenizer(segmenter, model_directory):
    text = "The boats don’t leave today. We wait."
    expected = [["The", "boats", "do", "n’t", "leave", "today", "."], ["We", "wait", "."]]
    assert [sentence.forms for _, sentence in segmenter.segment([text], True)[0]] == expected
    assert [sentence.forms for _, sentence in Segmenter(model_directory).segment([text], True)[0]] != expected


@settings(max_examples=40, deadline=None)
@given(text=st.text("an't. ,?Z9\t\n\u00a0\u0097\u200bİé好\u200d\u0301😀", max_size=60))
@example(text=(CASES / "text" / "long-token.txt").read_text("utf-8"))
@example(text=(CASES / "text" / "long-sentence.txt").read_text("utf-8"))
@example(text=(CASES / "text" / "odd-spaces.txt").read_text("utf-8"))
@example(text="\u200b")
def test_tokens_spell_any_text_at_their_offsets(segmenter, text):
    (segments,) = segmenter.segment([text], split_sentences=True)
    assert "".join(remove_whitespace(sentence.text) for _, sentence in segments) == remove_whitespace(text)
    for start, sentence in segments:
        assert text[start] == sentence.text[0]
        assert remove_whitespace(text[start:]).startswith(remove_whitespace(sentence.text))
        assert len(sentence.segmentation.word_confidences) == len(sentence.words)
        assert all(0 <= confidence <= 1 for confidence in sentence.segmentation.word_confidences)


def test_segments_do_not_depend_on_batch(segmenter):
    texts = [" ".join(sentence.text for sentence in TREES[:count]) for count in (1, 30, 0, 3)]
    for text, segments in zip(texts, segmenter.segment(texts, True), strict=True):
        (expected_segments,) = segmenter.segment([text], True)
        assert segments == expected_segments
        for (_, sentence), (_, expected) in zip(segments, expected_segments, strict=True):
            assert sentence.segmentation.word_confidences == pytest.approx(
                expected.segmentation.word_confidences, abs=1e-4
            )


def test_warm_start_keeps_weights_and_extends_lexicon(model_directory, encoder, tmp_path):
    directory = shutil.copytree(model_directory / "segmenter", tmp_path / "segmenter")
    config = TrainingConfig("tiny", 100, 0.1, seed=2, is_warm_start=True)
    train_segmenter([Sentence.of_forms(["Zebras", "graze"])], config, directory, encoder, ignore_progress)
    segmenter = EncoderSegmenter.load(directory, encoder)
    assert {"zebras", "the"} <= segmenter.token_lexicon.counts.keys()
    (prediction,) = segmenter.predict(["We wait."])
    assert decode_tokens(prediction.text, prediction.token_ends) == [(0, 2), (3, 7), (7, 8)]
