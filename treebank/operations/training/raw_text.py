"""Parse gold trees for an evaluation, from their own words or from their raw text."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from more_itertools import chunked

from treebank.selection.alignment import AlignedParse, align_parses
from treebank.selection.ud_metrics import reconstruct_paragraphs
from treebank.trees.analysis import Parse
from treebank.trees.rule_tokenizer import add_placeholder_tree
from treebank.trees.sentence import MAX_WORDS, Sentence
from treebank.utils.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble

_BATCH_SENTENCES = 500

_WordsKey = tuple[tuple[str, ...], tuple[tuple[int, int], ...]]


def parse_raw_text(
    ensemble: "ParserEnsemble",
    gold: Sequence[Sentence],
    known_parses: Iterable[Parse] = (),
    split_sentences: bool = True,
    report: ProgressCallback = ignore_progress,
) -> list[AlignedParse]:
    """Segment and parse the text of `gold`, and return each predicted sentence aligned with `gold`.

    The input is prose if `split_sentences`, and otherwise one sentence a line. A predicted sentence with
    the same words as one of `known_parses`, which `ensemble` must have made, is not parsed again.
    """
    texts = reconstruct_paragraphs(gold) if split_sentences else [sentence.text for sentence in gold]
    segmented = [
        sentence
        for segments in ensemble.segmenter.segment(texts, split_sentences)
        for _, sentence in segments
    ]
    parses_by_words = {_build_words_key(parse.sentence): parse for parse in known_parses}
    keys = list(map(_build_words_key, segmented))
    unparsed = {
        key: sentence
        for key, sentence in zip(keys, segmented, strict=True)
        if key not in parses_by_words and len(sentence.words) <= MAX_WORDS
    }
    parses_by_words.update(
        zip(unparsed, parse_in_batches(ensemble, list(unparsed.values()), report), strict=True)
    )
    parses = [
        _transfer_parse(parses_by_words[key], sentence) if key in parses_by_words else None
        for key, sentence in zip(keys, segmented, strict=True)
    ]
    annotated = [
        parse.sentence if parse else add_placeholder_tree(sentence)
        for parse, sentence in zip(parses, segmented, strict=True)
    ]
    return align_parses(gold, annotated, parses)


def parse_in_batches(
    ensemble: "ParserEnsemble",
    sentences: Sequence[Sentence],
    report: ProgressCallback = ignore_progress,
    baselines: bool = False,
) -> list[Parse]:
    """Parse `sentences`, and report progress after each batch."""
    parses: list[Parse] = []
    for batch in chunked(sentences, _BATCH_SENTENCES):
        parses += ensemble.parse(batch, baselines)
        report(len(parses), len(sentences))
    return parses


def _build_words_key(sentence: Sentence) -> _WordsKey:
    return tuple(sentence.forms), tuple((token.first, token.last) for token in sentence.multiwords.values())


def _transfer_parse(parse: Parse, segmented: Sentence) -> Parse:
    """Return `parse` with the tokens, spacing, comments and segmentation evidence of `segmented`."""
    words = [
        replace(parsed_word, misc=word.misc)
        for parsed_word, word in zip(parse.sentence.words, segmented.words, strict=True)
    ]
    return replace(parse, sentence=replace(segmented, words=words))
