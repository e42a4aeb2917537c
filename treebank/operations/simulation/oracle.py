"""The cost and the accuracy of the simulated review, beside those of other annotation strategies."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

from treebank.annotation.risk_model import REVIEWED_COLUMNS
from treebank.annotation.simulated_annotator import SimulatedReview, count_errors, is_wrong
from treebank.operations.simulation.lexicon import SimulatedLexicon
from treebank.selection.metrics import ParseOutcome, compute_attachment_scores
from treebank.selection.statistics import compute_percent
from treebank.trees.analysis import Analysis
from treebank.trees.cells import ARC, Cell
from treebank.trees.sentence import Sentence, count_words
from treebank.trees.spacing import join_items
from treebank.trees.tag_candidates import REVIEWED_TAG_COLUMNS


def mark_queried_words(sentence: Sentence, word_ids: Iterable[int]) -> None:
    """Add `Asked=Yes` to the MISC of the words with `word_ids`."""
    for word_id in word_ids:
        word = sentence.words[word_id - 1]
        word.misc = join_items(["Asked=Yes", word.misc])


def compare_strategies(
    outcomes: Sequence[ParseOutcome], reviews: Sequence[SimulatedReview]
) -> dict[str, Any]:
    """Return the cost and the accuracy of each annotation strategy, as the JSON of `treebank simulate`.

    No strategy changes accepted sentences. Correcting and choosing require reading every queued word.
    """
    gold = [outcome.gold for outcome in outcomes]
    word_count = sum(len(sentence.words) for sentence in gold)
    queued = [outcome for outcome in outcomes if not outcome.selection.accepted]
    queued_word_count = sum(len(outcome.gold.words) for outcome in queued)

    def select_closest_analysis(outcome: ParseOutcome) -> Analysis:
        return min(
            outcome.parse.analyses.values(),
            key=lambda analysis: _count_correction_actions(outcome.gold, analysis),
        )

    def score_strategy(words_read: int, actions: int, trees: Sequence[Analysis | Sentence]) -> dict[str, Any]:
        return {
            "words_read": compute_percent(words_read, word_count),
            "actions": actions,
            **compute_attachment_scores(gold, trees),
        }

    corrected = [
        outcome.parse.ensemble if outcome.selection.accepted else outcome.gold for outcome in outcomes
    ]
    choice_count = sum(1 + (not outcome.parse.agreed) for outcome in queued)
    question_count = sum(len(review.words_read) for review in reviews)
    return {
        "sentences": len(gold),
        "words": word_count,
        "queued": len(queued),
        "asked": question_count,
        "ways": {
            "no_person": score_strategy(0, 0, [outcome.parse.ensemble for outcome in outcomes]),
            "questions": score_strategy(
                question_count,
                sum(review.action_count for review in reviews),
                [review.sentence for review in reviews],
            ),
            "correcting": score_strategy(queued_word_count, _count_manual_actions(queued, ()), corrected),
            "choosing": score_strategy(
                queued_word_count, choice_count, list(map(select_closest_analysis, outcomes))
            ),
            "choosing_and_correcting": score_strategy(
                queued_word_count,
                choice_count
                + sum(
                    _count_correction_actions(outcome.gold, select_closest_analysis(outcome))
                    for outcome in queued
                ),
                corrected,
            ),
        },
    }


def compare_all_columns(
    outcomes: Sequence[ParseOutcome], reviews: Sequence[SimulatedReview], lexicon: SimulatedLexicon
) -> dict[str, Any]:
    """Return the cost and the accuracy in each column of no annotation, the review and manual correction."""
    gold = [outcome.gold for outcome in outcomes]
    queued = [outcome for outcome in outcomes if not outcome.selection.accepted]

    def score_strategy(words_read: int, actions: int, trees: Sequence[Sentence]) -> dict[str, Any]:
        word_count = count_words(gold)
        error_counts = {
            column: sum(count_errors(*pair, column) for pair in zip(trees, gold, strict=True))
            for column in REVIEWED_COLUMNS
        }
        return {"words_read": compute_percent(words_read, word_count), "actions": actions} | {
            "las" if column == ARC else column: compute_percent(word_count - error_counts[column], word_count)
            for column in REVIEWED_COLUMNS
        }

    return {
        "no_person": score_strategy(0, 0, [outcome.parse.sentence for outcome in outcomes]),
        "questions": score_strategy(
            lexicon.entries_read + sum(len(review.words_read) for review in reviews),
            lexicon.action_count + sum(review.action_count for review in reviews),
            [review.sentence for review in reviews],
        )
        | {"lexicon_decisions": len(lexicon.rules)},
        "correcting": score_strategy(
            count_words(outcome.gold for outcome in queued),
            _count_manual_actions(queued, REVIEWED_TAG_COLUMNS),
            [outcome.parse.sentence if outcome.selection.accepted else outcome.gold for outcome in outcomes],
        ),
    }


def _count_manual_actions(queued: Sequence[ParseOutcome], tag_columns: Sequence[str]) -> int:
    """Return the actions that correct and save the better parser's trees and their `tag_columns`."""
    totals: Counter[str] = Counter()
    for outcome in queued:
        tag_error_counts = [
            sum(
                is_wrong(outcome.parse.sentence, outcome.gold, Cell(word_id, column))
                for column in tag_columns
            )
            for word_id in range(1, len(outcome.gold.words) + 1)
        ]
        for name, analysis in outcome.parse.analyses.items():
            totals[name] += 1 + _count_correction_actions(outcome.gold, analysis, tag_error_counts)
    return min(totals.values(), default=0)


def _count_correction_actions(
    gold: Sentence, analysis: Analysis, tag_error_counts: Sequence[int] = ()
) -> int:
    """Return the actions that select each wrong word, and set its wrong head, relation and tags."""
    edit_counts = (
        (word.head != arc.head) + (word.deprel != arc.deprel) + tag_error_count
        for word, arc, tag_error_count in zip(
            gold.words, analysis.tree, tag_error_counts or repeat(0), strict=False
        )
    )
    return sum(1 + edit_count for edit_count in edit_counts if edit_count)
