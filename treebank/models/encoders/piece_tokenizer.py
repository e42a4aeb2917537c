"""Split text into the subword pieces of a pretrained encoder."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tokenizers

from treebank.models.encoders.weight_cache import load_shared

_BACKEND_FILE = "tokenizer.json"
_CONFIG_FILE = "tokenizer_config.json"
_SPECIAL_TOKENS = ("bos", "cls", "eos", "mask", "sep", "unk")


@dataclass
class PieceTokenizer:
    """A tokenizer that adds no special piece, and reads the name of one as plain text."""

    encode: Callable[[str], list[int]]
    special_ids: Mapping[str, int | None]  # by the names in `_SPECIAL_TOKENS`
    backend: tokenizers.Tokenizer | None = None  # reports offsets; None for a tokenizer that is in Python

    @classmethod
    def from_transformers(cls, tokenizer: Any) -> Self:
        """Wrap a `transformers` tokenizer."""
        special_ids = {name: getattr(tokenizer, f"{name}_token_id") for name in _SPECIAL_TOKENS}
        if tokenizer.is_fast:
            return cls._from_backend(tokenizer.backend_tokenizer, special_ids)
        return cls(
            lambda text: tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True),
            special_ids,
        )

    @classmethod
    def load(cls, directory: Path) -> "PieceTokenizer":
        """Load the tokenizer that `transformers` saved in `directory`, if possible without importing that."""

        def read_files() -> PieceTokenizer:
            if not (directory / _BACKEND_FILE).exists():
                from treebank.models.encoders.transformer_loading import load_stored_tokenizer

                return cls.from_transformers(load_stored_tokenizer(directory))
            backend = tokenizers.Tokenizer.from_file(str(directory / _BACKEND_FILE))
            config = json.loads((directory / _CONFIG_FILE).read_text("utf-8"))
            tokens = {name: config.get(f"{name}_token") for name in _SPECIAL_TOKENS}
            special_ids = {name: backend.token_to_id(token) for name, token in tokens.items() if token}
            return cls._from_backend(backend, special_ids)

        return load_shared(sorted(set(directory.iterdir()) - {directory / "config.json"}), read_files)

    @classmethod
    def _from_backend(cls, backend: tokenizers.Tokenizer, special_ids: Mapping[str, int | None]) -> Self:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        return cls(lambda text: backend.encode(text, add_special_tokens=False).ids, special_ids, backend)

    def find_special_id(self, *names: str) -> int:
        """Return the ID of the first special token of `names` that exists, or else that of `unk`, or 0."""
        piece_ids = map(self.special_ids.get, (*names, "unk"))
        return next((piece_id for piece_id in piece_ids if piece_id is not None), 0)
