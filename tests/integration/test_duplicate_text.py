"""Duplicate detection when loading text that overlaps stored sentences."""

import json
import textwrap
from dataclasses import replace

import pytest
from alembic import command
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import event, make_url, select

from tests.factories import ApiClient
from tests.fixtures.database import create_test_database
from tests.support import (
    SEED,
    export_text,
    get_state_counts,
    import_files,
    list_stored_sentences,
    load_files,
    write_file,
)
from tests.text_support import (
    assert_offsets_lead_to_source,
    export_records,
    list_texts,
    make_sentence,
    make_sentences,
    segment_pending,
    withdraw_corpus,
)
from treebank.enums import DataSplit, GoldUsage, Role, State
from treebank.errors import InputError, TreebankError
from treebank.formats import conllu
from treebank.formats.boundaries import split_range
from treebank.formats.files import open_sources
from treebank.operations.corpora.text_loader import load_text
from treebank.project import create_project, open_project
from treebank.storage.database import build_alembic_config, create_database_engine
from treebank.storage.names import allocate_unique_names
from treebank.storage.tables.core import CorpusRow

PROSE = (
    "A title\n\n"
    "Dr. Reed met the committee on\nMonday and agreed to the plan. Yes. Nobody\nspoke against it.\n\n"
    'Yes.\n\nThe chair said "Work starts in May." It did not\n'
)
CHINESE = [
    "委员会星期一开会并同意了这个计划。",
    "是的。",
    "没有人对这个计划提出反对意见。",
    "工作将在五月的第一个星期开始。",
]


@pytest.fixture
def load(project, tmp_path):
    def load_content(content, format="lines", name="a.txt", **options):
        text = content if isinstance(content, str) else "\n".join(content) + "\n"
        return load_files(project, write_file(tmp_path / name, text), format=format, **options)[0]

    return load_content


def encode_documents(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def list_positions(project):
    return [
        (row.id, row.sent_id, row.document_id, row.line, row.start) for row in list_stored_sentences(project)
    ]


@pytest.mark.parametrize("is_parsed", [False, True])
def test_grown_file_adds_only_its_new_lines(project, load, is_parsed):
    lines = ["Yes.", *make_sentences(0, 450), "Yes."]
    load(lines)
    if is_parsed:
        segment_pending(project)
    positions = list_positions(project)
    ingest_report = load(["Yes.", "First.", *lines, "Yes.", make_sentence(7)])
    assert (ingest_report.corpus, ingest_report.added, ingest_report.already_there) == ("a~2", 4, 452)
    assert ingest_report.remarks == ["skipped 452 sentences that corpus a already holds"]
    assert list_positions(project)[:452] == positions
    assert [(row.line, row.text) for row in list_stored_sentences(project)[452:]] == [
        (1, "Yes."),
        (2, "First."),
        (455, "Yes."),
        (456, make_sentence(7)),
    ]


def test_file_of_short_lines_can_grow_at_both_ends(project, load):
    load(["One."])
    load(["One.", "Two."])
    load(["Zero.", "One.", "Two.", "Three."])
    assert list_texts(project) == ["One.", "Two.", "Zero.", "Three."]


@pytest.mark.parametrize("is_parsed", [False, True])
@pytest.mark.parametrize(("sentences", "separator"), [(make_sentences(0, 4), "\n"), (CHINESE, "")])
def test_extended_paragraph_adds_only_its_new_sentences(
    project, load, tmp_path, sentences, separator, is_parsed
):
    load(separator.join(sentences[1:3]), "text")
    if is_parsed:
        segment_pending(project)
    ingest_report = load("\n" + separator.join(sentences), "text", "b.txt")
    assert ingest_report.remarks == ["added only the new sentences of 1 paragraph"]
    load("\n\n" + separator.join([*sentences, sentences[0]]), "text", "c.txt")
    segment_pending(project)
    assert list_texts(project) == [sentences[index] for index in (1, 2, 0, 3, 0)]
    assert_offsets_lead_to_source(project, tmp_path)


def test_edited_sentence_is_added_whole_and_its_neighbors_are_not(project, load):
    load(PROSE, "text")
    load(PROSE.replace("Monday", "Friday"), "text")
    assert list_texts(project)[4:] == ["Dr. Reed met the committee on\nFriday and agreed to the plan."]


def test_paragraph_without_punctuation_grows_by_lines(project, load):
    lines = [f"and then we saw boat {number}" for number in range(5)]
    load(lines[:4], "text")
    load(lines, "text")
    assert list_texts(project)[1:] == lines[4:]


@pytest.mark.parametrize("first_format", ["text", "lines", "tokens"])
def test_same_bytes_under_another_format_add_nothing(project, load, first_format):
    load(PROSE, first_format)
    for _ in ("waiting", "parsed"):
        assert [load(PROSE, format).added for format in ("text", "lines", "tokens")] == [0, 0, 0]
        segment_pending(project)
    assert len({row.corpus_id for row in list_stored_sentences(project)}) == 1


def test_other_line_wrapping_and_exported_text_add_nothing(project, load):
    load(PROSE, "text")
    segment_pending(project)
    paragraphs = [" ".join(paragraph.split()) for paragraph in PROSE.split("\n\n")]
    assert load("\n\n".join(textwrap.fill(text, 17) for text in paragraphs), "text").added == 0
    assert load(encode_documents({"text": "\n\n".join(paragraphs)}), "jsonl").added == 0
    assert load(export_text(project, states=(State.QUEUED,), output="text")).added == 0
    assert load(export_text(project, states=(State.QUEUED,)), "conllu").added == 0


def test_split_and_joined_sentences_are_not_loaded_again(project, app, load):
    load(PROSE, "text")
    segment_pending(project)
    client = ApiClient(app)
    client.open_sentence(list_stored_sentences(project)[2].id).submit_action("split", word=3)
    client.open_sentence(list_stored_sentences(project)[0].id).submit_action("join")
    assert [load(PROSE, format).added for format in ("text", "lines")] == [0, 0]
    assert load(PROSE.replace("\n", " \n"), "text").added == 0
    assert load(export_text(project, states=(State.QUEUED,), output="text")).added == 0


def test_paragraph_of_stored_sentences_without_punctuation_adds_nothing(project, load):
    lines = [*make_sentences(0, 6), "the tide turned", '"we sailed"', "and nobody followed us."]
    load(lines)
    assert load(" ".join(lines), "text").added == 0
    load(" ".join([*lines[:7], "at noon."]), "text")
    assert list_texts(project)[9:] == ["the tide turned at noon."]


def test_grown_file_adds_nothing_after_join_across_its_skipped_text(project, app, load):
    load(" ".join(make_sentences(1, 3)), "text")
    text = " ".join(make_sentences(0, 4)) + "\n\n" + make_sentence(4)
    load(text, "text")
    segment_pending(project)
    client = ApiClient(app).open_sentence(list_stored_sentences(project)[2].id)
    client.submit_action("join")
    client.submit_action("join")
    client.submit_action("split", word=12)
    assert load(text, "text").added == 0


def test_short_sentence_in_another_context_is_kept_and_long_one_is_skipped(project, load):
    load(["Yes.", *make_sentences(0, 3), "Yes.", "Thanks."])
    lines = ["Yes.", *make_sentences(10, 13), "Yes.", make_sentence(13), "Thanks."]
    assert load([*lines[:2], make_sentence(1), *lines[2:]], name="b.txt").already_there == 1
    assert list_texts(project)[6:] == lines


def test_keep_duplicates_stores_another_corpus_whole_but_once(project, load):
    load(make_sentences(0, 3))
    assert [load(make_sentences(0, 4), keep_duplicates=True).added for _ in range(2)] == [4, 0]


@pytest.mark.parametrize(("use", "added"), [(GoldUsage.TREEBANK, 1), (GoldUsage.TRAINING, 361)])
def test_text_that_is_gold_is_skipped_unless_that_gold_is_for_training_only(project, load, use, added):
    import_files(project, SEED, use=use)
    texts = [sentence.text for sentence in conllu.loads(SEED.read_text("utf-8"))]
    assert load([*texts, make_sentence(0)]).added == added


def test_withdrawn_sentences_return_to_their_positions(project, app, load, tmp_path):
    text = "\n".join(make_sentences(0, 3)) + "\n\n" + "Yes.\n\n" * 5 + make_sentence(3)
    load(text, "text")
    segment_pending(project)
    rows, client = list_stored_sentences(project), ApiClient(app, role=Role.ADMIN)
    for row in (rows[1], rows[6]):
        client.open_sentence(row.id).post_step("tag", word=1, column="lemma", value="x")
    assert withdraw_corpus(project, "a", "keep") == {"withdrawn": 7, "kept": 2}
    assert_offsets_lead_to_source(project, tmp_path)
    with pytest.raises(InputError, match=r"line 1: .*other white space"):
        load(text.replace("\n", "  \n"), "text", "b.txt")
    assert load(text, "text").corpus == "a"
    assert load(text, "lines").added == 0
    segment_pending(project)
    assert [(row.corpus_id, row.line, row.start, row.text) for row in list_stored_sentences(project)] == [
        (row.corpus_id, row.line, row.start, row.text) for row in rows
    ]


def test_grown_file_after_partial_withdrawal_adds_all_but_kept_sentences(project, app, load):
    load(make_sentences(0, 4))
    segment_pending(project)
    ApiClient(app).open_sentence(list_stored_sentences(project)[1].id).submit_action("join")
    withdraw_corpus(project, "a", "keep")
    load(make_sentences(0, 5))
    assert list_texts(project) == [" ".join(make_sentences(1, 3)), *map(make_sentence, (0, 3, 4))]


def test_withdrawn_text_is_not_inserted_into_joined_sentence(project, app, load):
    load(make_sentences(0, 3))
    segment_pending(project)
    client = ApiClient(app)
    for sentence_id in (1, 3):
        client.open_sentence(sentence_id).post_step("tag", word=1, column="lemma", value="x")
    withdraw_corpus(project, "a", "keep")
    client.open_sentence(1).submit_action("join")
    with pytest.raises(InputError, match="line 3: a-3 is joined to an earlier sentence"):
        load(make_sentences(0, 3))
    client.submit_action("split", word=10)
    load(make_sentences(0, 3))
    assert list_texts(project) == make_sentences(0, 3)


def test_withdrawing_earlier_version_lets_grown_file_fill_its_corpus(project, load, tmp_path):
    load(" ".join(make_sentences(0, 2)), "text")
    load(" ".join(make_sentences(0, 3)), "text", "b.txt")
    withdraw_corpus(project, "a")
    load(" ".join(make_sentences(0, 3)), "text", "b.txt")
    segment_pending(project)
    assert list_texts(project) == make_sentences(0, 3)
    assert_offsets_lead_to_source(project, tmp_path)


def test_withdrawal_stops_running_load_with_error(project, load):
    def withdraw_once_stored(done, total):
        if get_state_counts(project):
            withdraw_corpus(project, "a")

    lines = [f"{number} {'word ' * 100}." for number in range(1500)]
    with pytest.raises(TreebankError, match="withdrawn during the load"):
        load(lines, report=withdraw_once_stored)
    assert get_state_counts(project) == {}
    assert load(lines).added == 1500


def test_corrected_json_lines_metadata_is_applied_and_reported(project, load):
    first, second, third = ({"text": make_sentence(number), "year": 1990} for number in range(3))
    load(encode_documents(first, second), "jsonl")
    segment_pending(project)
    ingest_report = load(encode_documents(first | {"year": 1991, "id": "d1"}, second), "jsonl")
    assert (ingest_report.added, ingest_report.remarks) == (0, ["updated the metadata of 1 stored document"])
    assert [(record["document"], record["meta"]) for record in export_records(project)] == [
        ("d1", {"year": "1991"}),
        ("a-2", {"year": "1990"}),
    ]
    ingest_report = load(encode_documents(third, first | {"year": 1992}, {"text": second["text"]}), "jsonl")
    assert (ingest_report.added, ingest_report.metadata_updates) == (1, 2)
    assert [record["meta"] for record in export_records(project)] == [{"year": "1992"}, {}]


def test_another_file_does_not_overwrite_metadata_of_document_that_it_quotes(project, load):
    load(encode_documents(*({"text": text, "license": "A"} for text in make_sentences(0, 5))), "jsonl")
    segment_pending(project)
    ingest_report = load(encode_documents({"text": make_sentence(0), "license": "B"}), "jsonl", "b.jsonl")
    assert "the metadata of 1 document was not applied" in ingest_report.remarks[-1]
    assert {record["meta"]["licence"] for record in export_records(project)} == {"A"}


def test_grown_document_keeps_its_split_and_grown_file_its_corpus_metadata(project, load, tmp_path):
    documents = [{"id": f"d{number}", "text": make_sentence(number)} for number in range(20)]
    with open_sources([str(write_file(tmp_path / "a.jsonl", encode_documents(*documents)))]) as (source,):
        load_text(project, [replace(source, meta={"genre": "news"})])
    for number, document in enumerate(documents[::-1]):
        document["text"] += "\n\n" + make_sentence(100 + number)
    assert load(encode_documents(*documents[::-1]), "jsonl", "b.jsonl").added == 20
    segment_pending(project)
    records = export_records(project)
    splits = [
        {record["document"]: record["split"] for record in part} for part in (records[:20], records[20:])
    ]
    assert splits[0] == splits[1] and set(splits[0].values()) == set(DataSplit)
    assert {record["meta"]["genre"] for record in records} == {"news"}
    assert_offsets_lead_to_source(project, tmp_path)


@pytest.mark.parametrize(
    ("sentence", "separator"), [("Dr. Reed saw boat {} from the quay.", "\n"), ("他看见了第{}条船。", "")]
)
def test_long_paragraph_is_divided_into_jobs_at_sentence_boundaries(
    project, load, tmp_path, sentence, separator
):
    sentences = [sentence.format(number) for number in range(40_000 // len(sentence))]
    text = separator.join(" ".join(sentences[index : index + 700]) for index in range(0, len(sentences), 700))
    load(encode_documents({"text": text}), "jsonl")
    rows = list_stored_sentences(project)
    assert len({row.job_id for row in rows}) > 1 and max(len(row.text) for row in rows) <= 16_000
    assert all(row.text.startswith(sentence[:5]) and text.startswith(row.text, row.start) for row in rows)
    segment_pending(project)
    assert "".join("".join(list_texts(project)).split()) == "".join(text.split())
    assert all(text.startswith(row.text, row.start) for row in list_stored_sentences(project))
    assert export_text(project, states=(State.QUEUED,)).count("# newpar") == 1


@given(st.text("aA. \n。e\u0301", max_size=60), st.integers(2, 12))
def test_split_range_covers_text_within_limit(text, max_characters):
    parts = [text[start:stop] for start, stop in split_range(text, 0, len(text), max_characters)]
    assert "".join(parts) == text and max(map(len, parts)) <= max_characters


def test_allocating_name_takes_logarithmic_number_of_queries(project):
    with project.sessions.begin() as session:
        names = allocate_unique_names(session, CorpusRow.name, ["a"] * 500)
        columns = {"source": "", "is_gold": False, "format": "text", "is_enhanced": False, "passages": 0}
        session.add_all(CorpusRow(name=name, digest=name, **columns) for name in names)
        session.execute(select(CorpusRow.id))
        statements = []
        event.listen(session, "do_orm_execute", statements.append)
        assert allocate_unique_names(session, CorpusRow.name, ["a", "b", "a"]) == ["a~501", "b", "a~502"]
        assert len(statements) < 25


SCHEMA_0007_ROWS = r"""
INSERT INTO corpora VALUES (DEFAULT, 'old', 'old.txt', false, 'text', 'digest', false, 3, 3);
INSERT INTO documents VALUES (DEFAULT, 1, 0, NULL, 'train');
INSERT INTO jobs (kind) VALUES ('parse');
INSERT INTO sentences (corpus_id, document_id, passage, start, line, opens_paragraph, sent_id, text, text_key,
    words, state, revision, job_id, joined_at) VALUES
    (1, 1, 0, 0, 1, true, 'old-1', 'A title The committee met on Monday.', 1, 1, 'queued', 1, NULL, NULL),
    (1, 1, 1, 0, 3, true, 'old-2', 'The committee met on Monday.', 2, 1, 'set_aside', 1, NULL, 6),
    (1, 1, 1, 29, 4, true, 'old-2.2', 'Nobody', 3, 1, 'queued', 1, NULL, NULL),
    (1, 1, 1, 36, 4, true, 'old-2.2b', 'spoke.', 4, 1, 'queued', 1, NULL, NULL),
    (1, 1, 2, 0, 6, true, 'old-3', E'Work starts\nin May.', 5, 1, 'waiting', NULL, 1, NULL);
INSERT INTO revisions (sentence_id, number, state, reason, conllu)
SELECT id, 1, state, 'unparsed', E'1\t' || text || E'\t_\tX\t_\t_\t0\troot\t_\t_\n\n'
FROM sentences WHERE revision = 1
"""


def test_text_stored_at_schema_0007_is_recognized_after_upgrade(database_server, tmp_path):
    url = create_test_database(database_server)
    engine = create_database_engine(make_url(url))
    with engine.begin() as connection:
        command.upgrade(build_alembic_config(connection), "0007")
    with engine.begin() as connection:
        connection.exec_driver_sql(SCHEMA_0007_ROWS)
    engine.dispose()
    create_project(tmp_path / "old", "en", url)
    text = "A title\n\nThe committee met on\nMonday. Nobody spoke.\n\nWork starts\nin May."
    with open_project(tmp_path / "old") as project:
        assert load_files(project, write_file(tmp_path / "a.txt", text))[0].added == 0
        load_files(project, write_file(tmp_path / "a.txt", text + " It ends in June."), format="text")
        assert list_texts(project)[4:] == ["It ends in June."]
        with pytest.raises(TreebankError, match="loaded corpus 'old'"):
            import_files(
                project,
                write_file(tmp_path / "a.conll", export_text(project, states=["queued"], output="conllx")),
            )


_UNITS = st.lists(
    st.one_of(st.integers(0, 5).map(make_sentence), st.sampled_from(["Yes.", "No."])), max_size=4
)
_GROWTH = st.tuples(_UNITS, _UNITS, st.sampled_from(["lines", "text", "wrapped", "jsonl"]), st.booleans())


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(_GROWTH, min_size=2, max_size=4))
def test_file_that_keeps_growing_is_stored_exactly_once(project, load, steps):
    with project.sessions() as session:
        names = session.scalars(select(CorpusRow.name)).all()
    for name in names:
        withdraw_corpus(project, name)
    sentences = []
    for prefix, suffix, layout, is_parsed in steps:
        sentences = [*prefix, *sentences, *suffix]
        paragraph = " ".join(sentences)
        content, format = {
            "lines": (sentences, "lines"),
            "text": (paragraph, "text"),
            "wrapped": (textwrap.fill(paragraph, 30), "text"),
            "jsonl": (encode_documents({"text": paragraph}), "jsonl"),
        }[layout]
        load(content, format)
        if is_parsed:
            segment_pending(project)
        assert sorted(" ".join(list_texts(project)).split()) == sorted(paragraph.split())
