"""Continued pretraining of an encoder on the project's raw text."""

from datetime import UTC, datetime

import pytest
import torch

from tests.support import SEED, import_files, load_files, write_file
from tests.tiny_encoder import write_tiny_encoder, write_tiny_masked_language_model
from treebank.enums import DataSplit
from treebank.formats import conllu
from treebank.models.encoders.coverage import Coverage, measure_coverage
from treebank.models.encoders.transformer import PretrainedEncoder
from treebank.models.parsers.supar import SuparParser
from treebank.models.presets import TrainingConfig
from treebank.models.training.adaptation import apply_adaptation, train_adaptation
from treebank.models.training.parser_training import train_parser
from treebank.operations.training.adaptation import plan_adaptation
from treebank.operations.training.cross_validation import add_cross_validation
from treebank.operations.training.options import resolve_training_options
from treebank.operations.training.planner import plan_training
from treebank.utils.progress import ignore_progress

TREES = conllu.loads(SEED.read_text("utf-8"))
SENTENCES = [tree.forms for tree in TREES]
LONG_WORD_TREES = [tree for tree in TREES if len(tree.text) > 5.2 * len(tree.words)]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(write_tiny_masked_language_model(tmp_path_factory.mktemp("encoder"), TREES))


@pytest.fixture(scope="module")
def adaptation(encoder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("adaptation")
    train_adaptation(SENTENCES[:100], TrainingConfig(encoder, 1000, 2, seed=0), directory, ignore_progress)
    return directory


@pytest.mark.parametrize(
    ("pieces_per_word", "loss", "is_poor"),
    [
        (1.3, 5.0, False),
        (2.0, 10.1, False),
        (1.7, 9.2, False),
        (2.6, 18.9, True),
        (2.8, 24.4, True),
        (6, 15, True),
    ],
)
def test_coverage_separates_measured_languages(pieces_per_word, loss, is_poor):
    assert Coverage(pieces_per_word, loss).is_poor == is_poor


def test_untrained_model_has_loss_of_uniform_distribution(encoder):
    piece_count = len(PretrainedEncoder.from_pretrained(encoder).tokenizer)
    coverage = measure_coverage(encoder, [["abc", "def", "7"] * 4] * 5)
    assert coverage == pytest.approx((3, 3 * torch.tensor(piece_count).log().item()), rel=0.05)


def test_encoder_without_pretraining_head_has_no_coverage(tmp_path):
    assert measure_coverage(str(write_tiny_encoder(tmp_path, TREES)), SENTENCES) is None


def test_adaptation_adds_frequent_words_and_changes_only_lower_layers(encoder, adaptation):
    original, adapted = (PretrainedEncoder.from_pretrained(encoder) for _ in range(2))
    apply_adaptation(adapted, adaptation)
    assert [len(adapted.get_pieces(form)) for form in ("the", "stern")] == [1, 5]
    assert adapted.measure_unknown_fraction([["the"]]) == 0
    layers = zip(original.model.encoder.layer, adapted.model.encoder.layer, strict=True)
    is_unchanged = [torch.equal(old.output.dense.weight, new.output.dense.weight) for old, new in layers]
    assert is_unchanged == [False, False, True]


def test_stored_parser_keeps_new_pieces(encoder, adaptation, tmp_path):
    config = TrainingConfig(encoder, 1000, 1, seed=1, adaptation_directory=str(adaptation))
    train_parser(SuparParser, TREES[:5], config, tmp_path, ignore_progress)
    expected = PretrainedEncoder.from_pretrained(encoder)
    apply_adaptation(expected, adaptation)
    parser = SuparParser.load(tmp_path)
    assert parser.encoder.get_pieces("the") == expected.get_pieces("the")
    restored = SuparParser.restore(tmp_path).encoder
    assert torch.equal(*(item.model.get_input_embeddings().weight for item in (restored, expected)))
    assert len(parser.parse(TREES[:1])[0].heads) == len(TREES[0].words)


def test_plan_requires_raw_text_and_has_stable_cache_key(project, encoder, tmp_path):
    def load_lines(start, stop):
        lines = (f"{TREES[0].text} It is line {number}." for number in range(start, stop))
        load_files(project, write_file(tmp_path / f"{start}.txt", "\n".join(lines)))

    def make_plan():
        options = resolve_training_options(project, {"encoder": encoder})
        with project.sessions() as session:
            plan = plan_training(session, project.settings, datetime.now(UTC), options, None)
            plan = add_cross_validation(session, datetime.now(UTC), plan)
        return plan_adaptation(project, options, plan)

    seed_path = write_file(tmp_path / "seed.conllu", conllu.dumps(LONG_WORD_TREES))
    import_files(project, seed_path, split=DataSplit.TRAIN)
    load_lines(0, 100)
    assert make_plan() is None
    load_lines(100, 1100)
    first = make_plan()
    assert list(first.configs) == ["tokenizer", "expander", "adaptation-0"]
    load_lines(1100, 1500)
    assert make_plan().key == first.key
    load_lines(1500, 5000)
    assert make_plan().key != first.key
