"""Loading pretrained encoders and stored weights. Every encoder is built locally from a config."""

import io
import json
import logging
import subprocess
import sys

import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support import SEED
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.models import device
from treebank.models.encoders import packed_bert
from treebank.models.encoders.transformer import PretrainedEncoder
from treebank.models.ensemble import PARSER_CLASSES
from treebank.models.parsers.stanza_package import StanzaPackage, copy_stanza_package
from treebank.models.parsers.supar import SuparParser
from treebank.models.presets import TrainingConfig
from treebank.models.training.parser_training import train_parser
from treebank.trees.sentence import check_tree
from treebank.ungrammatical.fragmenter import NETWORK_CLASSES
from treebank.ungrammatical.networks import CUT_DEPREL
from treebank.utils.progress import ignore_progress

TREES = conllu.loads(SEED.read_text("utf-8"))[:20]
FORMS = sorted({form.lower() for tree in TREES for form in tree.forms})
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "vocab_size": 300}


def write_model(directory, model_type, layer_count=1, **options):
    config = transformers.AutoConfig.for_model(model_type, num_hidden_layers=layer_count, **SIZES, **options)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    return directory


def write_tokenizer(directory, forms=FORMS):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *forms]
    tokenizer = transformers.BertTokenizer({piece: index for index, piece in enumerate(pieces)})
    tokenizer.save_pretrained(directory)
    return directory


def train_in_directory(
    encoder_directory, output_directory, seconds=100, max_epochs=1, report=ignore_progress
):
    config = TrainingConfig(str(encoder_directory), seconds, max_epochs, seed=1)
    train_parser(SuparParser, TREES, config, output_directory, report)
    return output_directory


def assert_parses(parser_directory):
    (analysis,) = SuparParser.load(parser_directory).parse([TREES[0].copy_unannotated()])
    assert len(analysis.heads) == len(TREES[0].words)
    check_tree(analysis.heads, analysis.deprels)


def edit_weights(path, edit):
    weights = load_file(path)
    edit(weights)
    save_file(weights, path)


@pytest.fixture
def bert_directory(tmp_path):
    return write_tokenizer(write_model(tmp_path / "bert", "bert"))


def save_untrained_parser(parser_class, encoder_directory, output_directory):
    encoder = PretrainedEncoder.from_pretrained(str(encoder_directory))
    parser_class(encoder, parser_class.collect_labels(TREES[:5])).save(output_directory)
    return output_directory


@pytest.mark.parametrize(
    ("parser_name", "file_name", "key"),
    [
        ("supar", "weights.safetensors", "scorer.arc_attn.weight"),
        ("supar", "frozen.safetensors", "encoder.model.embeddings.word_embeddings.weight"),
        ("stanza", "weights.safetensors", "tagger.tag_clf.feats.weight"),
    ],
)
def test_warm_start_and_load_fail_on_missing_weight(parser_name, file_name, key, bert_directory, tmp_path):
    parser_class = PARSER_CLASSES[parser_name]
    parent = save_untrained_parser(parser_class, bert_directory, tmp_path / "parent")
    edit_weights(parent / file_name, lambda weights: weights.pop(key))
    config = TrainingConfig(str(bert_directory), 100, 1, seed=1, is_warm_start=True)
    with pytest.raises(TreebankError, match=rf"(?s){key} is missing.*--from-scratch"):
        train_parser(
            parser_class, TREES, config, tmp_path / "child", ignore_progress, parent_directory=parent
        )
    with pytest.raises(TreebankError, match=f"{key} is missing"):
        parser_class.load(parent)


def test_warm_start_fails_on_truncated_weight(bert_directory, tmp_path):
    parent = save_untrained_parser(SuparParser, bert_directory, tmp_path / "parent")
    key = "scorer.arc_mlp_d.linear.weight"
    edit_weights(parent / "weights.safetensors", lambda weights: weights.update({key: weights[key][:100]}))
    with pytest.raises(TreebankError, match=rf"{key} has shape \(100, 16\), expected \(384, 16\)"):
        SuparParser.restore(parent, SuparParser.collect_labels(TREES))


@pytest.mark.parametrize("network_class", NETWORK_CLASSES.values())
def test_fragmenter_requires_parser_weights_except_new_modules(network_class, bert_directory, tmp_path):
    parent = save_untrained_parser(SuparParser, bert_directory, tmp_path / "parent")
    stored = load_file(parent / "weights.safetensors")
    parameters = dict(network_class.from_parser(parent, {"deprel": [CUT_DEPREL]}).named_parameters())
    key = "encoder.model.encoder.layer.0.output.dense.weight"
    assert torch.equal(parameters[key].half(), stored[key])
    assert "detector.1.weight" in parameters.keys() - stored.keys()
    edit_weights(parent / "weights.safetensors", lambda weights: weights.pop(key))
    with pytest.raises(TreebankError, match=f"{key} is missing"):
        network_class.from_parser(parent, {"deprel": [CUT_DEPREL]})


def test_checkpoint_without_weight_is_not_resumed(bert_directory, tmp_path, monkeypatch):
    def interrupt(completed, total):
        if (tmp_path / "parser" / "checkpoint.pt").exists():
            raise KeyboardInterrupt

    monkeypatch.setattr("treebank.models.training.loop._CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train_in_directory(bert_directory, tmp_path / "parser", max_epochs=3, report=interrupt)
    checkpoint = torch.load(path := tmp_path / "parser" / "checkpoint.pt")
    del checkpoint["weights"]["scorer.arc_attn.weight"]
    torch.save(checkpoint, path)
    for name in ("parser", "uninterrupted"):
        train_in_directory(bert_directory, tmp_path / name, max_epochs=3)
    restarted, expected = (tmp_path / name / "weights.safetensors" for name in ("parser", "uninterrupted"))
    assert restarted.read_bytes() == expected.read_bytes()


def test_encoder_may_lack_only_pooler_weights(bert_directory):
    path, key = bert_directory / "model.safetensors", "encoder.layer.0.output.dense.weight"
    edit_weights(path, lambda weights: weights.pop("pooler.dense.weight"))
    assert PretrainedEncoder.from_pretrained(str(bert_directory)).layer_count == 1
    edit_weights(path, lambda weights: weights.pop(key))
    with pytest.raises(TreebankError, match=key):
        PretrainedEncoder.from_pretrained(str(bert_directory))


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta", "deberta-v2"])
def test_training_rejects_encoder_without_tokenizer_files(model_type, tmp_path):
    with pytest.raises(TreebankError, match=r"(?s)100% .*tokenizer\.save_pretrained"):
        train_in_directory(write_model(tmp_path / "encoder", model_type), tmp_path / "parser")
    assert not (tmp_path / "parser" / "weights.safetensors").exists()


@pytest.mark.parametrize(("known_forms", "warning_count"), [(FORMS, 0), (["a", "boat", "is"], 1)])
def test_training_accepts_encoder_with_partial_coverage(known_forms, warning_count, tmp_path, caplog):
    encoder_directory = write_tokenizer(write_model(tmp_path / "encoder", "bert"), known_forms)
    with caplog.at_level(logging.WARNING, "treebank"):
        assert_parses(train_in_directory(encoder_directory, tmp_path / "parser"))
    assert caplog.text.count("--encoder none") == warning_count


@pytest.mark.parametrize(
    ("model_type", "options"),
    [("modernbert", {"pad_token_id": 0}), ("longformer", {"attention_window": [4] * 12})],
)
def test_truncated_encoder_with_per_layer_config_is_saved(model_type, options, tmp_path):
    encoder_directory = write_tokenizer(write_model(tmp_path / "encoder", model_type, 12, **options))
    parser_directory = train_in_directory(encoder_directory, tmp_path / "parser", seconds=0, max_epochs=10)
    assert SuparParser.load(parser_directory).encoder.layer_count == 8
    assert_parses(parser_directory)


@pytest.fixture
def deberta_directory(tmp_path):
    """An encoder whose only tokenizer file is a SentencePiece model, as DeBERTa-v3 is published."""
    directory, model_file = write_model(tmp_path / "deberta", "deberta-v2"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(tree.text for tree in TREES), model_writer=model_file, vocab_size=100,
        pad_id=0, bos_id=1, eos_id=2, unk_id=3, minloglevel=2,
        pad_piece="[PAD]", bos_piece="[CLS]", eos_piece="[SEP]", unk_piece="[UNK]",
    )  # fmt: skip
    (directory / "spm.model").write_bytes(model_file.getvalue())
    return directory


def test_sentencepiece_encoder_trains_and_parses(deberta_directory, tmp_path):
    assert_parses(train_in_directory(deberta_directory, tmp_path / "parser"))


def test_corrupt_sentencepiece_model_is_reported(deberta_directory):
    (deberta_directory / "spm.model").write_bytes(b"damaged")
    with pytest.raises(TreebankError, match="SentencePiece model") as error:
        PretrainedEncoder.from_pretrained(str(deberta_directory))
    assert "tiktoken" not in str(error.value)


def test_missing_sentencepiece_is_named(deberta_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    (deberta_directory / "spm.model").write_bytes(b"unreadable without the package")
    with pytest.raises(TreebankError, match="pip install sentencepiece"):
        PretrainedEncoder.from_pretrained(str(deberta_directory))


def test_missing_tokenizer_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fugashi", None)
    directory = write_model(tmp_path / "encoder", "bert")
    (directory / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    (directory / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "mecab"}'
    )
    with pytest.raises(TreebankError, match=r"needs a Python package.*fugashi"):
        PretrainedEncoder.from_pretrained(str(directory))


def reject_arguments(*arguments):
    raise RuntimeError("onednn::qlinear_pointwise() is missing value for argument 'new_argument'")


def return_zeros(inputs, scale, zero_point, packed_weight, weight_scales, *arguments):
    return torch.zeros(len(inputs), len(weight_scales))


@pytest.mark.skipif(not device.has_fast_int8(), reason="needs oneDNN on x86")
@pytest.mark.parametrize("changed_kernel", [reject_arguments, return_zeros])
def test_encoder_uses_float32_when_int8_kernel_changes(changed_kernel, bert_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", changed_kernel)
    monkeypatch.setattr(packed_bert, "has_fast_bfloat16", lambda: False)
    monkeypatch.setattr(packed_bert, "has_fast_int8", device.has_fast_int8.__wrapped__)  # uncached
    directory, batch = (
        save_untrained_parser(SuparParser, bert_directory, tmp_path / "parser"),
        [TREES[0].forms],
    )
    with torch.inference_mode():
        expected = SuparParser.restore(directory).eval().encoder(batch)
        torch.testing.assert_close(SuparParser.load(directory).encoder(batch), expected)


@pytest.mark.parametrize("package", ["~/absent_resources", "absent/resources"])
def test_missing_stanza_directory_is_not_taken_for_package_name(package, tmp_path):
    with pytest.raises(TreebankError, match="is not a directory"):
        copy_stanza_package(TREES, TrainingConfig("none", 1, 1, 1, "en", package), tmp_path)


def test_int8_kernel_check_passes_on_supported_cpus():
    has_kernel = torch.cpu.get_capabilities().get("avx2") and torch.backends.mkldnn.is_available()
    assert device.has_fast_int8() == bool(has_kernel and device.get_device().type == "cpu")


@pytest.mark.parametrize("is_optimized", [False, True])
@pytest.mark.parametrize("model_type", ["bert", "xlm-roberta", "albert"])
def test_encode_pieces_returns_hidden_states_of_requested_layers(model_type, is_optimized, tmp_path):
    encoder = PretrainedEncoder.from_pretrained(
        str(write_tokenizer(write_model(tmp_path / "encoder", model_type, 3)))
    ).eval()
    rows, tokenizer = [[5, 6, 7], [6]], encoder.tokenizer
    expected = []
    for row in rows:
        piece_ids = torch.tensor([[tokenizer.cls_token_id, *row, tokenizer.sep_token_id]])
        inputs = encoder.model.get_input_embeddings()(piece_ids).float()
        states = encoder.model(inputs_embeds=inputs, output_hidden_states=True).hidden_states
        expected.append(torch.cat(states[1:3], dim=2)[0, 1:-1])
    if is_optimized:
        encoder = SuparParser.load(
            save_untrained_parser(SuparParser, tmp_path / "encoder", tmp_path / "parser")
        ).encoder
        assert isinstance(encoder, packed_bert.PackedBertEncoder) == (model_type != "albert")
    elif model_type == "bert":
        encoder.model.encoder.layer[2].register_forward_pre_hook(lambda *_: pytest.fail("layer 3 was run"))
    for actual_states, expected_states in zip(encoder.encode_pieces(rows, [1, 2]), expected, strict=True):
        assert (actual_states - expected_states).norm() < 0.02 * expected_states.norm()


def test_large_embedding_table_is_stored_as_int8_and_saved_again_unchanged(tmp_path, monkeypatch):
    monkeypatch.setitem(SIZES, "vocab_size", 30_000)
    encoder_directory = write_tokenizer(write_model(tmp_path / "encoder", "bert"))
    first = save_untrained_parser(SuparParser, encoder_directory, tmp_path / "first")
    assert (first / "frozen.safetensors").stat().st_size < 0.6 * 30_000 * 16 * 2
    SuparParser.restore(first).save(tmp_path / "second")
    assert (first / "frozen.safetensors").read_bytes() == (
        tmp_path / "second/frozen.safetensors"
    ).read_bytes()
    with torch.inference_mode():
        batch = [tree.forms for tree in TREES]
        expected = PretrainedEncoder.from_pretrained(str(encoder_directory)).eval()(batch)
        for parser in (SuparParser.restore(first).eval(), SuparParser.load(first)):
            assert (parser.encoder(batch) - expected).norm() < 0.02 * expected.norm()


def test_parsing_imports_no_training_library(bert_directory, tmp_path):
    directory = save_untrained_parser(SuparParser, bert_directory, tmp_path / "supar")
    script = (
        "import sys, pathlib; from treebank.models.ensemble import Sentence, load_parser;"
        "load_parser(pathlib.Path(sys.argv[1])).parse([Sentence.of_forms(['a'])]);"
        "print(sorted({'nltk', 'sklearn', 'torch._dynamo', 'transformers'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, directory], text=True) == "[]\n"


@pytest.mark.parametrize(
    "options",
    [
        {"switches": {"resources_url": "elsewhere"}},
        {"switches": {"pos_model_path": "other.pt"}},
        {"files": {"pos_model_path": "../other.pt"}},
    ],
)
def test_stored_stanza_package_cannot_name_other_locations(options, tmp_path):
    manifest = {"language": "en", "columns": [], "files": {}, "switches": {}} | options
    (tmp_path / "package.json").write_text(json.dumps(manifest))
    with pytest.raises(TreebankError, match="unsupported"):
        StanzaPackage(tmp_path)
