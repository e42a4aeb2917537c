"""Stanza's tokenizer, which labels each character that ends a token, a multiword token or a sentence."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from stanza.models.common.utils import set_random_seed
from stanza.models.tokenization.data import DataLoader, TokenizationDataset
from stanza.models.tokenization.trainer import Trainer
from stanza.models.tokenizer import DEFAULT_FEAT_FUNCS, parse_args

from treebank.models.device import get_device
from treebank.models.encoders.fused_lstm import FusedLSTM
from treebank.models.libraries import load_trainer
from treebank.models.presets import TrainingConfig
from treebank.models.text.boundaries import (
    Probabilities,
    collapse_whitespace,
    constrain_token_ends,
    find_urls,
    iter_windows,
)
from treebank.models.text.lexicon import Lexicon
from treebank.models.text.normalization import build_punctuation_table
from treebank.models.text.paragraphs import Paragraph, iter_paragraphs
from treebank.models.training.time_limit import iter_steps
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ProgressCallback

_MODEL_FILE = "tokenizer.pt"
# Stanza's labels: inside a token, or at the end of a plain or a multiword token, which may end the sentence.
_LABEL_COUNT = 5
_INSIDE, _TOKEN, _SENTENCE, _MULTIWORD, _MULTIWORD_SENTENCE = range(_LABEL_COUNT)
_WINDOW_CHARACTERS = 800
_CONTEXT_CHARACTERS = 100
_BATCH_CHARACTERS = 16_000
_SECONDS_PER_CHARACTER = 1.2e-5  # of training, on the reference core for budgets
_TIME_LIMIT_FACTOR = 2.5  # times the budget
_MIN_TIME_LIMIT_SECONDS = 30


class TokenizerOutput(NamedTuple):
    """The probabilities for each character of a text. Those over 0.5 give Stanza's most probable label."""

    token_ends: Probabilities  # that a token ends with the character
    sentence_ends: Probabilities  # that a sentence does, given that a token does
    multiword_ends: Probabilities  # that the token has several words, given that it ends there


class Tokenizer:
    """Find token and sentence boundaries with the model in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._trainer = load_trainer(Trainer, directory / _MODEL_FILE, None, None)
        _fuse_lstms(self._trainer.model).eval()
        arguments, vocabulary = self._trainer.args, self._trainer.vocab
        self._lexicon = Lexicon(arguments["word_counts"], arguments["spaces_in_tokens"])
        self._replacements = build_punctuation_table(vocabulary)
        self._features = TokenizationDataset(arguments, input_text="", vocab=vocabulary, evaluation=True)

    def predict(self, texts: Sequence[str]) -> list[TokenizerOutput]:
        """Return the probabilities for each text."""
        collapsed = list(map(collapse_whitespace, texts))
        inputs = [text.translate(self._replacements) for text, _ in collapsed]
        outputs = []
        for text, (_, offsets), labels in zip(texts, collapsed, self._predict_labels(inputs), strict=True):
            factors = np.zeros((3, len(text)), dtype=np.float32)
            factors[:, offsets] = _factorize_labels(labels)
            output = TokenizerOutput(*factors)
            constrain_token_ends(text, output.token_ends, self._lexicon.spaces_in_tokens)
            output.multiword_ends[[url.end - 1 for url in find_urls(text)]] = 0
            outputs.append(output)
        return outputs

    @torch.inference_mode()
    def _predict_labels(self, texts: Sequence[str]) -> list[Probabilities]:
        """Return the probabilities [character, label] for each text.

        Texts are split into windows. A window's padding depends only on its own length, so that its
        labels do not depend on the rest of the batch.
        """
        inputs = {index: self._encode_text(text) for index, text in enumerate(texts) if text}
        windows = defaultdict(list)
        for index, text in enumerate(texts):
            for core, (first, last) in iter_windows(len(text), _WINDOW_CHARACTERS, _CONTEXT_CHARACTERS):
                windows[(last - first) // 32 * 32 + 32].append((index, core, first, last))
        labels = [np.zeros((len(text), _LABEL_COUNT), dtype=np.float32) for text in texts]
        for width, group in windows.items():
            rows = _BATCH_CHARACTERS // width
            for batch in (group[offset : offset + rows] for offset in range(0, len(group), rows)):
                units = np.zeros((len(batch), width), dtype=np.int64)
                features = np.zeros((len(batch), width, self._trainer.args["feat_dim"]), dtype=np.float32)
                for row, (index, _, first, last) in enumerate(batch):
                    all_units, all_features = inputs[index]
                    units[row, : last - first] = all_units[first:last]
                    features[row, : last - first] = all_features[first:last]
                tensors = (torch.from_numpy(array).to(get_device()) for array in (units, features))
                scores = self._trainer.model(*tensors, [width] * len(batch)).exp().cpu().numpy()
                for row, (index, (start, end), first, _) in enumerate(batch):
                    # A model without multiword tokens has only the first three labels.
                    labels[index][start:end, : scores.shape[-1]] = scores[row, start - first : end - first]
        return labels

    def _encode_text(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        ((units, _, features, _),) = self._features.para_to_sentences([(character, 0) for character in text])
        return units, np.hstack([features, self._lexicon.compute_features(text)])


def _factorize_labels(labels: Probabilities) -> Probabilities:
    """Convert probabilities [character, label] to the three rows of a `TokenizerOutput`."""
    token_ends = labels[:, _TOKEN:].sum(axis=1)
    joint = np.stack(
        [
            token_ends,
            labels[:, _SENTENCE] + labels[:, _MULTIWORD_SENTENCE],
            labels[:, _MULTIWORD] + labels[:, _MULTIWORD_SENTENCE],
        ]
    )
    # The conditional probabilities are not trained inside tokens, so the joint ones are kept there.
    is_inside = labels.argmax(axis=1) == _INSIDE
    joint[1:, ~is_inside] /= token_ends[~is_inside]
    return np.minimum(joint, np.where(is_inside, 0.5, 1), dtype=np.float32)


def train_tokenizer(
    treebank: Sequence[Sentence], config: TrainingConfig, directory: Path, on_progress: ProgressCallback
) -> None:
    """Train the tokenizer on the text of `treebank` and save it in `directory`."""
    set_random_seed(config.seed)
    lexicon = Lexicon.from_treebank(treebank)
    arguments = _build_arguments(treebank, lexicon)
    with tempfile.TemporaryDirectory() as temp_directory:
        files = {"txt": Path(temp_directory, "text"), "label": Path(temp_directory, "labels")}
        paragraphs = list(iter_paragraphs(treebank))
        files["txt"].write_text("\n\n".join(paragraph.text for paragraph in paragraphs), "utf-8")
        files["label"].write_text("\n\n".join(map(_format_labels, paragraphs)), "utf-8")
        data = DataLoader(arguments, input_files=files, mwt_expansions={})
    arguments |= {"vocab_size": len(data.vocab), "use_mwt": data.has_mwt()}
    trainer = Trainer(args=arguments, vocab=data.vocab, device=get_device())
    trainer.optimizer = torch.optim.Adam(
        _fuse_lstms(trainer.model).parameters(), betas=(0.9, 0.98), fused=True
    )
    characters = min(
        config.budget_seconds / _SECONDS_PER_CHARACTER, config.max_epochs * max(data.cumlen[-1], 20_000)
    )
    steps = max(int(characters / arguments["batch_size"] / arguments["max_seqlen"]), 1)
    for step in iter_steps(steps, max(_TIME_LIMIT_FACTOR * config.budget_seconds, _MIN_TIME_LIMIT_SECONDS)):
        trainer.change_lr(8e-3 * (1 - step / steps))
        trainer.update(_sample_batch(data, lexicon))
        on_progress(step + 1, steps)
    trainer.save(str(directory / _MODEL_FILE))


def _sample_batch(data: DataLoader, lexicon: Lexicon) -> tuple[Any, ...]:
    units, labels, features, rows = data.next()
    texts = (
        "".join(unit if len(unit) == 1 else " " for unit in row) for row in rows
    )  # padding becomes spaces
    lexicon_features = torch.from_numpy(
        np.stack([lexicon.compute_features(text, training=True) for text in texts])
    )
    # Stanza's own dropout would hide the characters from the lexicon too.
    dropped = torch.from_numpy(np.random.random_sample(units.shape) < 0.08) & (labels >= 0)
    units[dropped] = data.vocab.unit2id("<UNK>")
    return units, labels, torch.cat([features, lexicon_features], dim=-1), rows


def _build_arguments(treebank: Sequence[Sentence], lexicon: Lexicon) -> dict[str, Any]:
    lengths = [len(sentence.text) + 1 for sentence in treebank]
    # Stanza leaves out sentences that are longer than its window.
    window = int(max(np.clip(np.percentile(lengths, 95), 100, 300), min(lengths)))
    return parse_args([]) | {
        "lang": "", "device": None, "feat_funcs": DEFAULT_FEAT_FUNCS,
        "feat_dim": len(DEFAULT_FEAT_FUNCS) + lexicon.feature_count,
        "max_seqlen": window, "batch_size": max(2400 // window, 1), "dropout": 0.1, "feat_dropout": 0.02,
        "conv_res": "1,5", "split_mwt_prob": 0.0, "punct_move_back_prob": 0.1, "last_char_drop_prob": 0.05,
        "word_counts": lexicon.counts, "spaces_in_tokens": lexicon.spaces_in_tokens,
    }  # fmt: skip


def _format_labels(paragraph: Paragraph) -> str:
    """Return the label of each character of `paragraph`, as one digit."""
    labels = [_INSIDE] * len(paragraph.text)
    for token in paragraph.tokens:
        labels[token.span.end - 1] = (_MULTIWORD if len(token.words) > 1 else _TOKEN) + token.ends_sentence
    return "".join(map(str, labels))


def _fuse_lstms(model: Any) -> Any:
    model.rnn, model.rnn2 = FusedLSTM.from_lstm(model.rnn), FusedLSTM.from_lstm(model.rnn2)
    return model
