"""Grow a dependency treebank from raw text with two parsers and a review queue.

`load_model` runs an exported model without a project. Its modules are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from treebank.errors import TreebankError
    from treebank.inference.documents import Document, ParsedSentence, ParsedToken, ParsedWord
    from treebank.standalone.card import ModelCard
    from treebank.standalone.model import Model, load_model, read_model_card

__all__ = [
    "Document",
    "Model",
    "ModelCard",
    "ParsedSentence",
    "ParsedToken",
    "ParsedWord",
    "TreebankError",
    "load_model",
    "read_model_card",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = ("errors", "inference.documents", "standalone.model")
    candidates = (import_module(f"{__name__}.{module}") for module in modules)
    return next(getattr(module, name) for module in candidates if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
