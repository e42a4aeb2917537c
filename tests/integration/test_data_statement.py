"""The README of a release: every count follows from what was done in the project."""

import pytest
import yaml

from tests.factories import (
    HIGH_CONFIDENCE,
    NOUN_ATTACHMENT,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    mock_parsers,
    replace_label,
    store_agreed_trees,
)
from tests.integration.test_partial_annotation import load_partial
from tests.integration.test_releases import create_release_files
from tests.support import import_files, make_stub_parse, make_tree, parse_pending, write_file
from treebank.config import write_setting
from treebank.enums import Role, State
from treebank.formats import conllu
from treebank.operations.releases.store import list_releases


def import_trees(project, name, *trees):
    import_files(project, write_file(project.directory / f"{name}.conllu", conllu.dumps(trees)))


def get_warnings(project):
    with project.sessions() as session:
        return list_releases(session)[0]["warnings"]


@pytest.fixture
def annotated_project(project, app):
    """A project with trees of every origin. Sentences 1 to 6 were queued, and 6 still is."""
    for key, value in {"splits.held_out": "0", "queue.double_share": "100"}.items():
        write_setting(project.directory, key, value)
    fill_queue(project, 6)
    first, second, reviewer = (ApiClient(app, name, Role.REVIEWER) for name in ("alba", "bruno", "carla"))
    first.open_sentence(1).submit_action("save", confirmed=[[5, "arc"]])
    second.claim_next()
    second.post_step("attach", word=5, head=3, deprel="nmod")
    second.submit_action("save")
    write_setting(project.directory, "queue.double_share", "0")
    first.open_sentence(2).submit_action("save")
    first.open_sentence(2).post_step("tag", word=1, column="lemma", value="we")
    first.submit_action("save")  # asks no question, so it answers none
    first.open_sentence(3).submit_action("save", checked_whole=True)
    first.open_sentence(4).post_step("merge", word=4)
    first.submit_action("save", despite_faults=True)
    first.open_sentence(5).submit_action("reject")
    store_agreed_trees(project, make_tree("Go/VERB/0/root"))
    import_trees(project, "seed-train", make_tree("Run/VERB/0/root", "a"), make_tree("Oh/X/0/root", "b"))
    replace_label(project, reviewer, "Oh", "upos", "INTJ")
    load_partial(project)
    with mock_parsers(lambda _: make_stub_parse(NOUN_ATTACHMENT, confidence=HIGH_CONFIDENCE)):
        parse_pending(project)
    return project


def test_readme_counts_origins_of_trees_and_cells(annotated_project):
    project = annotated_project
    write_setting(project.directory, "release.contributors", "Núñez, Ana; R&D <Lab>")
    files = create_release_files(project, "1.0", despite_faults=True)
    readme = files["README.md"]
    for line in (
        "| gold | Imported with its annotation | 1 | 1 |",
        "| human | Imported, and then edited in this project | 1 | 1 |",
        "| human | An annotator reviewed every arc and tag | 1 | 5 |",
        "| human | An annotator saved it with no question left unanswered | 1 | 5 |",
        "| human | An annotator saved it with questions left unanswered | 1 | 5 |",
        "as after a change of its words | 1 | 4 |",
        "two different parsers gave the same tree | 1 | 1 |",
        "unchecked, and two different parsers agreed on any others | 1 | 5 |",
        "| LEMMA | 0 | 1 | 1 | 0 | 25 |",
        "| UPOS | 1 | 2 | 6 | 18 | 0 |",
        "| XPOS | 0 | 0 | 0 | 0 | 27 |",
        "| HEAD | 2 | 3 | 6 | 16 | 0 |",
        "| 1 and 2 | the same parse | 1 | 0.0 | 80.0 | 80.0 | 100.0 |",
        "| root | 8 | 29.6 |",
        "| Tense | 1 | Past (1) |",
        "| dev | (empty) | 0 | 0 |",
        r"  author = {Núñez, Ana and {R\&D <Lab>}},",
    ):
        assert line + "\n" in readme
    assert not any(name in readme for name in ("alba", "bruno"))
    assert yaml.safe_load(files["CITATION.cff"])["authors"] == [
        {"family-names": "Núñez", "given-names": "Ana"},
        {"name": "R&D <Lab>"},
    ]
    empty_splits, omissions, *_ = get_warnings(project)
    assert empty_splits.startswith("The release has no dev and no test sentences.")
    assert omissions == "The release leaves out 2 sentences: 1 in the queue; 1 rejected or unparsable."
    assert omissions in readme

    readme = create_release_files(project, "gold", tiers=(State.GOLD,))["README.md"]
    assert "5 human (not selected); 2 agreed (not selected);" in readme
    assert "# Models" not in readme and "# Precision" not in readme


def test_release_normalizes_gold_and_its_space_before_new_document(project):
    write_setting(project.directory, "splits.held_out", "0")
    first, second = make_tree("Cafe\u0301/NOUN/0/root", "a"), make_tree("Go/VERB/0/root", "b")
    first.words[0].misc = "SpaceAfter=No"
    second.comments.insert(0, "# newdoc")
    import_trees(project, "first-train", first)
    import_trees(project, "second-test", second)
    store_agreed_trees(project, VERB_ATTACHMENT)
    files = create_release_files(project, "1")
    assert conllu.loads(files["en_treebank-train.conllu"])[0].forms == ["Caf\u00e9"]
    assert get_warnings(project)[0].startswith("The release has no dev sentences.")
    files = create_release_files(project, "2", tiers=(State.GOLD,))
    assert conllu.loads(files["en_treebank-train.conllu"])[0].words[0].misc == "_"
