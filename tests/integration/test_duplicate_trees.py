"""Duplicate detection when importing trees that overlap stored sentences."""

import io
import re

import pytest

from tests import toy_grammar
from tests.factories import ApiClient, fill_queue, make_user, store_agreed_trees
from tests.support import (
    SEED,
    export_text,
    get_state_counts,
    import_files,
    list_stored_sentences,
    load_files,
    make_tree,
    write_file,
)
from tests.text_support import export_records, make_sentence, make_sentences, segment_pending, withdraw_corpus
from treebank.cli.formatting import project as project_formatting
from treebank.enums import TIERS, DataSplit, GoldUsage, Role, State
from treebank.errors import InputError, TreebankError
from treebank.formats import conllu
from treebank.hpsg.profile_reader import read_profile
from treebank.hpsg.profiles import Profile
from treebank.operations.corpora.exporter import ExportFilter, write_export
from treebank.operations.hpsg.importer import store_profiles
from treebank.storage.tables.annotation import NoteRow
from treebank.trees import rule_tokenizer

SEED_TEXT = SEED.read_text("utf-8")


def encode_gold(texts, id_prefix=None):
    sentences = []
    for number, text in enumerate(texts, 1):
        ((_, words),) = rule_tokenizer.segment_by_rule(text, split_sentences=False)
        rest = len(words.words) - 1
        sentences.append(words.with_tree([0, *[1] * rest], ["root", *["dep"] * rest]))
        if id_prefix:
            sentences[-1].set_comment("sent_id", f"{id_prefix}-{number}")
    return conllu.dumps(sentences)


def strip_comments(text, key=""):
    return re.sub(rf"(?m)^# {key}.*\n", "", text)


@pytest.fixture
def import_text(project, tmp_path):
    def import_content(text, name="b.conllu", **options):
        return import_files(project, write_file(tmp_path / name, text), **options)[0]

    return import_content


@pytest.mark.parametrize("states", [(State.AGREED,), (State.QUEUED,), (State.HUMAN,), (*TIERS, State.QUEUED)])
def test_projects_own_export_is_rejected(project, app, import_text, states):
    fill_queue(project, 2)
    ApiClient(app).open_sentence(1).submit_action("save")
    store_agreed_trees(project, make_tree("Go/VERB/0/root"))
    import_text(encode_gold(make_sentences(0, 30), "g"))
    before, text = get_state_counts(project), export_text(project, states=states)
    for name, content in (
        ("b.conllu", text),
        ("b.conllu", strip_comments(text)),
        ("b.conllu", text.replace("\tnsubj\t", "\tobj\t")),
        ("b.conll", export_text(project, states=states, output="conllx")),
    ):
        with pytest.raises(TreebankError, match=r"export of this project.*`treebank update`"):
            import_text(content, name)
    assert get_state_counts(project) == before


def test_export_of_corrected_gold_is_rejected_and_original_adds_nothing(project, app, import_text):
    import_files(project, SEED)
    reviewer = ApiClient(app, role=Role.REVIEWER).open_sentence(1)
    reviewer.post_step("tag", word=1, column="lemma", value="corrected")
    reviewer.submit_action("save")
    with pytest.raises(TreebankError, match=r"is an export of this project.*`treebank update`"):
        import_text(export_text(project))
    ingest_report = import_text(strip_comments(SEED_TEXT))
    assert (ingest_report.added, ingest_report.changed) == (0, 0)


@pytest.mark.parametrize(
    "comment", ["tier = agreed", "tier = unreviewed", "tier = simulated", "parsers_agree = no"]
)
def test_machine_trees_of_another_project_never_become_gold(project, import_text, tmp_path, comment):
    human = "# tier = human\n" + encode_gold(make_sentences(0, 1), "h")
    machine = f"# {comment}\n" + encode_gold(make_sentences(1, 2), "m")
    with pytest.raises(TreebankError, match="left out 1 tree"):
        import_text(machine)
    ingest_report = import_text(machine + human)
    assert (ingest_report.added, ingest_report.machine_trees, ingest_report.already_there) == (1, 1, 0)
    assert export_text(project) == human
    load_files(project, tmp_path / "b.conllu", format="conllu")
    assert [row.text for row in list_stored_sentences(project, state=State.WAITING)] == make_sentences(1, 2)


@pytest.mark.parametrize("name", ["b.conll", "b.conllu"])
def test_conllx_round_trip_adds_nothing(project, import_text, name):
    spaced = make_tree("New/PROPN/0/root", "spaced")
    spaced.words[0].form = "New York"
    import_text(SEED_TEXT + conllu.encode(spaced), "a.conllu")
    ingest_report = import_text(export_text(project, output="conllx"), name)
    assert (
        ingest_report.corpus,
        ingest_report.added,
        ingest_report.already_there,
        ingest_report.changed,
    ) == ("a", 0, 361, 0)


@pytest.mark.parametrize("ids", ["kept", "removed", "renumbered"])
def test_new_gold_put_first_is_added_and_changed_gold_is_reported(project, import_text, ids):
    import_files(project, SEED)
    text = encode_gold(make_sentences(0, 100), "new") + SEED_TEXT.replace("\tobj\t", "\tiobj\t", 1)
    numbers = iter(range(460))
    text = {
        "kept": text,
        "removed": strip_comments(text, "sent_id"),
        "renumbered": re.sub(r"sent_id = .*", lambda _: f"sent_id = {next(numbers)}", text),
    }[ids]
    ingest_report = import_text(text)
    assert (ingest_report.added, ingest_report.already_there, ingest_report.changed) == (100, 360, 1)
    assert (
        "`treebank update`" in ingest_report.remarks[1] and "deprel: obj → iobj" in ingest_report.remarks[2]
    )
    assert export_text(project, corpus="seed") == SEED_TEXT
    assert [row.text for row in list_stored_sentences(project)[360:]] == make_sentences(0, 100)


def test_file_of_one_short_sentence_can_grow_and_gain_ids(project, import_text):
    import_text(encode_gold(["Go."]), split=DataSplit.DEV)
    assert import_text(encode_gold([make_sentence(0), "Go."], "g"), split=DataSplit.DEV).added == 1


def test_trailing_spaces_are_no_change_of_annotation(project, import_text):
    import_text(text := encode_gold(make_sentences(0, 2), "g"))
    ingest_report = import_text(text.replace("\n", " \n"))
    assert (ingest_report.added, ingest_report.changed) == (0, 0)


def test_edited_file_without_ids_is_rejected(project, import_text):
    import_files(project, SEED)
    with pytest.raises(
        TreebankError, match=r"changes the annotation of 1 stored sentence.*`treebank update`"
    ):
        import_text(strip_comments(SEED_TEXT).replace("\tobj\t", "\tiobj\t", 1))
    assert get_state_counts(project) == {"gold": 360}


def test_new_repeat_with_another_tree_is_one_that_is_added(project, import_text):
    stored = encode_gold([*make_sentences(0, 2), "Yes."])
    import_text(stored)
    ingest_report = import_text(encode_gold(["Yes."]).replace("\tdep\t", "\tpunct\t") + stored)
    assert (ingest_report.added, ingest_report.changed) == (1, 0)
    assert "\tpunct\t" in export_text(project, corpus=ingest_report.corpus)


def test_official_splits_stay_whole_and_train_leaves_out_their_repeats(project, import_text):
    repeats = ["Thanks.", make_sentence(0)]
    train = encode_gold([*make_sentences(10, 20), *repeats], "train")
    dev = encode_gold([*repeats, *make_sentences(20, 30)], "dev")
    import_text(train, "en_x-ud-train.conllu")
    assert (
        "the text of 1 sentence is also in another corpus"
        in import_text(dev, "en_x-ud-dev.conllu").remarks[0]
    )
    assert export_text(project) == train + dev
    summary = write_export(project, ExportFilter(split=DataSplit.TRAIN), output := io.StringIO())
    assert output.getvalue() == encode_gold(make_sentences(10, 20), "train")
    assert "dev or test has the same text: 2 sentences" in project_formatting.format_export_summary(
        vars(summary)
    )


def test_train_leaves_out_repeat_of_held_out_paragraph_parsed_or_not(project, import_text, tmp_path):
    text = "\n\n".join(" ".join(make_sentences(2 * number, 2 * number + 2)) for number in range(400))
    import_text(encode_gold(make_sentences(0, 800)), split=DataSplit.TRAIN)
    load_files(project, write_file(tmp_path / "a.txt", text), format="text", keep_duplicates=True)
    while_waiting = {record["text"] for record in export_records(project, split=DataSplit.TRAIN)}
    segment_pending(project)
    held_out = {record["text"] for record in export_records(project) if record["split"] != DataSplit.TRAIN}
    assert len(held_out) == 80
    assert {record["text"] for record in export_records(project, split=DataSplit.TRAIN)} == while_waiting
    assert while_waiting == set(make_sentences(0, 800)) - held_out


def test_gold_for_loaded_text_is_rejected_until_that_text_is_withdrawn(project, import_text, tmp_path):
    path = write_file(tmp_path / "raw.txt", " ".join(make_sentences(0, 10)))
    load_files(project, path, format="text")
    gold = encode_gold(make_sentences(3, 6), "g")
    with pytest.raises(TreebankError, match=r"3 sentences of the loaded corpus 'raw'.*treebank withdraw raw"):
        import_text(gold)
    withdraw_corpus(project, "raw")
    import_text(gold)
    load_files(project, path, format="text")
    segment_pending(project)
    assert get_state_counts(project) == {"gold": 3, "queued": 7}


def test_training_only_gold_is_not_skipped_silently_by_import_for_treebank(project, import_text):
    import_text(encode_gold(make_sentences(0, 3)), "a.conllu", use=GoldUsage.TRAINING)
    with pytest.raises(TreebankError, match=r"use \(training\) cannot be changed.*treebank withdraw a"):
        import_text(encode_gold(make_sentences(0, 4)))
    assert import_text(encode_gold(make_sentences(0, 4)), use=GoldUsage.TRAINING).added == 1


def test_withdrawn_gold_can_be_imported_again(project, app):
    import_files(project, SEED)
    ApiClient(app, role=Role.REVIEWER).open_sentence(30).post_step("tag", word=1, column="lemma", value="x")
    splits = [record["split"] for record in export_records(project)]
    assert withdraw_corpus(project, "seed", "keep")["kept"] == 1
    assert import_files(project, SEED)[0].added == 359
    assert export_text(project) == SEED_TEXT
    assert [record["split"] for record in export_records(project)] == splits


def test_withdrawn_profile_items_can_be_imported_again(project, tmp_path):
    directory = toy_grammar.write_profile(tmp_path / "gold", toy_grammar.generate_sentences(4, 1), "forest")
    store_profiles(project, [read_profile(Profile(directory))], is_gold=True)
    before = export_text(project)
    with project.sessions.begin() as session:
        session.add(NoteRow(sentence_id=2, user_id=make_user(project).id, text="Check this."))
    assert withdraw_corpus(project, "gold", "keep") == {"withdrawn": 3, "kept": 1}
    (ingest_report,) = store_profiles(project, [read_profile(Profile(directory))], is_gold=True)
    assert (ingest_report.added, ingest_report.already_there, export_text(project)) == (3, 1, before)


def test_upload_skips_stored_text(project, app):
    admin = ApiClient(app, role=Role.ADMIN)
    for stop in (2, 3):
        file = (io.BytesIO("\n".join(make_sentences(0, stop)).encode()), "a.txt")
        admin.send_request("POST", "/corpora", (200, 201), data={"file": file, "format": "lines"})
    assert get_state_counts(project) == {"waiting": 3}


def test_numbered_part_of_ud_train_file_goes_to_train(import_text):
    assert import_text(SEED_TEXT, "en_x-ud-train-wt0.conllu").splits == {DataSplit.TRAIN: 360}


def test_treebank_without_its_words_is_rejected(import_text):
    with pytest.raises(InputError, match="line 1: every FORM is _"):
        import_text(conllu.encode(make_tree("_/NOUN/2/nsubj _/VERB/0/root", "a")))
