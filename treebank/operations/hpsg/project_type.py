"""The project type whose trees are the readings of an HPSG grammar."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy.orm import Session

from treebank.annotation.draft import Draft
from treebank.errors import TreebankError
from treebank.hpsg.derivations import DERIVATION_COMMENT, read_derivation
from treebank.hpsg.discriminants import decode_decisions
from treebank.hpsg.draft import DiscriminantDraft
from treebank.hpsg.items import load_item
from treebank.hpsg.metrics import compute_reading_metrics
from treebank.hpsg.training import make_grammar_configs
from treebank.models.presets import GRAMMAR_COMPONENT, TrainingConfig
from treebank.operations.extensions.project_types import Feature, ProjectType
from treebank.operations.hpsg.readings import attach_items, load_candidate_readings, store_rankings
from treebank.operations.hpsg.replay import replay_decisions
from treebank.selection.metrics import ParseOutcome
from treebank.storage.tables.core import RevisionRow
from treebank.storage.tables.hpsg import ItemRow
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble

PROJECT_TYPE_KEY = "is_hpsg"

_ALTERNATIVES = {
    Feature.LOAD_FILES: "Use `treebank hpsg import` or `treebank hpsg load`.",
    Feature.PARSE_FILES: "`treebank hpsg parse` and `hpsg load` take text through the grammar.",
    Feature.EVALUATE_FILES: "`treebank hpsg evaluate` takes profiles.",
    Feature.SIMULATE: "`treebank evaluate` counts a simulated annotator's answers.",
    Feature.EDIT_TREES: "Choose another reading on the sentence's page.",
    Feature.REPLACE_LABELS: "To change labels, change the rule table and read the profiles again.",
    Feature.RESEGMENT: "An item keeps its boundaries.",
    Feature.REPARSE: "Only the grammar can parse an item again.",
    Feature.USE_TEXT_MODEL: "This model has no ranker for them. Import one that was trained on profiles.",
    Feature.ANALYZE_ERRORS: "Ungrammatical text is analyzed in a project of text.",
}


class HpsgProjectType(ProjectType):
    """Each sentence is an item with a forest of readings, and its tree is converted from one of them."""

    import_hint = "Run `treebank hpsg import PROFILE`."
    load_hint = "Run `treebank hpsg load PROFILE`."

    def supports(self, feature: Feature) -> bool:
        """Return whether `feature` works on readings."""
        return feature not in _ALTERNATIVES

    def require_feature(self, feature: Feature) -> None:
        """Raise a `TreebankError` that names the HPSG alternative to an unsupported `feature`."""
        if not self.supports(feature):
            raise TreebankError(
                f"This project's trees come from a grammar's readings. {_ALTERNATIVES[feature]}"
            )

    def prepare_sentences(self, session: Session, sentences: Mapping[int, Sentence]) -> None:
        """Attach each sentence's stored forest."""
        attach_items(session, sentences)

    def create_initial_tree(self, session: Session, sentence_id: int, words: Sentence) -> Sentence:
        """Rank the item's readings with an untrained ranker, and return the tree of the first."""
        item = session.get_one(ItemRow, sentence_id)
        choices = load_candidate_readings(item, None)
        item.ranked = choices.ranked.dumps()
        return choices.converter.build_sentence(choices.ranked.readings[0], words.comments)

    def after_parse(self, session: Session, parses: Mapping[int, Parse | None], is_first_parse: bool) -> None:
        """Store the rankings and, after a first parse, replay earlier decisions on the same text."""
        store_rankings(session, parses)
        if is_first_parse:
            replay_decisions(session, list(parses))

    def create_draft(self, session: Session, revision: RevisionRow, tree: Sentence) -> Draft | None:
        """Return a draft that selects a reading, or None if the item has none."""
        item = session.get(ItemRow, revision.sentence_id)
        if item is None or not item.content:
            return None
        return DiscriminantDraft(
            tree, load_candidate_readings(item, read_derivation(tree)), decode_decisions(revision.decisions)
        )

    def describe_difference(self, first: Sentence, second: Sentence) -> str | None:
        """Return a description if the two trees come from different derivations."""
        is_same = first.get_comment(DERIVATION_COMMENT) == second.get_comment(DERIVATION_COMMENT)
        return None if is_same else "they chose different derivations of the same tree"

    def select_measurable(self, sentences: Sequence[Sentence]) -> list[Sentence]:
        """Return the sentences that have their competing readings."""
        # A ranker cannot be scored on a profile that has kept only the correct readings.
        return [
            sentence for sentence in sentences if sentence.parser_input and not load_item(sentence).is_thinned
        ]

    def compute_extra_scores(self, outcomes: Sequence[ParseOutcome]) -> dict[str, Any]:
        """Return the scores of whole derivations."""
        return {"readings": compute_reading_metrics(outcomes)}

    def configure_training(self, configs: dict[str, TrainingConfig]) -> dict[str, TrainingConfig]:
        """Replace the text components by the ranker."""
        return make_grammar_configs(configs)

    def matches_model(self, directory: Path) -> bool:
        """Return whether `directory` holds a ranker."""
        return (directory / GRAMMAR_COMPONENT).exists()

    def open_ensemble(self, directory: Path) -> "ParserEnsemble":
        """Load the ranker and the dependency parser."""
        from treebank.hpsg.ensemble import open_grammar_ensemble  # imports torch

        return open_grammar_ensemble(directory)
