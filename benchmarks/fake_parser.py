"""A fake for the parsers, so that a benchmark can fill a project quickly.

Run as a script with the argument PROJECT, it is a real parsing worker with the fake as its model.
"""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.resources import files
from itertools import accumulate, cycle, islice
from pathlib import Path
from unittest.mock import patch

from more_itertools import chunked
from sqlalchemy import select

from treebank.enums import ModelState, TaskQueue
from treebank.formats import conllu
from treebank.inference.passages import SentenceResult
from treebank.models.presets import TrainingOptions
from treebank.operations.inference.persistence import read_waiting_passages, store_results
from treebank.operations.jobs.leases import acquire_lease
from treebank.operations.revisions.state_changes import set_min_precision
from treebank.project import Project
from treebank.selection.calibration import Calibration
from treebank.selection.metrics import ParseOutcome, tabulate_outcomes
from treebank.selection.selector import Selector
from treebank.storage.sentences import compact_state_counts
from treebank.storage.tables.core import JobRow, ModelRow
from treebank.trees.analysis import Analysis, Arc, Parse, combine_analyses
from treebank.trees.sentence import Sentence
from treebank.trees.tag_candidates import list_certain_candidates

SAMPLE_PATH = Path(str(files("treebank.sample") / "seed.conllu"))
_CALIBRATION = Calibration()
_UNCERTAIN_WORD_INTERVAL = 6  # in words


def write_text(trees: Sequence[Sentence], size: int, path: Path) -> None:
    """Write `size` lines to `path`, repeating the text of `trees`."""
    path.write_text("\n".join(islice(cycle(sentence.text for sentence in trees), size)), "utf-8")


def make_fake_result(sentence: Sentence, disagree: bool) -> SentenceResult:
    """Return a result in which both parsers give the gold tree, with some uncertain arcs and lemmas.

    If `disagree`, the parsers differ in the last word's relation.
    """
    analyses = {}
    for name, last_deprel in (
        ("stanza", sentence.deprels[-1]),
        ("supar", "dep" if disagree else sentence.deprels[-1]),
    ):
        analysis = analyses[name] = Analysis(sentence.heads, [*sentence.deprels[:-1], last_deprel], {})
        for word, head, deprel in analysis.tree:
            is_uncertain = word % _UNCERTAIN_WORD_INTERVAL == 0 and head not in (0, word - 1)
            analysis.arcs[Arc(word, head, deprel)] = 0.7 if is_uncertain else 0.9999
            if is_uncertain:
                analysis.arcs |= {Arc(word, word - 1, deprel): 0.2, Arc(word, word - 1, "dep"): 0.1}
    parsed = Parse(sentence, analyses, combine_analyses(list(analyses.values())))
    parsed.tag_candidates = list_certain_candidates(sentence)
    for candidates in parsed.tag_candidates[::_UNCERTAIN_WORD_INTERVAL]:
        (candidate,) = candidates.values()
        (lemma,) = candidate.lemma
        candidate.lemma.update({lemma: 0.7, f"{lemma}s": 0.2})
    return SentenceResult(0, sentence, parsed, Selector(0, _CALIBRATION, 0).classify_parse(parsed))


def activate_fake_model(project: Project, results: Sequence[SentenceResult]) -> ModelRow:
    """Store an active model row, with scores from `results` and no files."""
    outcomes = [
        ParseOutcome(result.sentence, result.parse, result.selection)
        for result in results
        if result.parse and result.selection
    ]
    with project.sessions.begin() as session:
        model = ModelRow(
            state=ModelState.ACTIVE,
            reason="a stand-in",
            options=TrainingOptions("en", "quick", "none", 1).to_dict(),
            trained_on={},
            labels={},
            scores=tabulate_outcomes(outcomes),
            calibration=_CALIBRATION.to_dict(),
            validity_level=3,
            training_seconds=0,
        )
        session.add(model)
    return model


def store_parses(project: Project, results: Sequence[SentenceResult]) -> None:
    """Complete all parse jobs with `results`. The loaded text must be from `write_text` on the same
    trees.
    """
    model = activate_fake_model(project, results)
    with project.sessions.begin() as session:
        set_min_precision(session, 0)  # the fake model has no calibration, so any other value accepts nothing
        job_ids = session.scalars(select(JobRow.id).order_by(JobRow.id)).all()
    for job_id in job_ids:
        with acquire_lease(project.sessions, job_id, 60) as lease, project.sessions.begin() as session:
            assert lease
            lease.finish_job(session)
            waiting = read_waiting_passages(session, job_id)
            store_results(
                session, model.id, waiting, [[results[row.passage % len(results)]] for row in waiting]
            )
    with project.sessions.begin() as session:
        compact_state_counts(session)
        session.connection().exec_driver_sql("ANALYZE")  # as the server would have beside real parsers


def make_sample_results() -> list[SentenceResult]:
    """Return fake results for the bundled sample, with a disagreement in every other sentence."""
    trees = conllu.loads(SAMPLE_PATH.read_text("utf-8"))
    return [make_fake_result(tree, disagree=index % 2 == 0) for index, tree in enumerate(trees)]


def make_sample_paragraphs() -> dict[str, list[SentenceResult]]:
    """Group the sample's results into paragraphs of three sentences, keyed by their text."""
    paragraphs = {}
    for results in chunked(make_sample_results(), 3):
        texts = [result.sentence.text for result in results]
        for result, start in zip(
            results, accumulate((len(text) + 1 for text in texts), initial=0), strict=False
        ):
            result.start = start
        paragraphs[" ".join(texts)] = results
    return paragraphs


if __name__ == "__main__":
    results_by_text = make_sample_paragraphs()
    with (
        patch("treebank.operations.pipeline.job_runner.load_ensemble", lambda *_: None),
        patch(
            "treebank.operations.pipeline.first_parse_job.try_analyze_passages",
            lambda ensemble, selector, texts, split: [results_by_text[text] for text in texts],
        ),
    ):
        import_module("treebank.workers.__main__").main(Path(sys.argv[1]), TaskQueue.PARSING, os.getppid())
