"""The terminal output about acceptance and layers, for a model that has no scores from raw text."""

from tests.factories import VERB_ATTACHMENT, set_calibration, store_agreed_trees
from tests.stub_ensemble import get_status
from tests.support import change_min_precision
from treebank.cli.formatting.models import format_model_list, format_training_result
from treebank.cli.formatting.project import format_load_summary, format_status


def test_output_says_nothing_when_no_tree_is_accepted(project):
    store_agreed_trees(project, VERB_ATTACHMENT)
    set_calibration(project, [(0.9, True), (0.9, False)])
    assert "50.0% (9.5 to 90.5) assumed from dev" in format_status(get_status(project))
    change_min_precision(project, 90)
    status = get_status(project)
    assert "Nothing was accepted." in format_load_summary(status, waited=True)
    assert "Nothing is accepted in corpus" in format_status(status)
    rows = [line.split() for line in format_training_result(status["models"][0]).splitlines()]
    accepted_by_min_precision = {row[0]: row[1] for row in rows if row and row[0].isdigit()}
    assert accepted_by_min_precision == {"0": "6"} | dict.fromkeys(["70", "80", "85", "90", "95"], "nothing")


def test_model_list_shows_layers_only_of_models_that_have_them(project):
    store_agreed_trees(project, VERB_ATTACHMENT)
    (old,) = get_status(project)["models"]
    assert "raw text" not in format_model_list({"models": [old]})
    new = old | {"id": 2, "dev": old["dev"] | {"from_raw_text": {"words": 99.0, "xpos": None, "las": 80.0}}}
    rows = [line.split() for line in format_model_list({"models": [new, old]}).splitlines()]
    assert ["model", "2", "99.0", "80.0"] in rows
    assert ["model", "1", "-", "-"] in rows
