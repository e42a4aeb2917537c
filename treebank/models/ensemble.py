"""The parser ensemble: two parsers and their shared text pipeline, stored as a directory per component."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import treebank.models.libraries  # noqa: F401
from treebank.models.encoders.subword import SubwordEncoder
from treebank.models.parsers import stanza_package
from treebank.models.parsers.base import GraphParser
from treebank.models.parsers.stanza import StanzaParser
from treebank.models.parsers.supar import SuparParser
from treebank.models.tagging.tag_set import Scores
from treebank.models.tagging.tagger import TAGGER_CONFIG_FILE, Tagger
from treebank.models.text import lemmatizer
from treebank.models.text.segmenter import Segmenter
from treebank.trees.analysis import Parse, combine_analyses
from treebank.trees.sentence import Sentence

# The keys are stored, as directory names and in the database. Calibration weights follow their order.
PARSER_CLASSES: dict[str, type[GraphParser]] = {"stanza": StanzaParser, "supar": SuparParser}

logging.getLogger("stanza").setLevel(logging.WARNING)
warnings.filterwarnings("ignore", category=FutureWarning, module="supar")


class ParserEnsemble(Protocol):
    """Two analyzers whose results are compared. Each project type has its own implementation."""

    @property
    def segmenter(self) -> Segmenter:
        """The segmenter for raw text."""

    def parse(self, sentences: Sequence[Sentence], baselines: bool = False) -> list[Parse]:
        """Parse `sentences`. If `baselines`, also compute each analysis's entropy and margin."""

    def run_smoke_test(self) -> None:
        """Parse a one-word sentence. If that raises, the error is not caused by any input sentence."""


class TextEnsemble:
    """The Stanza and SuPar parsers, with a segmenter and a tagger."""

    def __init__(self, directory: Path) -> None:
        self._parsers = {name: load_parser(directory / name) for name in PARSER_CLASSES}
        # The first parser that was trained here has the encoder that `HEAD_COMPONENTS` read.
        self._encoder_parser = next(
            parser for parser in self._parsers.values() if isinstance(parser, GraphParser)
        )
        encoder = self._encoder_parser.encoder
        self.pretrained_encoder = encoder if isinstance(encoder, SubwordEncoder) else None
        self.segmenter = Segmenter(directory, self.pretrained_encoder)
        # A model without a tagger has Stanza's tags and Stanza's lemmatizer.
        has_tagger = (directory / "tagger" / TAGGER_CONFIG_FILE).exists()
        has_stanza_package = self._parsers["stanza"] is not self._encoder_parser
        self._tagger = Tagger.load(directory / "tagger", encoder, has_stanza_package) if has_tagger else None
        self._lemmatizer = None if has_tagger else lemmatizer.Lemmatizer(directory / "lemmatizer")

    def parse(self, sentences: Sequence[Sentence], baselines: bool = False) -> list[Parse]:
        """Annotate `sentences` from their words alone. Neither parser sees tags or the other's arcs."""
        tagged = [sentence.copy_unannotated() for sentence in sentences]
        tag_scores: dict[int, Scores] = {}
        state_reader = self._tagger.make_state_reader(tagged, tag_scores) if self._tagger else None
        analyses_by_parser = [
            self._encoder_parser.parse(tagged, baselines, state_reader)
            if parser is self._encoder_parser
            else parser.parse(tagged, baselines)
            for parser in self._parsers.values()
        ]
        if self._lemmatizer:
            self._lemmatizer.lemmatize(tagged)
        parses = []
        for index, (sentence, *analyses) in enumerate(zip(tagged, *analyses_by_parser, strict=True)):
            confidences, candidates = (
                self._tagger.tag(sentence, tag_scores.pop(index)) if self._tagger else ({}, [])
            )
            best = combine_analyses(analyses)
            analyses_by_name = dict(zip(self._parsers, analyses, strict=True))
            tree = sentence.with_tree(best.heads, best.deprels)
            parses.append(
                Parse(tree, analyses_by_name, best, tag_confidences=confidences, tag_candidates=candidates)
            )
        return parses

    def run_smoke_test(self) -> None:
        """Parse a one-word sentence, to check that the models work."""
        self.parse([Sentence.of_forms(["a"])])


def open_text_ensemble(directory: Path) -> ParserEnsemble:
    """Load the text ensemble that is stored in `directory`."""
    return TextEnsemble(directory)


def load_parser(directory: Path) -> GraphParser | stanza_package.StanzaPackage:
    """Load the parser in `directory`, whose name is a key of `PARSER_CLASSES`."""
    if (directory / stanza_package.PACKAGE_MANIFEST_FILE).exists():
        return stanza_package.StanzaPackage(directory)
    return PARSER_CLASSES[directory.name].load(directory)
