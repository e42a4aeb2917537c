"""The annotation scheme: its default, its file format, and its effect on each way of changing a tree."""

import pytest

from tests.factories import (
    HIGH_CONFIDENCE,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    mock_parsers,
    replace_label,
    store_agreed_trees,
)
from tests.support import (
    export_text,
    get_state_counts,
    import_files,
    load_files,
    make_stub_parse,
    make_tree,
    parse_pending,
    run_cli,
    run_cli_json,
    write_file,
)
from treebank.enums import Role
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.operations.revisions.scheme_store import add_label, declare_scheme, require_scheme
from treebank.scheme.declaration import Declaration

RULE = """
[[rules]]
pattern = "N [form=nets]; V -[obl]-> N"
description = "Nets are no obliques."
"""


def declare(project, text):
    with project.sessions.begin() as session:
        declare_scheme(session, Declaration.from_lines(text.splitlines()))


def get_declaration(project):
    with project.sessions() as session:
        return require_scheme(session).declaration


def parse_as(project, tree):
    """Load the words of `tree`, and have both parsers predict it."""
    load_files(project, write_file(project.directory / "new.txt", tree.text))
    with mock_parsers(lambda _: make_stub_parse(tree, confidence=HIGH_CONFIDENCE)):
        parse_pending(project)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"do": "attach", "deprel": "obl:tmdo"}, "no relation obl:tmdo. Did you mean obl:tmod?"),
        ({"do": "tag", "column": "feats", "value": "Numbr=Sing"}, "for NOUN. Did you mean Number=Sing?"),
        ({"do": "tag", "column": "feats", "value": "Tense=Past"}, "no feature Tense=Past for NOUN"),
    ],
)
def test_unknown_label_blocks_save_until_reviewer_adds_it(project, app, step, expected):
    fill_queue(project, 1)
    annotator = ApiClient(app)
    annotator.claim_next()
    (label,) = annotator.post_step(word=5, **step)["unknown_labels"]
    response = annotator.submit_action("save", 422, despite_faults=True)
    assert [(error["word"], error["message"]) for error in response["faults"]] == [(5, label["message"])]
    assert expected in label["message"]
    request = {key: label[key] for key in ("kind", "name", "upos")}
    annotator.send_request("POST", "/scheme/labels", 403, json=request)
    ApiClient(app, "second", Role.REVIEWER).send_request("POST", "/scheme/labels", json=request)
    assert not annotator.open_sentence(1).view["unknown_labels"]


def test_default_scheme_of_non_ud_seed_has_only_its_labels(project, app, tmp_path):
    tree = make_tree("Ana/np/2/SUBJ come/v/0/ROOT pan/nc/2/DO", "one")
    tree.words[2].feats = "masc|sg"
    import_files(project, write_file(tmp_path / "seed.conllu", conllu.encode(tree)))
    assert set(get_declaration(project).relations) == {"SUBJ", "ROOT", "DO"}
    reviewer = ApiClient(app, role=Role.REVIEWER).open_sentence(1)
    reviewer.post_step("attach", word=1, deprel="SUJB")
    assert "Did you mean SUBJ?" in reviewer.submit_action("save", 422)["faults"][0]["message"]
    reviewer.post_step("attach", word=1, deprel="DO")
    reviewer.post_step("tag", word=3, column="feats", value="sg")
    reviewer.submit_action("save")


def test_default_scheme_adds_subtype_of_seed_to_ud_lists(project, tmp_path):
    import_files(
        project,
        write_file(
            tmp_path / "seed.conllu", conllu.encode(make_tree("Go/VERB/0/root home/NOUN/1/obl:goal", "one"))
        ),
    )
    assert {"obl:goal", "nmod:poss"} <= set(get_declaration(project).relations)


def test_printed_scheme_declares_same_scheme(project, tmp_path):
    declare(project, RULE)
    run_cli(
        project.directory, "scheme", "add", "feature", "Number[psor]=Dual", "--description", 'Two "owners"'
    )
    before = get_declaration(project).to_dict()
    text = "\ufeff" + run_cli(project.directory, "scheme").stdout.replace("\n", " \r\n")
    run_cli(project.directory, "scheme", "set", write_file(tmp_path / "scheme.toml", text))
    assert get_declaration(project).to_dict() == before


def test_added_label_does_not_freeze_default(project, tmp_path):
    with project.sessions.begin() as session:
        add_label(session, "relation", "obl:source")
    import_files(
        project,
        write_file(
            tmp_path / "seed.conllu", conllu.encode(make_tree("Go/VERB/0/root home/NOUN/1/obl:goal", "one"))
        ),
    )
    assert {"obl:goal", "obl:source"} <= set(get_declaration(project).relations)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[relations]\nobj = {lnk = 'x'}", "relations.obj.lnk: there is no such key"),
        ("[relations]\nobj = {link = 'javascript:alert(1)'}", "must start with http"),
        ("[relations]\n'a b' = {}", "contain spaces"),
        ("[relations]", "at least 1 item"),
        ("[features.NUON]\nCase = {values = ['Nom']}", "no UPOS NUON"),
        ("[[rules]]\npattern = 'N [upos=NOUN'", "rules.1.pattern: The pattern cannot be read"),
        ("[relations\n", "not valid TOML"),
    ],
)
def test_invalid_scheme_changes_nothing(project, text, expected):
    before = get_declaration(project)
    with pytest.raises(TreebankError, match=expected):
        declare(project, text)
    assert get_declaration(project) == before


def test_rule_flags_save_and_is_reported_by_validate(project, app):
    fill_queue(project, 1)
    declare(project, RULE)
    annotator = ApiClient(app)
    annotator.claim_next()
    response = annotator.submit_action("save", 422)
    assert (response["faults"][0]["word"], response["may_override"]) == (5, True)
    annotator.submit_action("save", despite_faults=True)
    assert annotator.get_status()["flagged"] == 1
    errors = run_cli_json(project.directory, "validate")["faults"]
    assert (
        "Nets are no obliques."
        in next(e for e in errors if e["test"] == "scheme-rule")["examples"][0]["message"]
    )


def test_replacement_and_update_refuse_unknown_label(project, app, tmp_path):
    store_agreed_trees(project, VERB_ATTACHMENT)
    before = export_text(project)
    with pytest.raises(TreebankError, match="no relation obl:tmdo"):
        replace_label(project, ApiClient(app, role=Role.REVIEWER), "nets", "deprel", "obl:tmdo")
    edited = write_file(tmp_path / "edited.conllu", before.replace("\tobl\t", "\tobl:tmdo\t"))
    result = run_cli(project.directory, "update", edited)
    assert "no relation obl:tmdo" in result.stdout + result.stderr
    assert export_text(project) == before


def test_parser_output_obeys_labels(project):
    store_agreed_trees(project, VERB_ATTACHMENT)
    declare(project, "[relations]\nroot = {}\nobl = {}\n[features.NOUN]\nNumber = {values = ['Sing']}")
    tree = make_tree("Come/VERB/0/root Monday/NOUN/1/obl:tmod")
    tree.words[1].feats = "Case=Acc|Number=Sing"
    parse_as(project, tree)
    word = conllu.loads(export_text(project))[-1].words[1]
    assert (word.deprel, word.feats) == ("obl", "Number=Sing")


def test_agreed_tree_that_matches_rule_is_queued(project):
    store_agreed_trees(project, make_tree("Hello/INTJ/0/root"))
    declare(project, RULE)
    parse_as(project, VERB_ATTACHMENT)
    assert get_state_counts(project) == {"agreed": 1, "queued": 1}


@pytest.mark.parametrize(
    ("kind", "name"), [("relation", "Obl:Mal"), ("upos", "NUON"), ("feature", "case=nom")]
)
def test_ud_project_refuses_label_that_could_never_be_saved(project, kind, name):
    with project.sessions() as session, pytest.raises(TreebankError, match="must be valid UD"):
        add_label(session, kind, name)


def test_declaration_reports_labels_of_seed_that_it_lacks(project, tmp_path):
    import_files(
        project,
        write_file(
            tmp_path / "seed.conllu", conllu.encode(make_tree("Go/VERB/0/root home/NOUN/1/obl", "one"))
        ),
    )
    result = run_cli(
        project.directory, "scheme", "set", write_file(tmp_path / "scheme.toml", "[relations]\nobl = {}")
    )
    assert "lacks 1 label of the seed: root" in result.stderr
