"""Importing and updating from the files of other tools, and releasing what was imported."""

import pytest

from tests.factories import store_agreed_trees
from tests.support import CASES, SEED, export_text, get_state_counts, import_files, write_file
from treebank.enums import TIERS, GoldUsage
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.operations.annotation.external_edits import UpdateOptions, apply_external_edits
from treebank.operations.corpora.deletion import delete_corpus
from treebank.operations.corpora.download import open_gold_sources
from treebank.operations.corpora.gold_importer import import_gold
from treebank.operations.releases import builder
from treebank.operations.releases.ud_checks import validate_project
from treebank.utils.progress import ignore_progress

REPORTED = CASES / "reported"
SEED_SENTENCES = conllu.loads(SEED.read_text("utf-8"))[:60]


def import_case(project, name, **options):
    with open_gold_sources([str(REPORTED / name)], "utf-8", project.settings) as sources:
        return import_gold(project, sources, **options)


def read_case(name):
    return (REPORTED / f"{name}.conllu").read_text("utf-8")


def withdraw_corpus(project, name):
    with project.sessions.begin() as session:
        delete_corpus(session, name, None)


def build_release(project, version="1"):
    return builder.build_release(project, builder.ReleaseOptions(version), ignore_progress)


def run_update(project, text, **options):
    path = write_file(project.directory / "edited.conllu", text)
    summary = apply_external_edits(project, [Source(path, path.name)], UpdateOptions(**options))
    return dict(+summary.counts), summary.sentences


def test_refused_import_names_cause_and_remedy(project):
    for name, options, expected in [
        ("partial-heads-lost.conllu", {}, "line 10: word 2 needs a HEAD.*`treebank load --keep-annotation`"),
        ("partial-deprel-underscore.conllu", {}, "line 3: word 1 needs a DEPREL.*load --keep-annotation"),
        ("excel-quoted-cells.conllu", {}, "line 2: spreadsheet quoting"),
        ("prague-style-several-roots.conll", {}, "line 4: words 2 and 3 both have HEAD 0.*`--skip-bad`"),
        ("prague-style-several-roots.conll", {"skip_bad": True}, "(?s)every sentence was skipped.*HEAD 0"),
        ("arborator-export-folders", {}, r"tale__0: ann \(.*ann/tale.conllu, line 1\), bob .*, last "),
        ("arborator-two-annotators-one-file.conllu", {}, r"(?s)2 sentences.*line 9.*`--annotator`.*ann, bob"),
        ("arborator-export-folders", {"annotator": "cy"}, "one of: ann, bob, last"),
    ]:
        with pytest.raises(TreebankError, match=expected):
            import_case(project, name, **options)
    assert get_state_counts(project) == {}


def test_annotator_option_selects_one_tree_for_each_sentence(project):
    reports = import_case(project, "arborator-export-folders", annotator="bob")
    assert [(report.added, report.skipped) for report in reports] == [(0, 3), (3, 0), (0, 3)]
    assert import_case(project, "arborator-export-folders", annotator="bob")[1].already_there == 3
    text = read_case("arborator-two-annotators-one-file")
    unfinished = write_file(project.directory / "two.conllu", text.replace("2\tnsubj", "_\t_"))
    with pytest.raises(TreebankError, match="This tree is by ann; `--annotator`"):
        import_files(project, unfinished)
    import_files(project, unfinished, annotator="bob")
    assert [tree.deprels[0] for tree in conllu.loads(export_text(project))] == ["obj"] * 5
    with pytest.raises(TreebankError, match="`--annotator`"):
        run_update(project, text, apply=True, skip_refused=True)
    assert run_update(project, text, apply=True, annotator="ann")[0] == {"changed": 2}


def test_non_ud_directory_gets_one_note_and_omits_unreleased_files(project, tmp_path, caplog):
    other = write_file(tmp_path / "b.conllu", conllu.dumps(SEED_SENTENCES).replace("\tpunct\t", "\tP\t"))
    reports = import_case(project, "sud-folder-with-not-to-release") + import_files(project, other)
    assert "left out 1 file in not-to-release" in caplog.text and "Spies" not in export_text(project)
    for report in reports:
        (remark,) = report.remarks
        assert remark.startswith("its labels are not UD's")
    result = validate_project(project, TIERS, ignore_progress)
    assert (result["level"], result["faults"]) == (1, [])
    build_release(project)


def test_repaired_files_are_released(project, tmp_path):
    text = read_case("global-columns-header-moves").replace("plusstd-", "harbour tale/")
    import_case(project, "conllu-plus-eleven-columns.conllup")
    (report,) = import_files(project, write_file(tmp_path / "ids.conllu", text))
    assert "'harbour tale/1'" in report.notes[0] and "'harbour_tale_1'" in report.notes[0]
    assert "global.columns" not in export_text(project)
    assert export_text(project, corpus="ids") == text.replace("harbour tale/", "harbour_tale_")
    assert run_update(project, text.replace("\tgull\t", "\tgul\t"))[0] == {"changed": 1, "same": 1}
    unnormalized = "1\tTa\u0308ssa\u0308\t_\tADV\t_\t_\t0\troot\t_\tSpaceAfter=No\n\n"
    (report,) = import_files(project, write_file(tmp_path / "nfd.conllu", unnormalized))
    assert "releases will normalize 1 sentence to Unicode NFC" in report.remarks
    import_case(project, "one-document-a-file/story01.conllu")
    assert build_release(project).summary["validated_to"] == 5


def test_late_format_error_is_reported_with_working_remedies(project, tmp_path):
    clean = conllu.dumps(SEED_SENTENCES)
    head, _, tail = clean.rpartition("# text = ")
    path = write_file(tmp_path / "seed.conllu", f"{head}# text = x{tail}")
    (remark,) = import_files(project, path)[0].remarks
    line = conllu.dumps(SEED_SENTENCES[:-1]).count("\n") + 1
    assert f"block a release: sentence at line {line}: Mismatch" in remark and "withdraw seed" in remark
    with pytest.raises(TreebankError, match="text-form-mismatch"):
        build_release(project)
    withdraw_corpus(project, "seed")
    import_files(project, path, use=GoldUsage.TRAINING)
    import_case(project, "trailing-tab.conllu")
    build_release(project)
    withdraw_corpus(project, "seed")
    assert import_files(project, write_file(path, clean))[0].remarks == []
    build_release(project, "2")


def test_seed_named_test_suggests_move(project, tmp_path):
    (report,) = import_files(project, write_file(tmp_path / "my-test.conllu", conllu.dumps(SEED_SENTENCES)))
    assert "`treebank move my-test --split auto`" in report.remarks[0]


def test_update_accepts_files_of_other_editors(project):
    anonymous = read_case("update-no-sent-id").replace("obl:tmod", "obl")
    store_agreed_trees(project, *conllu.loads(anonymous))
    sent_ids = [tree.get_comment("sent_id") for tree in conllu.loads(export_text(project))]

    def read_edited(name):
        text = read_case(name)
        for number, sent_id in zip(("1", "2", "2.2", "3"), sent_ids, strict=True):
            text = text.replace(f"= wrapped-{number}\n", f"= {sent_id}\n")
        return text

    assert run_update(project, read_edited("update-arborator-stamps"))[0] == {"changed": 1, "same": 3}
    counts, (changed,) = run_update(project, anonymous.replace("\tagre\t", "\tagree\t"))
    assert (counts, changed["sent_id"]) == ({"changed": 1, "same": 3}, sent_ids[1])
    unfinished = read_edited("update-one-unfinished-tree")
    counts, (refused, _) = run_update(project, unfinished, apply=True)
    assert (counts, refused["sent_id"]) == ({"changed": 1, "same": 2, "refused": 1}, sent_ids[2])
    assert "obl:tmod" not in export_text(project)
    run_update(project, unfinished, apply=True, skip_refused=True)
    assert "obl:tmod" in export_text(project)
    import_files(
        project, write_file(project.directory / "twice.conllu", "1\tJa\t_\tX\t_\t_\t0\troot\t_\t_\n\n" * 2)
    )
    _, (refused,) = run_update(project, "1\tJa\t_\tX\t_\t_\t0\troot\t_\t_\n")
    assert "it has no sent_id, and 2 sentences have its text" in refused["details"][0]
