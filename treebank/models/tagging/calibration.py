"""Fit the tagger's few remaining parameters on dev, which neither its head nor the encoder has seen."""

from collections.abc import Mapping, Sequence

from treebank.models.tagging.confidence import fit_calibration
from treebank.models.tagging.supervision import CLASSIFIED_COLUMNS, MASKED, PREDICTED_COLUMNS
from treebank.models.tagging.tag_set import Scores
from treebank.models.tagging.tagger import Tagger
from treebank.trees.sentence import BLANK, Sentence

# The first wins a tie. With the last, Stanza's tag is taken unless it is invalid or the value is fixed.
_STANZA_WEIGHTS = (0.5, 0.0, 1.5, 3.0, 1000.0)


def calibrate_tagger(
    tagger: Tagger, gold: Sequence[Sentence], tagged: Sequence[Sentence], scores: Mapping[int, Scores]
) -> None:
    """Set the `stanza_weights` and the `calibration` of `tagger`.

    `tagged` is `gold` with Stanza's tags, and `scores` has the head's scores by sentence index. Masked cells
    of `gold` are ignored.
    """
    examples = [
        example
        for index, (gold_sentence, sentence) in enumerate(zip(gold, tagged, strict=True))
        for example in zip(gold_sentence.words, sentence.words, scores[index], strict=True)
    ]

    def count_correct(column: str, weight: float) -> int:
        weights = tagger.stanza_weights | {column: weight}
        return sum(
            tagger.predict_tags(word, row, weights)[column].value == getattr(gold_word, column)
            for gold_word, word, row in examples
        )

    tagger.stanza_weights = {}
    for column in CLASSIFIED_COLUMNS:
        correct_counts = [count_correct(column, weight) for weight in _STANZA_WEIGHTS]
        tagger.stanza_weights[column] = _STANZA_WEIGHTS[correct_counts.index(max(correct_counts))]
    predictions = [(gold_word, tagger.predict_word(word, row)) for gold_word, word, row in examples]
    for column in PREDICTED_COLUMNS:
        # As in UD's evaluation, a missing gold lemma says nothing about the predicted one.
        missing_values = (BLANK, MASKED) if column == "lemma" else (MASKED,)
        cells = [
            (word_predictions[column], getattr(gold_word, column))
            for gold_word, word_predictions in predictions
            if getattr(gold_word, column) not in missing_values
        ]
        tagger.calibration[column] = fit_calibration(
            [prediction.evidence for prediction, _ in cells],
            [prediction.value == expected for prediction, expected in cells],
        )
