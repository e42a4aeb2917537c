"""Execute the runs of a plan: the adaptation, the base model, any folds, and the final model."""

import gc
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from treebank.models.presets import TrainingConfig
from treebank.models.training.orchestrator import prepare_workspace, train_ensemble
from treebank.operations.training.adaptation import AdaptationPlan, adapt_encoders, mark_adapted
from treebank.operations.training.dev_predictions import DevPredictions, join_predictions, predict_dev
from treebank.operations.training.plan import TrainingPlan, TrainingRun
from treebank.operations.training.pretraining import is_cached, open_base_model
from treebank.project import Project
from treebank.storage.model_files import open_cached_model
from treebank.trees.sentence import Sentence, compute_sentence_key
from treebank.utils.progress import ProgressCallback, scale_progress
from treebank.utils.system import trim_heap

if TYPE_CHECKING:
    from treebank.models.ensemble import ParserEnsemble

_TRAINING_FRACTION = 0.95  # of a run's part of the progress bar; the remainder is its evaluation
_WORKSPACES_DIRECTORY = Path("training")
_FOLDS_DIRECTORY = Path("training-folds")


class TrainedModel(NamedTuple):
    """The files of a new model, and the predictions that measure it."""

    directory: Path
    predictions: DevPredictions


def execute_plan(
    project: Project,
    plan: TrainingPlan,
    adaptation: AdaptationPlan | None,
    open_ensemble: Callable[[Path], "ParserEnsemble"],
    on_progress: ProgressCallback,
) -> TrainedModel:
    """Train the model of `plan`. It is measured by the models of its folds, if any, and otherwise on dev."""
    cache_directory = project.cache_directory
    final_run = TrainingRun(plan.training_data, plan.configs)
    adaptation_callback, pretraining_callback, *fold_callbacks, final_callback = _divide_progress(
        on_progress,
        adaptation.configs if adaptation and not adaptation.find_cached(cache_directory) else {},
        plan.pretraining.configs if plan.pretraining and not is_cached(project, plan.pretraining) else {},
        *(run.configs for run in (*plan.folds, final_run)),
    )
    adapted = adapt_encoders(adaptation, cache_directory, adaptation_callback) if adaptation else {}

    def train(run: TrainingRun, name: Path, callback: ProgressCallback, parent: Path | None = None) -> Path:
        """Train `run` from the directory `parent`, or else from the weights that `plan` starts from."""
        configs = run.configs if parent else mark_adapted(run.configs, adapted)
        with nullcontext(parent) if parent else _open_parent(project, plan, pretraining_callback) as source:
            workspace = prepare_workspace(run.training_data, configs, cache_directory / name, source)
        return train_ensemble(workspace, configs, scale_progress(callback, 0, _TRAINING_FRACTION))

    def predict(directory: Path, dev: Sequence[Sentence], callback: ProgressCallback) -> DevPredictions:
        return predict_dev(open_ensemble(directory), dev, scale_progress(callback, _TRAINING_FRACTION, 1))

    if not plan.folds:
        directory = train(final_run, _WORKSPACES_DIRECTORY, final_callback)
        dev = [tree for tree in plan.datasets.dev if compute_sentence_key(tree) not in plan.training_keys]
        return TrainedModel(directory, predict(directory, dev, final_callback))
    directories, predictions = [], []
    for index, (fold, callback) in enumerate(zip(plan.folds, fold_callbacks, strict=True)):
        # The later folds share a directory, in which each workspace replaces the previous one.
        directories.append(train(fold, _FOLDS_DIRECTORY / ("later" if index else "first"), callback))
        predictions.append(predict(directories[-1], fold.training_data.dev, callback))
        gc.collect()
        trim_heap()
    directory = train(final_run, _WORKSPACES_DIRECTORY, final_callback, parent=directories[0])
    return TrainedModel(directory, join_predictions(predictions))


def _divide_progress(
    on_progress: ProgressCallback, *stages: dict[str, TrainingConfig]
) -> list[ProgressCallback]:
    """Return a callback for each of `stages`, whose part of the whole follows its time budget."""
    bounds = [0, *accumulate(sum(config.budget_seconds for config in configs.values()) for configs in stages)]
    return [
        scale_progress(on_progress, start / bounds[-1], end / bounds[-1]) for start, end in pairwise(bounds)
    ]


def delete_workspaces(project: Project) -> None:
    """Delete the files from which the last training would resume."""
    for name in (_WORKSPACES_DIRECTORY, _FOLDS_DIRECTORY):
        shutil.rmtree(project.cache_directory / name, ignore_errors=True)


@contextmanager
def _open_parent(
    project: Project, plan: TrainingPlan, on_progress: ProgressCallback
) -> Iterator[Path | None]:
    """Yield the directory of the model that `plan` starts from, if any. A base model may be trained first."""
    if plan.pretraining:
        with open_base_model(project, plan.pretraining, on_progress) as directory:
            yield directory
    elif plan.parent:
        with (
            project.sessions() as session,
            open_cached_model(session, plan.parent, project.cache_directory / "models") as directory,
        ):
            yield directory
    else:
        yield None
