"""The throughput baseline: a plain script on Stanza's and SuPar's model classes, from raw text to CoNLL-U.

    python benchmarks/baseline.py ENSEMBLE_DIRECTORY FILE FORMAT OUTPUT

It uses the project's weights in float32, every core, and padded batches sorted by length. The LSTMs,
attention and decoding are the libraries' implementations. As in Stanza's pipeline, the tagger and the parser
each run the encoder. The tokenizer and the lemmatizer are the project's, which are Stanza models.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from more_itertools import chunked
from stanza.models.common.chuliu_edmonds import chuliu_edmonds_one_root
from torch import nn

from treebank.enums import InputFormat
from treebank.formats import conllu, text
from treebank.formats.files import Source
from treebank.models.encoders.fused_lstm import FusedLSTM
from treebank.models.ensemble import PARSER_CLASSES
from treebank.models.network import make_batches
from treebank.models.text.lemmatizer import Lemmatizer
from treebank.models.text.segmenter import Segmenter
from treebank.models.vocabulary import pad_rows
from treebank.trees.sentence import Sentence

_PASSAGES_PER_CHUNK = 2000
_BATCH_POSITIONS = 1500

Tree = tuple[list[int], list[str]]


class BaselinePipeline:
    """The ensemble's models without the project's inference optimizations."""

    def __init__(self, ensemble_directory: Path) -> None:
        self.segmenter = Segmenter(ensemble_directory)
        self.lemmatizer = Lemmatizer(ensemble_directory / "lemmatizer")
        self.stanza, self.supar = (
            _unfuse_lstms(PARSER_CLASSES[name].restore(ensemble_directory / name)) for name in PARSER_CLASSES
        )
        self.tagger_encoder_seconds = 0.0

    def annotate(self, sentences: list[Sentence]) -> list[tuple[Tree, Tree]]:
        """Tag and lemmatize `sentences` in place, and return both parsers' trees for each."""
        sizes = [self.stanza.encoder.count_positions(sentence.forms) for sentence in sentences]
        order = sorted(range(len(sentences)), key=sizes.__getitem__)
        trees: dict[int, tuple[Tree, Tree]] = {}
        for indices in make_batches(
            [len(sentence.words) for sentence in sentences], sizes, order, _BATCH_POSITIONS
        ):
            batch = [sentences[index] for index in indices]
            started = time.perf_counter()
            vectors = self.stanza.encoder([sentence.forms for sentence in batch])
            self.tagger_encoder_seconds += time.perf_counter() - started
            self.stanza.tag(batch, vectors)
            trees |= zip(
                indices,
                zip(self._parse_with_stanza(batch), self._parse_with_supar(batch), strict=True),
                strict=True,
            )
        self.lemmatizer.lemmatize(sentences)
        return [trees[index] for index in range(len(sentences))]

    def _parse_with_stanza(self, batch: list[Sentence]) -> Iterator[Tree]:
        arcs, labels = self.stanza.score(batch, self.stanza.encoder([sentence.forms for sentence in batch]))
        arcs, labels = arcs.log_softmax(2).numpy(), labels.argmax(3).numpy()
        for row, sentence in enumerate(batch):
            size = len(sentence.words) + 1
            heads = chuliu_edmonds_one_root(arcs[row, :size, :size])[1:].tolist()
            yield (
                heads,
                [self.stanza.labels["deprel"][label_id] for label_id in labels[row, range(1, size), heads]],
            )

    def _parse_with_supar(self, batch: list[Sentence]) -> Iterator[Tree]:
        arcs, labels = self.supar.score(batch, self.supar.encoder([sentence.forms for sentence in batch]))
        is_word = pad_rows([0] + [1] * len(sentence.words) for sentence in batch).bool()
        heads, relations = self.supar.scorer.decode(arcs, labels, is_word, tree=True)
        for row, present in enumerate(is_word):
            yield (
                heads[row, present].tolist(),
                [self.supar.labels["deprel"][label_id] for label_id in relations[row, present]],
            )


def _unfuse_lstms(parser: nn.Module) -> Any:
    for name, fused in list(parser.named_modules()):
        if isinstance(fused, FusedLSTM):
            plain = nn.LSTM(fused.input_size, fused.hidden_size, bidirectional=True)
            plain.load_state_dict(fused.state_dict())
            parser.set_submodule(name, plain)
    return parser.eval()


@torch.inference_mode()
def main(ensemble_directory: Path, file: Path, format: InputFormat, output: Path) -> None:
    """Parse `file` into `output`, and print the seconds spent in the tagger's encoder pass."""
    pipeline = BaselinePipeline(ensemble_directory)
    with output.open("w", encoding="utf-8") as output_file:
        for chunk in chunked(text.read(Source(file, file.name), format), _PASSAGES_PER_CHUNK):
            segmented = pipeline.segmenter.segment(
                [passage.text for passage in chunk], format.is_running_text
            )
            sentences = [segment.sentence for segments in segmented for segment in segments]
            for sentence, (first, second) in zip(sentences, pipeline.annotate(sentences), strict=True):
                for name, tree in zip(PARSER_CLASSES, (first, second), strict=True):
                    sentence.set_comment(name, json.dumps(tree))
                sentence.set_comment("parsers_agree", "yes" if first == second else "no")
                output_file.write(conllu.encode(sentence.with_tree(*first)))
    print(pipeline.tagger_encoder_seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), InputFormat(sys.argv[3]), Path(sys.argv[4]))
