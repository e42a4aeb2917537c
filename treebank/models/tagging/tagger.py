"""The tagger: UPOS, XPOS, features and lemmas, each with its probability of being correct."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Self

import torch
from more_itertools import map_reduce
from safetensors.torch import load_file, save_file

from treebank.models.device import get_device
from treebank.models.encoders.base import Encoder
from treebank.models.network import StateReader
from treebank.models.tagging.confidence import Evidence, compute_log_odds, estimate_confidences
from treebank.models.tagging.distributions import build_distribution
from treebank.models.tagging.head import TaggerHead
from treebank.models.tagging.lemma_candidates import TaggedForm
from treebank.models.tagging.lemmas import LemmaModel, LemmaPrediction
from treebank.models.tagging.lexicon import Lexicon
from treebank.models.tagging.supervision import MASKED, PREDICTED_COLUMNS
from treebank.models.tagging.tag_set import Scores, TagSet
from treebank.models.tagging.word_features import hash_word_features
from treebank.models.text.normalization import normalize_apostrophes
from treebank.trees.sentence import BLANK, Sentence, Word
from treebank.trees.tag_candidates import TagCandidates, UposCandidate

TAGGER_CONFIG_FILE = "tagger.json"

_WEIGHTS_FILE = "weights.safetensors"
_MIN_LIKELY_UPOS_PROBABILITY = 0.05  # a less likely alternative gets a shorter search for its lemma
_MAX_TAG_LOG_ODDS = 4.0  # as a predictor of the lemma; beyond it, the tag is no source of errors


class Prediction(NamedTuple):
    """The value of a cell, and the evidence that it is correct."""

    value: str
    evidence: Evidence


@dataclass
class Tagger:
    """A head on a parser's encoder, combined with the lexicon and with the tags of Stanza's tagger."""

    layers: list[int]  # of the encoder
    lexicon: Lexicon
    tag_set: TagSet
    head: TaggerHead
    lemma_model: LemmaModel
    stanza_weights: dict[str, float] = field(default_factory=dict)  # by column, added to a log-probability
    calibration: dict[str, list[float]] = field(default_factory=dict)  # logistic weights, by column
    has_stanza_package: bool = False  # Stanza's tags then need not be valid by the treebank's combinations

    @classmethod
    def load(cls, directory: Path, encoder: Encoder, has_stanza_package: bool = False) -> Self:
        """Load the tagger in `directory`, which was trained on `encoder`."""
        config = json.loads((directory / TAGGER_CONFIG_FILE).read_text("utf-8"))
        lexicon, weights = Lexicon.load(directory), load_file(directory / _WEIGHTS_FILE)
        tag_set, lemma_model = TagSet(lexicon.counts), LemmaModel(lexicon, encoder.split_words)
        lemma_model.load_rankers(directory)
        head = TaggerHead(len(weights["state_mean"]), tag_set.group_sizes)
        head.load_state_dict(weights)
        head.to(get_device()).eval()
        return cls(
            config["layers"],
            lexicon,
            tag_set,
            head,
            lemma_model,
            config["stanza_weights"],
            config["calibration"],
            has_stanza_package,
        )

    def save(self, directory: Path) -> None:
        """Write the tagger to `directory`, with the head's weights as float16."""
        self.lexicon.save(directory)
        self.lemma_model.save_rankers(directory)
        weights = {key: value.half().cpu() for key, value in self.head.state_dict().items()}
        save_file(weights, directory / _WEIGHTS_FILE)
        config = {
            "layers": self.layers,
            "stanza_weights": self.stanza_weights,
            "calibration": self.calibration,
        }
        (directory / TAGGER_CONFIG_FILE).write_text(json.dumps(config), "utf-8")

    def make_state_reader(self, sentences: Sequence[Sentence], scores: dict[int, Scores]) -> StateReader:
        """Return a reader that stores the label scores [word, label] of `sentences` in `scores`, by index."""

        @torch.inference_mode()
        def read_batch(indices: list[int], states: torch.Tensor) -> None:
            rows = [row for index in indices for row in hash_word_features(sentences[index], self.lexicon)]
            batch_scores = torch.cat(self.head(states, torch.tensor(rows, device=states.device)), dim=1)
            parts = batch_scores.cpu().split([len(sentences[index].words) for index in indices])
            scores.update(zip(indices, (part.numpy() for part in parts), strict=True))

        return StateReader(self.layers, read_batch)

    def tag(self, sentence: Sentence, scores: Scores) -> tuple[dict[str, list[float]], list[TagCandidates]]:
        """Replace Stanza's tags in `sentence` and set its lemmas.

        Return the confidences by column, and the candidates of each word. Only the candidates depend on
        `sentence.provided`.
        """
        predictions = [self.predict_word(word, row) for word, row in zip(sentence.words, scores, strict=True)]
        confidences = {
            column: estimate_confidences(
                [word_predictions[column].evidence for word_predictions in predictions],
                self.calibration.get(column, []),
            )
            for column in PREDICTED_COLUMNS
        }
        candidates = []
        for index, word in enumerate(sentence.words):
            stanza_feats = word.feats
            for column, prediction in predictions[index].items():
                setattr(word, column, prediction.value)
            word_confidences = {column: values[index] for column, values in confidences.items()}
            provided = sentence.provided[index] if sentence.provided else None
            candidates.append(
                self._list_candidates(word, scores[index], word_confidences, stanza_feats, provided)
            )
        return confidences, candidates

    def _list_candidates(
        self,
        word: Word,
        scores: Scores,
        confidences: Mapping[str, float],
        stanza_feats: str,
        provided: Word | None,
    ) -> TagCandidates:
        """Return the candidates of the tagged `word`. Its own values come first, with their `confidences`."""
        form, tag_set = normalize_apostrophes(word.form), self.tag_set
        upos_probabilities = tag_set.compute_upos_probabilities(scores)
        upos_tags = build_distribution(upos_probabilities, word.upos, confidences["upos"])
        if provided and (consistent_upos := self._find_consistent_upos(provided, upos_probabilities)):
            upos_tags.setdefault(consistent_upos, upos_probabilities.get(consistent_upos, 0.0))
        candidates = {}
        for upos, probability in upos_tags.items():
            is_predicted = upos == word.upos
            xpos, feats = word.xpos, word.feats
            if not is_predicted:
                xpos = self._find_fixed_value(form, "xpos", upos) or tag_set.decode_xpos(scores, upos)
                feats = self._find_fixed_value(form, "feats", upos) or tag_set.decode_bundle(scores, upos)
            if provided:
                xpos, feats = self._follow_provided(scores, upos, (xpos, feats), provided)
                is_predicted &= (xpos, feats) == (word.xpos, word.feats)
            included = {feats, stanza_feats if tag_set.is_valid("feats", stanza_feats, upos) else feats}
            is_unlikely = upos != word.upos and not provided and probability < _MIN_LIKELY_UPOS_PROBABILITY
            lemmas = self.lemma_model.predict(TaggedForm(form, upos, xpos, feats), is_unlikely)
            if provided and upos in self._upos_by_lemma.get(provided.lemma, ()):
                lemmas = LemmaPrediction({provided.lemma: 1.0}, is_from_lexicon=True)
            candidates[upos] = UposCandidate(
                probability,
                xpos,
                build_distribution(
                    tag_set.compute_bundle_probabilities(scores, upos, included),
                    feats,
                    confidences["feats"] if is_predicted else None,
                ),
                build_distribution(
                    lemmas.probabilities, lemmas.lemma, confidences["lemma"] if is_predicted else None
                ),
            )
        return candidates

    def _find_consistent_upos(self, provided: Word, probabilities: Mapping[str, float]) -> str | None:
        """Return the `provided` UPOS, or else the most probable one that fits its XPOS, FEATS and lemma."""
        if provided.upos != BLANK:
            return provided.upos
        values = {"xpos": provided.xpos, "feats": provided.feats}.items()
        consistent = (
            upos
            for upos in probabilities
            if all(value == BLANK or self.tag_set.is_valid(column, value, upos) for column, value in values)
        )
        attested = self._upos_by_lemma.get(provided.lemma, ())
        return max(consistent, key=lambda upos: (upos in attested, probabilities[upos]), default=None)

    @cached_property
    def _upos_by_lemma(self) -> dict[str, set[str]]:
        """The UPOS tags that each lemma has in the training trees."""
        entries = (entry for entry in self.lexicon.counts if entry.lemma != BLANK)
        return map_reduce(entries, attrgetter("lemma"), attrgetter("upos"), set)

    def _follow_provided(
        self, scores: Scores, upos: str, predicted: tuple[str, str], provided: Word
    ) -> tuple[str, str]:
        """Return XPOS and FEATS for `upos`, with each `provided` value that is valid in place of `predicted`.

        If that changes one and the other is open, the other becomes the best that is attested with it.
        """
        xpos, feats = (
            value if value != BLANK and self.tag_set.is_valid(column, value, upos) else None
            for column, value in (("xpos", provided.xpos), ("feats", provided.feats))
        )
        merged = (xpos or predicted[0], feats or predicted[1])
        if merged == predicted:
            return merged
        score_value = self.tag_set.score_value
        return max(
            (
                tags[1:]
                for tags in self._attested_tags
                if tags[0] == upos and xpos in (None, tags[1]) and feats in (None, tags[2])
            ),
            key=lambda tags: score_value(scores, "xpos", tags[0]) + score_value(scores, "feats", tags[1]),
            default=merged,
        )

    @cached_property
    def _attested_tags(self) -> list[tuple[str, str, str]]:
        """The combinations of UPOS, XPOS and FEATS in the training trees."""
        combinations = {(entry.upos, entry.xpos, entry.feats) for entry in self.lexicon.counts}
        return sorted(tags for tags in combinations if MASKED not in tags)

    def predict_word(self, word: Word, scores: Scores) -> dict[str, Prediction]:
        """Return the prediction of each column for `word`, which has Stanza's tags."""
        tags = self.predict_tags(word, scores, self.stanza_weights)
        form = normalize_apostrophes(word.form)
        lemmas = self.lemma_model.predict(
            TaggedForm(form, tags["upos"].value, tags["xpos"].value, tags["feats"].value)
        )
        lemma, is_from_lexicon = lemmas.lemma, lemmas.is_from_lexicon
        log_odds = compute_log_odds(math.log(lemmas.probabilities[lemma]))
        evidence = [
            log_odds,
            log_odds * is_from_lexicon,
            is_from_lexicon,
            lemma == form,
            *(min(tags[column].evidence[0], _MAX_TAG_LOG_ODDS) for column in ("upos", "feats")),
        ]
        return {**tags, "lemma": Prediction(lemma, evidence)}

    def predict_tags(
        self, word: Word, scores: Scores, stanza_weights: Mapping[str, float]
    ) -> dict[str, Prediction]:
        """Return UPOS, and the XPOS and FEATS that are valid for it, for `word`, which has Stanza's tags."""
        form, tag_set = normalize_apostrophes(word.form), self.tag_set
        is_known = bool(self.lexicon.get_entries(form))

        def select_value(column: str, value: str, upos: str | None = None) -> Prediction:
            stanza_value = getattr(word, column)
            if fixed_value := self._find_fixed_value(form, column, upos):
                value = fixed_value
            elif (
                stanza_value != value
                and upos in (None, word.upos)
                and (upos is None or self.has_stanza_package or tag_set.is_valid(column, stanza_value, upos))
            ):
                margin = tag_set.score_value(scores, column, value) - tag_set.score_value(
                    scores, column, stanza_value
                )
                value = stanza_value if margin < stanza_weights.get(column, 0.0) else value
            log_odds = compute_log_odds(tag_set.score_value(scores, column, value))
            return Prediction(value, [log_odds, fixed_value is not None, value == stanza_value, is_known])

        upos = select_value("upos", tag_set.decode_upos(scores))
        return {
            "upos": upos,
            "xpos": select_value("xpos", tag_set.decode_xpos(scores, upos.value), upos.value),
            "feats": select_value("feats", tag_set.decode_bundle(scores, upos.value), upos.value),
        }

    def _find_fixed_value(self, form: str, column: str, upos: str | None) -> str | None:
        """Return the value that is fixed for `form` with `upos` or with any UPOS, if valid for `upos`."""
        value = self.lexicon.find_fixed_value(form, column, upos)
        if upos is None:
            return value
        value = value or self.lexicon.find_fixed_value(form, column)
        return value if value and self.tag_set.is_valid(column, value, upos) else None
