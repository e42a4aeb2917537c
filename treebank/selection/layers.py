"""The names of the annotation layers that are scored from raw text. This module imports no library."""

from collections.abc import Iterable, Mapping

RAW_TEXT_PREFIX = "raw_"  # of a layer's key in a comparison of two models
# By JSON key, which is the lowercased name of the metric in UD's scorer.
LAYER_LABELS = {
    "tokens": "tokens",
    "sentences": "sentences",
    "words": "words",
    "upos": "UPOS",
    "xpos": "XPOS",
    "ufeats": "features",
    "lemmas": "lemmas",
    "uas": "UAS",
    "las": "LAS",
}


def list_scored_layers(scores: Iterable[Mapping[str, float | None] | None]) -> dict[str, str]:
    """Return the labels, by key, of the layers for which any of `scores` has a value."""
    scored = {layer for row in filter(None, scores) for layer, score in row.items() if score is not None}
    return {layer: label for layer, label in LAYER_LABELS.items() if layer in scored}


def get_layer_label(comparison_key: str) -> str | None:
    """Return a label such as "lemmas from raw text", or None if `comparison_key` is not a layer's."""
    layer = comparison_key.removeprefix(RAW_TEXT_PREFIX)
    return f"{LAYER_LABELS[layer]} from raw text" if layer != comparison_key else None
