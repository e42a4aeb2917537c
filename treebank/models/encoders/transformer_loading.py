"""Load a transformer and its tokenizer from the Hugging Face hub or from a directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from treebank.errors import TreebankError
from treebank.models.presets import NO_ENCODER

_UNUSED_MODULE = "pooler"  # masked language models are published without it
_MAX_ERROR_CHARACTERS = 300


def load_transformer(name: str, layer_count: int | None, attention: str | None) -> tuple[Any, Any]:
    """Return the model and the tokenizer of `name`. With `layer_count`, load only the lowest layers."""
    with _report_load_errors(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.is_encoder_decoder:
            raise TreebankError(
                f"{name!r} has a decoder too. Name a plain encoder, such as a BERT or a RoBERTa."
            )
        if layer_count:
            _truncate_layers(config, layer_count)
        model, loading_info = transformers.AutoModel.from_pretrained(
            name,
            config=config,
            attn_implementation=attention,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    missing_keys = [
        key
        for key, _ in model.named_parameters()
        if key in loading_info["missing_keys"] and key.partition(".")[0] != _UNUSED_MODULE
    ]
    if missing_keys:  # transformers has initialized them at random
        raise TreebankError(
            f"The encoder {name!r} lacks {len(missing_keys)} of the weights that its config.json describes, "
            f"starting with {missing_keys[0]}. Download it again, or name another with `--encoder`."
        )
    return model, tokenizer


def load_masked_language_model(name: str) -> tuple[Any, Any] | None:
    """Return `name` with its pretraining head, and its tokenizer. Return None if it has no such head."""
    silence_transformers()
    with _report_load_errors(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        special_ids = (tokenizer.mask_token_id, tokenizer.cls_token_id, tokenizer.sep_token_id)
        if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING or None in special_ids:
            return None
        model, loading_info = transformers.AutoModelForMaskedLM.from_pretrained(
            name, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    has_tied_head = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    return (model, tokenizer) if has_tied_head and not loading_info["missing_keys"] else None


def load_stored_tokenizer(directory: Path) -> Any:
    """Return the tokenizer that was saved in `directory`."""
    return transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)


def silence_transformers() -> None:
    """Disable the warnings and progress bars of transformers."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def _truncate_layers(config: Any, layer_count: int) -> None:
    """Shorten the layer stack and each list with one entry per layer, such as ModernBERT's `layer_types`."""
    for key, value in list(vars(config).items()):
        if isinstance(value, list) and len(value) == config.num_hidden_layers:
            setattr(config, key, value[:layer_count])
    config.num_hidden_layers = layer_count


@contextmanager
def _report_load_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, ValueError, SafetensorError) as error:
        message = " ".join(str(error).split())[:_MAX_ERROR_CHARACTERS]
        is_missing_package = isinstance(error, ImportError)
        # When a SentencePiece model cannot be read, transformers tries tiktoken and reports only that error.
        if "tiktoken" in message:
            is_missing_package = find_spec("sentencepiece") is None
            message = (
                "its tokenizer is read with `sentencepiece`. Install it with `pip install sentencepiece`."
                if is_missing_package
                else "it has no tokenizer.json and no valid SentencePiece model."
            )
        if is_missing_package:
            raise TreebankError(
                f"The encoder {name!r} needs a Python package that is not installed: {message}"
            ) from error
        raise TreebankError(
            f"The encoder {name!r} could not be downloaded or read: {message}\n"
            "Name a local directory that holds an encoder with `--encoder DIR`, "
            f"or train without one with `--encoder {NO_ENCODER}`."
        ) from error
