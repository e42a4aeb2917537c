"""Stanza's multiword-token expander: a dictionary, and a character model for unknown tokens."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from stanza.models.common.utils import set_random_seed
from stanza.models.mwt.data import BinaryDataLoader, DataLoader
from stanza.models.mwt.trainer import Trainer
from stanza.models.mwt_expander import parse_args

from treebank.models.device import get_device
from treebank.models.libraries import load_trainer
from treebank.models.presets import TrainingConfig
from treebank.models.text.mwt_edits import EditInventory
from treebank.models.text.normalization import normalize_apostrophes
from treebank.models.training.seq2seq import MAX_WORD_CHARACTERS, SEQ2SEQ_BATCH_SIZE, train_seq2seq
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ProgressCallback

_MODEL_FILE = "expander.pt"


class _Seq2SeqLoader(DataLoader):
    """A Stanza data loader that reads a list of (token, expansion) instead of a document."""

    def load_doc(self, doc: list[tuple[str, str]], evaluation: bool = False) -> list[tuple[str, str]]:
        return doc

    def find_non_mwt(self, doc: object) -> list[str]:
        return [word for _, expansion in self.doc for word in expansion.split()]


class _SplitPointLoader(_Seq2SeqLoader, BinaryDataLoader):
    """A data loader for languages in which a token is the concatenation of its words."""


class MwtExpander:
    """Split multiword tokens into words. If `directory` has no model, tokens are left as they are."""

    def __init__(self, directory: Path) -> None:
        path = directory / _MODEL_FILE
        self._trainer = load_trainer(Trainer, path) if path.exists() else None
        dictionary = self._trainer.expansion_dict if self._trainer else {}
        self._inventory = EditInventory((token, words.split()) for token, words in dictionary.items())

    @torch.inference_mode()
    def expand(self, tokens: Iterable[str]) -> dict[str, list[str]]:
        """Map each token to one or more words, preserving its apostrophe style.

        An expansion is in the dictionary, or is made of the token's characters by edits that the dictionary
        attests. A token that has neither stays whole.
        """
        normalized = {token: normalize_apostrophes(token) for token in tokens}
        expansions = self._expand_normalized(list(normalized.values()))
        return {
            token: expansions[key] if key == token else [word.replace("'", "’") for word in expansions[key]]
            for token, key in normalized.items()
        }

    def _expand_normalized(self, tokens: list[str]) -> dict[str, list[str]]:
        trainer = self._trainer
        if trainer is None:
            return {token: [token] for token in tokens}
        expansions = {token: (trainer.dict_expansion(token) or token).split() for token in tokens}
        unknown = [
            token
            for token, words in expansions.items()
            if len(words) == 1 and len(token) <= MAX_WORD_CHARACTERS
        ]
        if not unknown:
            return expansions
        data = _get_loader_class(trainer.args)(
            [(token, token) for token in unknown],
            200,
            trainer.args,
            trainer.vocab,
            evaluation=True,
            expand_unk_vocab=True,
        )
        predictions = [
            prediction
            for batch in data.to_loader()
            for prediction in trainer.predict(batch, never_decode_unk=True, vocab=data.vocab)
        ]
        for token, prediction in zip(unknown, predictions, strict=True):
            expansions[token] = list(self._inventory.repair_expansion(token, prediction.split()) or [token])
        return expansions


def train_expander(
    treebank: Sequence[Sentence], config: TrainingConfig, directory: Path, on_progress: ProgressCallback
) -> None:
    """Train the expander and save it in `directory`. Write nothing if `treebank` has no multiword tokens."""
    pairs = [
        (normalize_apostrophes(token.form), normalize_apostrophes(" ".join(word.form for word in words)))
        for sentence in treebank
        for token, words in sentence.iter_tokens()
        if len(words) > 1 and " " not in token.form
    ]
    if not pairs:
        return
    set_random_seed(config.seed)
    distinct = list(dict.fromkeys(pairs))
    concatenative = [
        (token, expansion) for token, expansion in distinct if token == expansion.replace(" ", "")
    ]
    use_split_points = len(concatenative) >= 0.98 * len(distinct)
    arguments = vars(parse_args([])) | {
        "shorthand": "", "device": None, "force_exact_pieces": use_split_points, "num_layers": 1,
        "dropout": 0.2, "emb_dropout": 0.2,
    }  # fmt: skip
    data = _get_loader_class(arguments)(
        concatenative if use_split_points else distinct, SEQ2SEQ_BATCH_SIZE, arguments
    )
    trainer = Trainer(args=arguments | {"vocab_size": data.vocab.size}, vocab=data.vocab, device=get_device())
    trainer.train_dict(pairs)
    train_seq2seq(trainer, data.to_loader, len(data), 0.01 if use_split_points else 0.03, config, on_progress)
    trainer.save(str(directory / _MODEL_FILE))


def _get_loader_class(arguments: dict[str, Any]) -> type[_Seq2SeqLoader]:
    return _SplitPointLoader if arguments["force_exact_pieces"] else _Seq2SeqLoader
