"""A pretrained encoder on a `transformers` model, fine-tuned except for its subword embeddings."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers.initialization import no_init_weights

from treebank.models.device import get_device, has_fast_bfloat16
from treebank.models.encoders.base import Forms
from treebank.models.encoders.layer_states import read_layer_states
from treebank.models.encoders.piece_tokenizer import PieceTokenizer
from treebank.models.encoders.subword import Rows, SubwordEncoder
from treebank.models.encoders.transformer_loading import (
    load_stored_tokenizer,
    load_transformer,
    silence_transformers,
)
from treebank.models.presets import NO_ENCODER
from treebank.models.vocabulary import assign_ids, pad_rows


class PretrainedEncoder(SubwordEncoder):
    """The form of an encoder that can be trained, on any architecture and device."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        config = model.config.to_dict() | {
            name: getattr(model.config, name) for name in ("hidden_size", "num_hidden_layers")
        }
        embeddings = model.get_input_embeddings().requires_grad_(False).half()
        super().__init__(config, embeddings.weight.shape, PieceTokenizer.from_transformers(tokenizer))
        self.model, self.tokenizer = model, tokenizer

    @classmethod
    def from_pretrained(cls, name: str, layer_count: int | None = None) -> "PretrainedEncoder":
        """Load the hub model or directory `name`. With `layer_count`, load only the lowest layers."""
        silence_transformers()
        encoder = cls(*load_transformer(name, layer_count, _get_training_attention()))
        for parameter in encoder.get_pretrained_parameters():
            parameter.data = parameter.data.clone()  # releases the memory-mapped file
        return encoder

    @classmethod
    def from_config(cls, directory: Path, for_training: bool = False) -> "PretrainedEncoder":
        """Create an encoder from the config in `directory`, without loading weights or downloading."""
        silence_transformers()
        config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
        with no_init_weights():
            model = transformers.AutoModel.from_config(
                config,
                attn_implementation=_get_training_attention() if for_training else None,
                dtype=torch.float32,
                trust_remote_code=False,
            )
        table = model.get_input_embeddings().weight
        table.data = torch.empty_like(table, dtype=torch.half)  # never written, so it uses no memory
        return cls(model, load_stored_tokenizer(directory))

    @torch.no_grad()
    def add_word_pieces(self, forms: Forms) -> None:
        """Give each of `forms` one new piece, which starts as the mean of its current pieces."""
        embeddings = self.model.get_input_embeddings()
        rows = [
            embeddings.weight[self.get_pieces(form)].float().mean(dim=0, keepdim=True).half()
            for form in forms
        ]
        self._word_piece_ids |= assign_ids(forms, embeddings.num_embeddings)
        embeddings.weight = nn.Parameter(torch.cat([embeddings.weight, *rows]), requires_grad=False)
        embeddings.num_embeddings = self.model.config.vocab_size = len(embeddings.weight)
        self.model.config.word_piece_ids = self._word_piece_ids
        self.get_pieces.cache_clear()

    def measure_unknown_fraction(self, sentences: Sequence[Forms]) -> float:
        """Return the fraction of words with letters that the tokenizer has no piece for."""
        counts = Counter(form for forms in sentences for form in forms if any(map(str.isalpha, form)))
        unknown_count = sum(count for form, count in counts.items() if self._is_unknown(form))
        return unknown_count / max(counts.total(), 1)

    def _is_unknown(self, form: str) -> bool:
        """Return whether the pieces of `form` hold no text: only special pieces and word-start marks."""
        pieces = [piece for piece in self.get_pieces(form) if piece != self._unknown_id]
        return (
            form not in self._word_piece_ids
            and not self.tokenizer.decode(pieces, skip_special_tokens=True).strip()
        )

    def _run_transformer(
        self, rows: Rows, marks: torch.Tensor | None, layers: Sequence[int]
    ) -> list[torch.Tensor]:
        inputs = self.model.get_input_embeddings()(pad_rows(rows)).float()
        if marks is not None:
            inputs = inputs + pad_sequence(list(marks.split(list(map(len, rows)))), batch_first=True)
        mask = pad_rows([1] * len(row) for row in rows)
        run_model = partial(self.model, inputs_embeds=inputs, attention_mask=mask)
        return [states[mask.bool()] for states in read_layer_states(self.model, run_model, layers)]

    def get_pretrained_parameters(self) -> list[nn.Parameter]:
        """Return the transformer's trainable parameters."""
        return [parameter for parameter in self.model.parameters() if parameter.requires_grad]

    def disable_dropout(self) -> None:
        """Disable dropout in the transformer."""
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0

    def optimize_for_inference(self) -> None:
        """Convert the linear layers to bfloat16 if the device supports it.

        Only matrix products use reduced precision. In sums and norms it would change close decisions.
        """
        if has_fast_bfloat16():
            for module in self.model.modules():
                if isinstance(module, nn.Linear):
                    module.bfloat16()

    def save_config(self, directory: Path) -> None:
        """Write the transformer's config and tokenizer to `directory`."""
        self.model.config.save_pretrained(directory)
        self.tokenizer.save_pretrained(directory)


def needs_download(name: str) -> bool:
    """Return whether the encoder `name` is a hub model that is not in the local cache."""
    if name == NO_ENCODER or Path(name).is_dir():
        return False
    try:
        return try_to_load_from_cache(name, "config.json") is None
    except ValueError:  # not a valid hub name, which `load_transformer` reports
        return False


def _get_training_attention() -> str | None:
    """Return the attention implementation for training. On a CPU, eager is faster than fused."""
    return "eager" if get_device().type == "cpu" else None
