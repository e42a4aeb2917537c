"""Parsing raw text with a trained ensemble."""

import re
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import select, update

from tests.support import (
    CASES,
    RAW,
    SEED,
    change_min_precision,
    export_text,
    get_state_counts,
    list_pending_batches,
    list_stored_sentences,
    list_validator_errors,
    load_files,
    parse_pending,
    write_file,
)
from treebank.enums import Reason, State
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.operations.admin.status import get_project_status
from treebank.operations.inference.parser import load_ensemble
from treebank.operations.jobs.dispatcher import sweep_jobs
from treebank.operations.jobs.leases import JobInterrupted
from treebank.operations.pipeline.job_runner import run_parse_job
from treebank.storage.sentences import get_current_revision, read_analyses
from treebank.storage.tables.core import ChunkRow, JobRow, RevisionRow
from treebank.trees.analysis import analyses_agree
from treebank.trees.sentence import check_tree

PARSED = (State.AGREED, State.QUEUED)


def load_and_parse(project, path, format="lines"):
    load_files(project, path, format=format)
    parse_pending(project)
    text = export_text(project, states=PARSED)
    assert list_validator_errors(text, level=2) == []
    return conllu.loads(text)


def reconstruct_text(sentence):
    """Reconstruct the source text from the tokens and MISC."""

    def get_spacing(misc):
        spaces = misc.partition("SpacesAfter=")[2].replace(r"\s", " ").encode().decode("unicode_escape")
        return spaces or ("" if misc == "SpaceAfter=No" else " ")

    return "".join(token.form + get_spacing(token.misc) for token, _ in sentence.iter_tokens()).rstrip()


def test_parsing_accepts_exact_agreement_and_queues_rest_with_reason(trained_project):
    load_and_parse(trained_project, RAW, "text")
    assert get_state_counts(trained_project).keys() == {"gold", "agreed", "queued"}
    assert list_validator_errors(export_text(trained_project), level=3) == []
    with trained_project.sessions() as session:
        for sentence in list_stored_sentences(trained_project)[360:]:
            analyses, revision = read_analyses(session, sentence.id), get_current_revision(session, sentence)
            assert analyses.keys() == {"stanza", "supar"}
            for analysis in analyses.values():
                check_tree(analysis.heads, analysis.deprels)
                assert 0 <= analysis.confidence <= 1
            assert analyses_agree(list(analyses.values())) == (revision.reason != Reason.DISAGREEMENT)
            assert (sentence.state == State.AGREED) == (revision.reason == Reason.AGREEMENT)
            assert (revision.model_id, revision.user_id) == (1, None)


@pytest.mark.parametrize("name", ["contractions", "odd-spaces", "long-token", "markup"])
def test_tokens_reconstruct_each_line(trained_project, name):
    path = CASES / "text" / f"{name}.txt"
    sentences = load_and_parse(trained_project, path)
    assert list(map(reconstruct_text, sentences)) == path.read_text("utf-8").rstrip("\n").split("\n")
    for url in re.findall(r"https://\S*\w", path.read_text("utf-8")):
        assert url in sentences[0].forms


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text("an't. ,?Z9\t\u00a0\u0097é好\u200d\u0301😀", min_size=1, max_size=60).filter(str.strip))
def test_tokens_reconstruct_arbitrary_text(trained_project, text):
    (segments,) = load_ensemble(trained_project, 1).segmenter.segment([text], split_sentences=True)
    assert all(text.startswith(reconstruct_text(sentence), start) for start, sentence in segments)
    assert "".join("".join(sentence.text for _, sentence in segments).split()) == "".join(text.split())


def test_parsing_keeps_paragraphs_and_source_positions(trained_project):
    path = CASES / "text" / "wrapped.txt"
    sentences = load_and_parse(trained_project, path, "text")
    assert sum(sentence.starts_unit("newpar") for sentence in sentences) == 3
    assert sum(sentence.starts_unit("newdoc") for sentence in sentences) == 1
    assert [(s.line, s.start, s.text) for s in list_stored_sentences(trained_project)[360:]] == [
        (1, 0, "A report"),
        (3, 0, "The committee met on Monday and agreed to the plan."),
        (4, 52, "Nobody spoke against it."),
        (8, 0, "Work starts in May."),
    ]


@pytest.mark.parametrize("apostrophe", ["'", "’"])
def test_parsing_assigns_tags_lemmas_and_multiword_tokens(trained_project, tmp_path, apostrophe):
    (sentence,) = load_and_parse(
        trained_project, write_file(tmp_path / "a.txt", f"The boats don{apostrophe}t leave today.")
    )
    assert sentence.forms == ["The", "boats", "do", f"n{apostrophe}t", "leave", "today", "."]
    assert sentence.words[3].lemma == "not"
    the, boats, *_ = sentence.words
    assert (boats.lemma, boats.upos, the.feats) == ("boat", "NOUN", "Definite=Def|PronType=Art")


def test_conllu_input_keeps_words_and_ids_and_ignores_trees(trained_project, tmp_path):
    text = (CASES / "conllu" / "odd-forms.conllu").read_text() + (
        CASES / "conllu" / "cycle.conllu"
    ).read_text()
    sentences = load_and_parse(trained_project, write_file(tmp_path / "a.conllu", text), "conllu")
    expected = conllu.loads(text, trees=False)
    assert [(s.get_comment("sent_id"), s.forms) for s in sentences] == [
        (s.get_comment("sent_id"), s.forms) for s in expected
    ]


def test_only_overlong_sentence_is_set_aside(trained_project, tmp_path):
    long = (CASES / "text" / "long-sentence.txt").read_text().strip()
    assert (
        len(load_and_parse(trained_project, write_file(tmp_path / "a.txt", f"Before.\n{long}\nAfter."))) == 2
    )
    (excluded,) = list_stored_sentences(trained_project, state=State.SET_ASIDE)
    with trained_project.sessions() as session:
        (reported,) = get_project_status(session)["set_aside"]
    assert excluded.text == long
    assert (reported["line"], "the limit is 1,000" in reported["detail"]) == (2, True)


def test_only_sentence_that_crashes_parser_is_set_aside(trained_project, tmp_path, monkeypatch):
    ensemble = load_ensemble(trained_project, 1)
    parse = ensemble.parse
    monkeypatch.setattr(
        ensemble, "parse", lambda batch, _: 1 / 0 if any("bad" in s.forms for s in batch) else parse(batch)
    )
    assert (
        len(
            load_and_parse(
                trained_project,
                write_file(tmp_path / "a.txt", "The boat leaves.\nThe bad one.\nWe wait.\nIt rains."),
            )
        )
        == 3
    )
    assert [sentence.text for sentence in list_stored_sentences(trained_project, state=State.SET_ASIDE)] == [
        "The bad one."
    ]


@pytest.mark.parametrize("is_fatal", [False, True])
def test_failing_batch_is_split_until_sentence_is_isolated(trained_project, tmp_path, monkeypatch, is_fatal):
    segmenter = load_ensemble(trained_project, 1).segmenter
    segment = segmenter.segment

    def segment_or_fail(texts, split):
        if is_fatal and "The bad one." in texts:  # simulates a worker crash
            with trained_project.sessions.begin() as session:
                session.execute(
                    update(JobRow).filter_by(state="running").values(lease_until=datetime(2000, 1, 1))
                )
            sweep_jobs(trained_project)
        return 1 / 0 if "The bad one." in texts else segment(texts, split)

    monkeypatch.setattr(segmenter, "segment", segment_or_fail)
    lines = [*(f"We wait {number} days." for number in range(20)), "The bad one.", "It rains."]
    load_files(trained_project, write_file(tmp_path / "a.txt", "\n".join(lines)))
    while batches := list_pending_batches(trained_project):
        with suppress(JobInterrupted):
            run_parse_job(trained_project, batches[0])
    assert [sentence.text for sentence in list_stored_sentences(trained_project)[360:]] == lines
    with trained_project.sessions() as session:
        (excluded,) = get_project_status(session)["set_aside"]
    assert (excluded["line"], "waiting" in get_state_counts(trained_project)) == (21, False)
    assert ("died" if is_fatal else "ZeroDivisionError") in excluded["detail"]


def test_broken_parser_fails_batch_and_sets_no_sentence_aside(trained_project, tmp_path, monkeypatch):
    monkeypatch.setattr(load_ensemble(trained_project, 1), "parse", lambda batch, _: 1 / 0)
    load_files(trained_project, write_file(tmp_path / "a.txt", "One.\nTwo."))
    while batches := list_pending_batches(trained_project):
        with pytest.raises(ZeroDivisionError):
            run_parse_job(trained_project, batches[0])
    assert get_state_counts(trained_project) == {"gold": 360, "waiting": 2}


def test_batch_delivered_twice_is_stored_once(trained_project, tmp_path):
    load_files(trained_project, write_file(tmp_path / "a.txt", "We wait."))
    (job_id,) = list_pending_batches(trained_project)
    run_parse_job(trained_project, job_id)
    run_parse_job(trained_project, job_id)
    assert sum(get_state_counts(trained_project).values()) == 361


def test_corrupt_cache_is_refetched_and_corrupt_database_is_reported(trained_project):
    sentences = conllu.loads(SEED.read_text("utf-8"))[:5]
    before = load_ensemble(trained_project, 1).parse(sentences)
    weights = trained_project.cache_directory / "models" / "model-1" / "supar" / "weights.safetensors"
    weights.write_bytes(b"damaged")
    load_ensemble.cache_clear()
    assert load_ensemble(trained_project, 1).parse(sentences) == before
    weights.unlink()
    load_ensemble.cache_clear()
    with trained_project.sessions.begin() as session:
        session.execute(update(ChunkRow).values(content=b"damaged"))
    with pytest.raises(TreebankError, match="damaged in the database"):
        load_ensemble(trained_project, 1)


def test_min_precision_change_reclassifies_agreed_trees_without_retraining(trained_project):
    load_and_parse(trained_project, RAW, "text")
    before, text = get_state_counts(trained_project), export_text(trained_project)
    assert change_min_precision(trained_project, 100) == (0, before["agreed"])
    assert "agreed" not in get_state_counts(trained_project)
    assert change_min_precision(trained_project, 0) == (before["agreed"], 0)
    assert (get_state_counts(trained_project), export_text(trained_project)) == (before, text)
    with trained_project.sessions() as session:
        history = select(RevisionRow.reason).filter_by(
            sentence_id=list_stored_sentences(trained_project, state="agreed")[0].id
        )
        assert session.scalars(history.order_by(RevisionRow.number)).all() == [
            "agreement",
            "unsure",
            "agreement",
        ]
