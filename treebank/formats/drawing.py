"""Draw a dependency tree as a standalone SVG image or as a LaTeX document."""

import unicodedata
from functools import cache
from itertools import accumulate

from jinja2 import Environment, PackageLoader, Template

from treebank.trees.sentence import Sentence
from treebank.trees.text_direction import is_right_to_left

_CHARACTER_PIXELS = 9
_WORD_GAP_PIXELS = 22
_LEVEL_PIXELS = 28
_TEXT_PIXELS = 56  # the height of the forms and the tags
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"&": r"\symbol{38}", "[": "{[}", "]": "{]}"}  # `\&` separates words, and may take an option
)


def render_svg(sentence: Sentence) -> str:
    """Return `sentence` as an arc diagram, with the UPOS under each word."""
    widths = [
        _WORD_GAP_PIXELS
        + _CHARACTER_PIXELS * max(_count_columns(word.form), len(word.upos), 0.8 * len(word.deprel))
        for word in sentence.words
    ]
    width = sum(widths)
    centers = [end - word_width / 2 for end, word_width in zip(accumulate(widths), widths, strict=True)]
    if is_right_to_left(sentence.text):
        centers = [width - center for center in centers]
    levels = _compute_levels(sentence)
    baseline = _LEVEL_PIXELS * (max(levels) + 1)
    words = [
        {
            "word": word,
            "x": round(center),
            "head_x": round(centers[word.head - 1] if word.head else center),
            "top": baseline - _LEVEL_PIXELS * level,
        }
        for word, center, level in zip(sentence.words, centers, levels, strict=True)
    ]
    return _load_template().render(
        text=sentence.text, words=words, width=round(width), baseline=baseline, height=baseline + _TEXT_PIXELS
    )


def render_latex(sentence: Sentence) -> str:
    """Return `sentence` as a document for the tikz-dependency package."""
    rows = (
        r" \& ".join(getattr(word, column).translate(_LATEX_ESCAPES) for word in sentence.words)
        for column in ("form", "upos")
    )
    arcs = (
        rf"  \depedge{{{word.head}}}{{{word_id}}}" if word.head else rf"  \deproot{{{word_id}}}"
        for word_id, word in enumerate(sentence.words, 1)
    )
    lines = [
        r"\documentclass[border=4pt]{standalone}",
        r"\usepackage{tikz-dependency}",
        r"\begin{document}",
        r"\begin{dependency}",
        r"  \begin{deptext}[column sep=1em]",
        *(rf"    {row} \\" for row in rows),
        r"  \end{deptext}",
        *(
            f"{arc}{{{word.deprel.translate(_LATEX_ESCAPES)}}}"
            for arc, word in zip(arcs, sentence.words, strict=True)
        ),
        r"\end{dependency}",
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


def _count_columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _compute_levels(sentence: Sentence) -> list[int]:
    """Return each word's arc height, which exceeds that of every shorter arc that overlaps it."""
    spans = [
        sorted((index, word.head - 1 if word.head else index)) for index, word in enumerate(sentence.words)
    ]
    levels, gap_levels = [0] * len(spans), [0] * len(spans)
    for index in sorted(range(len(spans)), key=lambda index: spans[index][1] - spans[index][0]):
        start, end = spans[index]
        if start < end:
            levels[index] = 1 + max(gap_levels[start:end])
            gap_levels[start:end] = [levels[index]] * (end - start)
    root_level = max(levels) + 1
    return [level or root_level for level in levels]


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("treebank.templates", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("tree.svg")
