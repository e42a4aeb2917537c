"""Simulate rounds of active learning in a temporary project, with gold trees as the annotator."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final

from treebank import config
from treebank.annotation.edits import Attach, Tag
from treebank.enums import SIMULATED, DataSplit, GoldUsage, InputFormat, ModelState, Order, Role, State
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.models.presets import TrainingOptions
from treebank.operations.accounts.users import add_user
from treebank.operations.annotation import queue, submission
from treebank.operations.annotation.permissions import requires_full_review
from treebank.operations.annotation.session import AnnotationSession, open_annotation_session
from treebank.operations.annotation.treebank_size import measure_treebank
from treebank.operations.corpora import exporter
from treebank.operations.corpora.gold_importer import import_gold
from treebank.operations.corpora.text_loader import load_text
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.operations.inference.parser import require_active_model, unload_ensemble
from treebank.operations.pipeline.supervisor import wait_until_parsed
from treebank.operations.revisions.scheme_store import add_label, require_scheme
from treebank.operations.revisions.state_changes import set_min_precision
from treebank.operations.revisions.thresholds import get_min_precision
from treebank.operations.simulation.oracle import mark_queried_words
from treebank.operations.training.archive import export_model, import_model
from treebank.operations.training.datasets import load_datasets
from treebank.operations.training.evaluation import evaluate_model, load_test_trees, read_gold_trees
from treebank.operations.training.job import train_model
from treebank.operations.training.options import read_retraining_options
from treebank.project import Project, create_project, open_project
from treebank.selection.metrics import is_exact_match
from treebank.selection.statistics import compute_percent
from treebank.storage.tables.core import ModelRow, UserRow
from treebank.trees.sentence import Sentence, compute_sentence_key, count_words
from treebank.utils.progress import ignore_progress, open_progress_bar

log = logging.getLogger(__name__)

_POOL_CORPUS = "pool"
_COPIED_SETTINGS = (
    "queue.goal",
    "queue.accuracy",
    "queue.min_risk",
    "retraining.reparse_minutes",
    "workers.parsing",
)
_REVIEWED_COLUMNS: Final = ("upos", "xpos", "feats", "lemma")  # UPOS is first, because it resets features
_FIXED_SETTINGS = {"splits.held_out": 0, "queue.audit_share": 0}


@dataclass
class ActiveLearningSimulation:
    """The state of a simulation that alternates annotation and retraining."""

    project: Project  # the temporary project
    options: TrainingOptions
    gold: list[Sentence]  # each sent_id in `project` encodes an index into this list
    queried_words: dict[int, list[int]] = field(default_factory=dict)  # by index in `gold`

    def run_rounds(self, round_count: int, words_per_round: int) -> Iterator[dict[str, Any]]:
        """Yield the metrics of the initial model, and then those after each round."""
        with self.project.sessions.begin() as session:
            annotator = add_user(session, SIMULATED, Role.ANNOTATOR, None)
        self._wait_for_parsing()
        metrics = self._build_round_metrics(0, None, {})
        yield metrics
        for number in range(1, round_count + 1):
            log.info("Round %d of %d.", number, round_count)
            self._annotate(annotator, number * words_per_round)
            with open_progress_bar("Training") as report:
                model = train_model(self.project, self.options, report=report)
            log.info(
                "Model %d is %s: %s.",
                model.id,
                "active" if model.state == ModelState.ACTIVE else "rejected",
                model.reason,
            )
            self._wait_for_parsing()
            yield (metrics := self._build_round_metrics(number, model, metrics))

    def iter_finished_trees(self) -> Iterator[Sentence]:
        """Yield each pool sentence's final tree, with its gold `sent_id` and queried words marked."""
        for index, tree in self._iter_stored_trees(State.HUMAN, State.AGREED, State.QUEUED):
            if index in self.queried_words:
                tree.set_comment("tier", SIMULATED)
                tree.drop_comments("checked")
                mark_queried_words(tree, self.queried_words[index])
            tree.set_comment("sent_id", self.gold[index].get_comment("sent_id") or str(index + 1))
            yield tree

    def _annotate(self, annotator: UserRow, target_word_count: int) -> None:
        """Annotate queued sentences until `target_word_count` words have been queried over all rounds."""
        queue_settings, queried_count = (
            self.project.settings.queue,
            sum(map(len, self.queried_words.values())),
        )
        while queried_count < target_word_count:
            with self.project.sessions.begin() as session:
                order = Order.AUTO if measure_treebank(session).is_small else Order.USEFUL
                sentence = queue.claim_next_sentence(
                    session, annotator, queue_settings, queue.QueueFilter(order)
                )
                if sentence is None:
                    break
                index = _parse_gold_index(sentence.sent_id)
                self.queried_words[index] = _annotate_sentence(
                    open_annotation_session(session, annotator, sentence, queue_settings), self.gold[index]
                )
            queried_count += len(self.queried_words[index])

    def _wait_for_parsing(self) -> None:
        with open_progress_bar("Parsing", unit="words") as report:
            wait_until_parsed(self.project, report, include_reparses=True)

    def _iter_stored_trees(self, *states: State) -> Iterator[tuple[int, Sentence]]:
        export_filter = exporter.ExportFilter(states, corpus=_POOL_CORPUS)
        for tree in map(
            conllu.decode, exporter.stream_export(self.project, export_filter, exporter.ExportSummary())
        ):
            yield _parse_gold_index(tree.get_comment("sent_id") or ""), tree

    def _build_round_metrics(
        self, number: int, model: ModelRow | None, previous_metrics: dict[str, Any]
    ) -> dict[str, Any]:
        is_active = model is None or model.state == ModelState.ACTIVE
        correctness = [
            is_exact_match(self.gold[index], tree) for index, tree in self._iter_stored_trees(State.AGREED)
        ]
        return {
            **previous_metrics,
            "round": number,
            "words_asked": sum(map(len, self.queried_words.values())),
            "words_settled": count_words(self.gold[index] for index in self.queried_words),
            "training_seconds": round(model.training_seconds) if model else None,
            "promoted": is_active if model else None,
            **(self._evaluate_on_test() if is_active else {}),
            "agreed": len(correctness),
            "agreed_right": compute_percent(sum(correctness), len(correctness)),
        }

    def _evaluate_on_test(self) -> dict[str, Any]:
        scores = evaluate_model(self.project, [], False, ignore_progress, baselines=False)
        unload_ensemble()
        selection = scores["selection"]
        low, high = selection["intervals"]["precision"] if selection["coverage"] else (None, None)
        percentages = {key: selection[key] for key in ("coverage", "precision")}
        return {"las": scores["ensemble"]["las"], **percentages, "precision_low": low, "precision_high": high}


@contextmanager
def open_simulation(
    project: Project, sources: Sequence[Source], effort: float | None
) -> Iterator[ActiveLearningSimulation]:
    """Yield a simulation in a temporary project that has the active model and the human trees of `project`.

    The words of the gold files `sources` are loaded as the pool to parse. `effort` overrides the scale
    of the training budget.
    """
    with project.sessions() as session:
        require_feature(session, Feature.SIMULATE)
        model = require_active_model(session)
        # A cross-validated project has no dev split, and neither has its copy.
        datasets = load_datasets(session, datetime.now(UTC), holds_out_dev="folds" not in model.snapshot)
        test, min_precision = load_test_trees(session, model), get_min_precision(session)
        if not sources or not test:
            raise TreebankError(
                "--rounds needs gold files to stand for raw text, and a test split to draw its curves on. "
                "`treebank import FILE --split test` gives it one."
            )
        training_keys = set(map(compute_sentence_key, datasets.project_trees))
        gold = [
            sentence
            for sentence in read_gold_trees(session, sources)
            if compute_sentence_key(sentence) not in training_keys
        ]
    if not gold:
        raise TreebankError(
            "All of these sentences are in the project's training data. Name gold files that are new to it."
        )
    options = read_retraining_options(model)
    project.cache_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="simulation-", dir=project.cache_directory) as name:
        directory = Path(name)
        create_project(directory / "project", project.settings.language)
        project_settings = config.flatten_settings(project.settings)
        for key, value in (
            {key: project_settings[key] for key in _COPIED_SETTINGS} | _FIXED_SETTINGS
        ).items():
            config.write_setting(directory / "project", key, str(value))
        with open_project(directory / "project") as temp_project:
            with temp_project.sessions.begin() as session:
                set_min_precision(session, min_precision)
            export_model(project, model.id, directory / "pair")
            import_model(temp_project, directory / "pair", force=True)
            (directory / "pair").unlink()
            for part, trees, split, use in (
                ("seed", datasets.project_trees, DataSplit.TRAIN, GoldUsage.TREEBANK),
                ("related", datasets.related, DataSplit.TRAIN, GoldUsage.RELATED),
                ("dev", datasets.dev, DataSplit.DEV, GoldUsage.TREEBANK),
                ("test", test, DataSplit.TEST, GoldUsage.TREEBANK),
            ):
                if trees:
                    import_gold(temp_project, [_write_source(directory, part, trees)], split, use=use)
            pool = [tree.copy_unannotated() for tree in gold]
            for sentence in pool:
                sentence.drop_comments("text")  # a load refuses one that the forms do not spell
            load_text(
                temp_project,
                [_write_source(directory, _POOL_CORPUS, pool)],
                InputFormat.CONLLU,
                keep_duplicates=True,  # sentence ids index into `gold`, so none may be skipped
            )
            yield ActiveLearningSimulation(
                temp_project, replace(options, effort=effort or options.effort), gold
            )


def _write_source(directory: Path, name: str, trees: Sequence[Sentence]) -> Source:
    """Write `trees` to a CoNLL-U file without their `sent_id` comments, so that the project numbers them."""
    numbered = [replace(tree, comments=list(tree.comments)) for tree in trees]
    for tree in numbered:
        tree.drop_comments("sent_id")
    (directory / name).write_text(conllu.dumps(numbered), "utf-8")
    return Source(directory / name, name)


def _parse_gold_index(sent_id: str) -> int:
    return int(sent_id.removeprefix(f"{_POOL_CORPUS}-")) - 1


def _annotate_sentence(annotation_session: AnnotationSession, gold: Sentence) -> list[int]:
    """Annotate from `gold`, in full if the project requires that. Save, and return the queried words.

    The labels of `gold` are added to the scheme where it lacks them.
    """
    is_full_review = requires_full_review(annotation_session)
    queried_words = (_review_all_words if is_full_review else _answer_questions)(annotation_session, gold)
    tree, session = annotation_session.load_draft().sentence, annotation_session.session
    for _, kind, name, upos in list(require_scheme(session).iter_unknown_labels(tree)):
        with suppress(TreebankError):  # the save then fails too
            add_label(session, kind, name, upos)
    request = submission.SaveRequest(
        revision=annotation_session.latest_number, checked_whole=is_full_review, despite_faults=True
    )
    try:
        submission.save_annotation(annotation_session, request)
    except submission.InvalidTreeError:
        queue.skip_sentence(annotation_session.session, annotation_session.user, annotation_session.sentence)
    return queried_words


def _answer_questions(annotation_session: AnnotationSession, gold: Sentence) -> list[int]:
    """Answer each question from `gold`, and return the queried words. No other arc of `gold` is read."""
    draft, queried_words = annotation_session.load_draft(), []
    while question := draft.question:
        word = gold.words[question.word - 1]
        queried_words.append(question.word)
        draft = annotation_session.apply_step(Attach(word=question.word, head=word.head, deprel=word.deprel))
    return queried_words


def _review_all_words(annotation_session: AnnotationSession, gold: Sentence) -> list[int]:
    """Set every arc, tag and lemma from `gold`, and return all word IDs."""
    for word_id, word in enumerate(gold.words, 1):
        draft = annotation_session.apply_step(Attach(word=word_id, head=word.head, deprel=word.deprel))
        for column in _REVIEWED_COLUMNS:
            if getattr(draft.sentence.words[word_id - 1], column) != (value := getattr(word, column)):
                draft = annotation_session.apply_step(Tag(word=word_id, column=column, value=value))
    return list(range(1, len(gold.words) + 1))
