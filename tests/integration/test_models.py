"""Training and inference of the parsers, encoders and auxiliary components."""

import shutil
from unittest.mock import Mock

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

from tests.support import SEED, make_tree
from tests.tiny_encoder import write_tiny_encoder
from treebank.formats import conllu
from treebank.models.device import has_fast_bfloat16, has_fast_int8, use_mixed_precision
from treebank.models.encoders.fused_lstm import FusedLSTM
from treebank.models.encoders.int8_linear import Int8Linear
from treebank.models.encoders.transformer import PretrainedEncoder
from treebank.models.encoders.word_vectors import train_word_vectors
from treebank.models.ensemble import PARSER_CLASSES
from treebank.models.network import Network
from treebank.models.parsers.base import compute_arc_loss
from treebank.models.presets import TrainingConfig, TrainingOptions, make_training_configs
from treebank.models.text import mwt_expander
from treebank.models.training import loop, parser_training, schedule
from treebank.models.training.head_pretraining import plan_head_pretraining
from treebank.selection.metrics import compute_attachment_scores
from treebank.trees.analysis import Arc, SoftTree
from treebank.trees.sentence import MultiwordToken, Sentence, Word, check_tree
from treebank.utils.progress import ignore_progress

TREES = conllu.loads(SEED.read_text("utf-8"))[:40]


@pytest.fixture
def encoder(tmp_path):
    return write_tiny_encoder(tmp_path / "tiny encoder", TREES)


@pytest.mark.parametrize("kind", PARSER_CLASSES.values())
def test_parser_trains_and_loads_without_encoder_directory(kind, encoder, tmp_path):
    parser_training.train_parser(
        kind, TREES, TrainingConfig(str(encoder), 1000, 60, seed=1), tmp_path / "parser", ignore_progress
    )
    shutil.rmtree(encoder)
    parser = kind.load(tmp_path / "parser")
    overlong_sentence = Sentence.of_forms(["the", "boat", "\u200b", "x" * 3000] * 40)
    *analyses, long = parser.parse([*(sentence.copy_unannotated() for sentence in TREES), overlong_sentence])
    assert compute_attachment_scores(TREES, analyses)["las"] > 75
    check_tree(long.heads, long.deprels)
    assert len(long.heads) == 160


@pytest.mark.parametrize("kind", PARSER_CLASSES.values())
def test_restore_with_labels_moves_each_label_with_its_weights(kind, encoder, tmp_path):
    parser_training.train_parser(
        kind, TREES[:10], TrainingConfig(str(encoder), 1000, 30, 1), tmp_path, ignore_progress
    )
    base = kind.restore(tmp_path).eval()
    labels = {column: values[::-1] for column, values in base.labels.items()}
    labels["deprel"] = ["det:new" if label == "det" else label for label in labels["deprel"]]
    relabeled = kind.restore_with_labels(tmp_path, labels).eval()
    expected, actual = ([tree.copy_unannotated() for tree in TREES[:10]] for _ in range(2))
    pairs = list(zip(base.parse(expected), relabeled.parse(actual), strict=True))
    assert actual == expected  # the tags
    assert any("det:new" in after.deprels for _, after in pairs)
    for before, after in pairs:
        assert [label.removesuffix(":new") for label in after.deprels] == list(before.deprels)


@pytest.mark.parametrize("kind", PARSER_CLASSES.values())
def test_warm_start_keeps_weights_and_adds_soft_tree_labels(kind, encoder, tmp_path):
    parser_training.train_parser(
        kind, TREES[:10], TrainingConfig(str(encoder), 1000, 100, seed=1), tmp_path / "old", ignore_progress
    )
    old, grown = kind.restore(tmp_path / "old"), kind.restore(tmp_path / "old", kind.collect_labels(TREES))
    assert len(grown.labels["deprel"]) > len(old.labels["deprel"])
    for (name, before), after in zip(old.named_parameters(), grown.parameters(), strict=True):
        assert torch.equal(after[tuple(map(slice, before.shape))].to(before.dtype), before), name
    soft_trees = [SoftTree(["boat"] * 3, [Arc(3, 2, "odder"), Arc(3, 1, "odd")], [0.1, 0.9])] * 20
    config = TrainingConfig("absent", 1000, 5, seed=2, is_warm_start=True)
    parser_training.train_parser(
        kind, TREES[:10], config, tmp_path / "new", ignore_progress, (), soft_trees, tmp_path / "old"
    )
    new = kind.load(tmp_path / "new")
    assert new.labels["deprel"] == [*old.labels["deprel"], "odder", "odd"]
    assert (
        compute_attachment_scores(
            TREES[:10], new.parse([sentence.copy_unannotated() for sentence in TREES[:10]])
        )["las"]
        > 75
    )


@pytest.mark.parametrize("kind", PARSER_CLASSES.values())
def test_first_training_phase_learns_from_soft_trees(kind, encoder, tmp_path, monkeypatch):
    def build_first_phase(*arguments):  # the human-labeled phase would overwrite what this parser learns
        plan = schedule.build_parser_schedule(*arguments)
        return plan._replace(batches=[batch for batch in plan.batches if batch.is_synthetic])

    monkeypatch.setattr(parser_training, "build_parser_schedule", build_first_phase)
    monkeypatch.setattr(parser_training, "plan_head_pretraining", lambda *_: None)
    forms, arcs = ["the", "boat", "the"], [Arc(1, 0, "root"), Arc(2, 1, "odder"), Arc(3, 2, "odd")]
    soft_trees = [SoftTree.from_arcs(forms, arcs)] * 1000
    parser_training.train_parser(
        kind,
        TREES,
        TrainingConfig(str(encoder), 1000, 12, seed=1),
        tmp_path / "new",
        ignore_progress,
        (),
        soft_trees,
    )
    (analysis,) = kind.load(tmp_path / "new").parse([Sentence.of_forms(forms)])
    assert list(analysis.tree) == arcs


def test_soft_tree_loss_is_minimal_at_target_weights_and_ignores_other_words():
    soft_trees = SoftTree(["a", "b", "c"], [Arc(3, 1, "x"), Arc(3, 2, "y")], [0.8, 0.2])
    arcs, labels = torch.zeros(1, 4, 4, requires_grad=True), torch.zeros(1, 4, 4, 2, requires_grad=True)
    optimizer = torch.optim.SGD([arcs, labels], lr=5)
    for _ in range(200):
        optimizer.zero_grad()
        compute_arc_loss(arcs, labels, [soft_trees], ["x", "y"]).backward()
        optimizer.step()
    assert arcs[0, 3, :3].softmax(0).tolist() == pytest.approx([0, 0.8, 0.2], abs=0.01)
    assert labels[0, 3, 1:3].argmax(1).tolist() == [0, 1]
    assert not arcs[0, :3].any()


@pytest.mark.parametrize(("seconds", "fraction"), [(1000, 0.6), (0, 0.1)])
def test_schedule_puts_human_trees_last_and_prioritizes_them(seconds, fraction, encoder, monkeypatch):
    monkeypatch.setattr(schedule, "get_device", lambda: torch.device("cpu"))  # a GPU has no time limit
    human_trees, machine_trees = (
        TREES * 20,
        [SoftTree.from_arcs(sentence.forms, []) for sentence in TREES * 200],
    )
    config = TrainingConfig("", seconds, 5, seed=1, is_warm_start=True)
    plan = schedule.build_parser_schedule(
        PretrainedEncoder.from_pretrained(str(encoder)), human_trees, machine_trees, config
    )
    kinds = [batch.is_synthetic for batch in plan.batches]
    assert kinds == sorted(kinds, reverse=True)
    assert sum(kinds) / len(kinds) == pytest.approx(fraction, abs=0.04)


@pytest.mark.parametrize("is_warm_start", [False, True])
def test_only_warm_start_exceeds_budget_to_cover_large_seed(is_warm_start, encoder, monkeypatch):
    monkeypatch.setattr(schedule, "get_device", lambda: torch.device("cpu"))
    treebank, config = TREES * 400, TrainingConfig("", 1, 5, seed=1, is_warm_start=is_warm_start)
    plan = schedule.build_parser_schedule(
        PretrainedEncoder.from_pretrained(str(encoder)), treebank, [], config
    )
    covered_fraction = len({index for batch in plan.batches for index in batch.indices}) / len(treebank)
    assert covered_fraction > 0.99 if is_warm_start else 0.1 < covered_fraction < 0.5


@pytest.mark.parametrize(
    ("size", "epochs", "max_epochs", "layers"),
    [
        (384, 3, 30, 8),
        (384, 12, 30, 12),
        (768, 6, 30, 9),
        (768, 12, 30, 9),
        (768, 2, 2, 8),
        (768, 12, 12, 9),
        (768, 40, 70, 12),
    ],
)
def test_small_budget_drops_top_encoder_layers(size, epochs, max_epochs, layers, monkeypatch):
    def fetch(name, layers=12):
        return Mock(output_size=size, layer_count=layers, count_positions=lambda forms: 250)

    monkeypatch.setattr(PretrainedEncoder, "from_pretrained", fetch)
    monkeypatch.setattr(schedule, "_estimate_budget", lambda _, epoch, *rest: Mock(positions=epochs * epoch))
    assert (
        schedule.create_encoder(TREES, TrainingConfig("deep", 0, max_epochs, seed=1), ()).layer_count
        == layers
    )


@pytest.mark.parametrize("kind", PARSER_CLASSES.values())
def test_head_pretraining_learns_without_changing_encoder(kind, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(
        parser_training, "build_parser_schedule", lambda *_: schedule.Schedule([], 1, is_short=True)
    )
    parser_training.train_parser(
        kind, TREES[:10], TrainingConfig(str(encoder), 1000, 100, 1), tmp_path, ignore_progress
    )
    parser, original = kind.restore(tmp_path).eval(), PretrainedEncoder.from_pretrained(str(encoder))
    for before, after in zip(original.parameters(), parser.encoder.parameters(), strict=True):
        assert torch.equal(before.half(), after.half())
    analyses = parser.parse([sentence.copy_unannotated() for sentence in TREES[:10]])
    assert compute_attachment_scores(TREES[:10], analyses)["las"] > 60


@pytest.mark.parametrize(
    ("seconds", "is_warm_start", "is_pretrained"),
    [(10, False, True), (10, True, False), (10_000, False, False)],
)
def test_only_short_run_from_scratch_pretrains_head(
    seconds, is_warm_start, is_pretrained, encoder, monkeypatch
):
    monkeypatch.setattr(schedule, "get_device", lambda: torch.device("cpu"))
    treebank, config = TREES * 100, TrainingConfig("", seconds, 30, seed=1, is_warm_start=is_warm_start)
    plan = plan_head_pretraining(PretrainedEncoder.from_pretrained(str(encoder)), treebank, config)
    assert (plan is not None) == is_pretrained
    if plan:
        assert len(plan.sentences) < len(treebank) and 0.2 < plan.seconds / seconds < 0.5


def test_resumed_training_equals_uninterrupted_training_with_same_seed(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    fractions = []

    def train_weights(name, seed=1, report=ignore_progress):
        (tmp_path / name).mkdir(exist_ok=True)
        parser_training.train_parser(
            PARSER_CLASSES["supar"],
            TREES,
            TrainingConfig(str(encoder), 1000, 4, seed),
            tmp_path / name,
            report,
        )
        return (tmp_path / name / "weights.safetensors").read_bytes()

    def interrupt(done, total):
        if done / total > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_weights("resumed", report=interrupt)
    assert train_weights(
        "resumed", report=lambda done, total: fractions.append(done / total)
    ) == train_weights("unbroken")
    assert fractions[0] > 0.6
    assert train_weights("other", seed=2) != train_weights("unbroken")


def test_training_completes_schedule_when_time_limit_is_exceeded(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "TIME_LIMIT_FACTOR", 1e-12)
    reports = []
    config = TrainingConfig(str(encoder), 1000, 60, seed=1)
    parser_training.train_parser(
        PARSER_CLASSES["supar"], TREES, config, tmp_path / "parser", lambda *done: reports.append(done)
    )
    assert len(reports) < 10 and reports[-1] == (1, 1)  # one step, instead of over 60, in each phase
    assert PARSER_CLASSES["supar"].load(tmp_path / "parser").parse(TREES[:1])


@pytest.mark.parametrize("lengths", [[4, 4], [1], [2, 7, 1, 5]])
def test_fused_lstm_equals_torch_lstm(lengths):
    torch.manual_seed(0)
    reference_lstm = torch.nn.LSTM(3, 5, bidirectional=True)
    batch = pack_sequence([torch.randn(length, 3) for length in lengths], enforce_sorted=False)
    for first in (None, tuple(torch.randn(2, 2, len(lengths), 5))):
        torch.testing.assert_close(
            FusedLSTM.from_lstm(reference_lstm)(batch, first)[0].data, reference_lstm(batch, first)[0].data
        )


def test_word_vectors_are_similar_for_same_contexts():
    text = [
        [article, noun, verb]
        for article in ("a", "The")
        for noun in ("cat", "dog")
        for verb in ("ran", "sat")
    ]
    words, table = train_word_vectors([*text, ["once"]])
    assert sorted(words) == ["a", "cat", "dog", "ran", "sat", "the"]
    assert table.shape == (6, 100)
    cat, dog, ran = (table[words.index(word)] for word in ("cat", "dog", "ran"))
    assert cat @ dog > 0.9 > 0.5 > cat @ ran
    assert train_word_vectors([["all", "different"]]).words == []


def test_expander_expands_non_concatenative_tokens(tmp_path):
    words = {"del": ["de", "el"], "al": ["a", "el"]}
    treebank = [
        Sentence(list(map(Word, forms)), multiwords={1: MultiwordToken(1, 2, t)})
        for t, forms in words.items()
    ]
    mwt_expander.train_expander(treebank, TrainingConfig("none", 10, 2, seed=1), tmp_path, ignore_progress)
    expansions = mwt_expander.MwtExpander(tmp_path).expand(["Del", "al", "unseen"])
    assert (expansions["Del"], expansions["al"]) == (["De", "el"], ["a", "el"])
    assert expansions["unseen"]


def test_expander_changes_nothing_without_training_examples(tmp_path):
    treebank = [make_tree("Dogs/NOUN/0/root")]
    mwt_expander.train_expander(treebank, TrainingConfig("none", 10, 2, seed=1), tmp_path, ignore_progress)
    assert mwt_expander.MwtExpander(tmp_path).expand(["don't"]) == {"don't": ["don't"]}


@pytest.mark.parametrize(
    ("language", "encoder", "stanza", "supar"),
    [
        ("en", "auto", "MiniLM", "roberta"),
        ("tr", "auto", "xlm", "xlm"),
        ("tr", "none", "none", "none"),
        ("tr", "mine, auto", "mine", "xlm"),
    ],
)
def test_each_parser_gets_configured_encoder_and_distinct_seed(language, encoder, stanza, supar):
    configs = make_training_configs(TrainingOptions(language, "quick", encoder, seed=1), "Kedi uyudu.")
    assert stanza in configs["stanza"].encoder
    assert supar in configs["supar"].encoder
    assert configs["stanza"].seed != configs["supar"].seed


@pytest.mark.parametrize(
    ("text", "encoder"), [("ⲁⲩⲱ ⲡⲉϫⲁϥ, 12 a", "none"), ("猫が寝た。", "xlm"), ("", "xlm")]
)
def test_unsupported_script_uses_character_encoder(text, encoder):
    config = make_training_configs(TrainingOptions("und", "quick", "auto", seed=1), text)["supar"]
    assert encoder in config.encoder
    assert config.reads_raw_text == (encoder == "none")


def test_optimized_encoder_approximates_plain_encoder_regardless_of_batch(encoder, tmp_path):
    plain = PretrainedEncoder.from_pretrained(str(encoder)).eval()
    torch.nn.init.normal_(plain.marks.weight[1:], std=0.02)
    Network(plain, {}).save(tmp_path)
    fast = Network.load(tmp_path).encoder
    batch = [["the", "boat"] * 30, *(sentence.forms for sentence in TREES)]
    with torch.inference_mode():
        expected = plain(batch)
        with use_mixed_precision():
            together, alone = fast(batch), [fast([forms])[0] for forms in batch]
    assert (together - expected).norm() < 0.01 * expected.norm()
    for row, single in zip(together, alone, strict=True):
        torch.testing.assert_close(row[: len(single)], single, atol=0.02 * has_fast_bfloat16(), rtol=0)


@pytest.mark.skipif(not has_fast_int8(), reason="needs oneDNN on x86")
@torch.inference_mode()
def test_int8_linear_handles_outlier_channels_without_overflow():
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(256, 64), torch.randn(200, 256)
    inputs[:, 7] += 300
    layer.weight[0], inputs[-1, 8:] = 0.05, 3.0  # would overflow 16-bit accumulators
    actual, expected = Int8Linear(layer.weight, layer.bias, inputs[:100])(inputs), layer(inputs)
    assert (actual - expected).std() < 0.02 * (expected - expected.mean(dim=0)).std()
    assert actual[-1, 0].item() == pytest.approx(expected[-1, 0].item(), rel=0.02)
