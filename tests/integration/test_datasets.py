"""Selection of training data, dev data, raw text and soft trees."""

from copy import deepcopy
from datetime import UTC, datetime

import pytest

from tests.factories import (
    NOUN_ATTACHMENT,
    VERB_ATTACHMENT,
    ApiClient,
    fill_queue,
    make_user,
    store_agreed_trees,
    store_parses,
)
from tests.support import (
    CASES,
    SEED,
    export_text,
    import_files,
    load_files,
    make_stub_parse,
    make_tree,
    write_file,
)
from treebank.annotation.retokenization import split_token
from treebank.config import write_setting
from treebank.enums import DataSplit, GoldUsage
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.models.tagging.supervision import MASKED
from treebank.operations.annotation.external_edits import UpdateOptions, apply_external_edits
from treebank.operations.search import replace
from treebank.operations.search.service import SearchScope
from treebank.operations.training.datasets import (
    load_datasets,
    load_gold_split,
    load_raw_text,
    load_soft_trees,
    require_sufficient_data,
)
from treebank.search.label_edit import LabelEdit
from treebank.trees.analysis import Arc


def get_datasets(project):
    with project.sessions() as session:
        return load_datasets(session, datetime.now(UTC))


def list_soft_trees(project, as_of=None):
    as_of = as_of or datetime.now(UTC)
    with project.sessions() as session:
        return list(load_soft_trees(session, as_of, load_datasets(session, as_of))[0].values())


def collect_texts(sentences):
    return {sentence.text.lower() for sentence in sentences}


def test_training_data_excludes_dev_test_and_their_duplicates(project, tmp_path):
    import_files(project, SEED)
    with project.sessions() as session:
        unseen = load_gold_split(session, DataSplit.DEV) + load_gold_split(session, DataSplit.TEST)
    copies = conllu.loads(conllu.dumps(unseen).replace("sample-", "copy-"))
    import_files(project, write_file(tmp_path / "copies.conllu", conllu.dumps(copies)), split=DataSplit.TRAIN)
    for copy in copies:
        copy.words[0].form = copy.words[0].form.upper()
    store_parses(project, [make_stub_parse(make_tree("Fresh/ADJ/0/root")), *map(make_stub_parse, copies)])
    data = get_datasets(project)
    assert not collect_texts(data.train) & collect_texts(unseen)
    assert data.tier_counts == {"gold": 300, "human": 0}
    assert [sentence.forms for sentence in list_soft_trees(project)] == [["Fresh"]]


def test_raw_text_is_deduplicated_and_excludes_dev(project, tmp_path):
    import_files(project, SEED)
    data = get_datasets(project)
    load_files(project, write_file(tmp_path / "a.txt", f"Fresh words.\n{data.dev[0].text}\nfresh words.\n"))
    with project.sessions() as session:
        assert load_raw_text(session, data.excluded_keys).passages == ["Fresh words."]


def test_dev_defaults_to_held_out_tenth_of_train(project):
    import_files(project, SEED, split=DataSplit.TRAIN)
    data = get_datasets(project)
    assert (len(data.train), len(data.dev), data.dev_source.name) == (322, 38, "HELD_OUT")
    assert not collect_texts(data.train) & collect_texts(data.dev)


def test_soft_tree_weights_disputed_arcs_by_confidence(project):
    import_files(project, SEED)
    parse = make_stub_parse(VERB_ATTACHMENT, NOUN_ATTACHMENT)
    parse.analyses["supar"].arcs[Arc(5, 3, "nmod")] = 0.45  # half the other parser's confidence
    store_parses(project, [parse])
    (soft_tree,) = list_soft_trees(project)
    agreed = dict.fromkeys([(1, 2, "nsubj"), (2, 0, "root"), (3, 2, "obj"), (4, 5, "case")], 1)
    disputed = {(5, 2, "obl"): 0.8, (5, 3, "nmod"): 0.2}
    assert dict(zip(soft_tree.arcs, soft_tree.weights, strict=True)) == agreed | disputed


def test_soft_tree_uses_replaced_label(project):
    import_files(project, SEED)
    store_agreed_trees(project, VERB_ATTACHMENT)
    admin, change = make_user(project), LabelEdit(node="word", key="deprel", value="obl:agent")
    with project.sessions.begin() as session:
        query = "[form=nets, deprel=obl]"
        replace.replace_labels(
            session, session.merge(admin), query, SearchScope(), [change], datetime.now(UTC)
        )
    (soft_tree,) = list_soft_trees(project)
    assert (soft_tree.arcs[4:], soft_tree.weights) == ([(5, 2, "obl:agent")], [1] * 5)


def test_soft_trees_are_capped_by_human_word_count(project, tmp_path):
    write_setting(project.directory, "splits.held_out", "0")
    import_files(project, write_file(tmp_path / "a-train.conllu", conllu.encode(VERB_ATTACHMENT)))
    store_parses(
        project, [make_stub_parse(make_tree(f"w{number}/X/0/root b/X/1/dep")) for number in range(150)]
    )
    assert len(list_soft_trees(project)) == 40 * 5 / 2


def test_datasets_are_reproducible_as_of_timestamp(project, app):
    import_files(project, SEED)
    fill_queue(project, 1)
    start_time, before = datetime.now(UTC), list_soft_trees(project)
    annotator = ApiClient(app)
    annotator.claim_next()
    annotator.submit_action("save")
    assert (list_soft_trees(project, start_time), list_soft_trees(project)) == (before, [])
    assert get_datasets(project).tier_counts["human"] == 1
    with project.sessions() as session:
        assert load_datasets(session, start_time).tier_counts["human"] == 0


def list_tags(sentence):
    return [(word.upos, word.xpos, word.feats, word.lemma) for word in sentence.words]


@pytest.mark.parametrize("is_fully_reviewed", [False, True])
def test_training_tree_keeps_only_tags_that_user_set_or_reviewed(is_fully_reviewed, project, app):
    import_files(project, SEED)
    fill_queue(project, 1)
    annotator = ApiClient(app)
    annotator.claim_next()
    annotator.post_step("tag", word=3, column="lemma", value="corrected")
    annotator.post_step("tag", word=3, column="feats", value="Number=Plur")
    annotator.submit_action("save", checked_whole=is_fully_reviewed)
    data = get_datasets(project)
    stored, training_tree = data.project_trees[-1], data.train[-1]
    expected = [(MASKED,) * 4] * 5
    expected[2] = (MASKED, MASKED, "Number=Plur", "corrected")
    assert list_tags(training_tree) == (list_tags(stored) if is_fully_reviewed else expected)
    assert (training_tree.heads, training_tree.deprels) == (stored.heads, stored.deprels)
    assert data.train[:-1] == data.project_trees[:-1]


def test_reimported_tree_with_only_questions_answered_has_masked_tags(project, tmp_path):
    exported = "# tier = human\n# checked = questions\n" + conllu.encode(make_tree("Fresh/ADJ/0/root"))
    import_files(project, write_file(tmp_path / "export-train.conllu", exported))
    assert list_tags(get_datasets(project).train[0]) == [(MASKED,) * 4]


def test_related_language_is_used_only_for_training(project, tmp_path):
    import_files(project, SEED, use=GoldUsage.RELATED)
    assert (get_datasets(project).dev, export_text(project)) == ([], "")
    project_text = conllu.dumps(make_tree(f"w{number}/X/0/root", f"own-{number}") for number in range(20))
    import_files(project, write_file(tmp_path / "own-train.conllu", project_text))
    data = get_datasets(project)
    assert {sentence.get_comment("sent_id")[:3] for sentence in data.dev} == {"own"}
    assert (len(data.project_trees), len(data.related), len(data.train)) == (18, 360, 18)
    assert export_text(project) == project_text
    with pytest.raises(TreebankError, match="cannot be changed"):
        import_files(project, SEED)


def test_datasets_exclude_machine_trees_stored_as_gold(project, tmp_path, monkeypatch):
    import_files(project, SEED)
    # Up to schema 0007, an import stored such trees.
    monkeypatch.setattr("treebank.formats.text.is_machine_tree", lambda sentence: False)
    for split in ("train", "dev"):
        automatic = "# tier = agreed\n" + conllu.encode(make_tree(f"{split}/ADJ/0/root", split))
        assert import_files(project, write_file(tmp_path / f"old-{split}.conllu", automatic))[0].added == 1
    data = get_datasets(project)
    assert (len(data.project_trees), len(data.dev)) == (300, 40)


def test_insufficient_seed_error_names_import_command(project):
    import_files(project, CASES / "conllu" / "comments.conllu")
    with pytest.raises(TreebankError, match=r"there are 6\. Run `treebank import"):
        require_sufficient_data(get_datasets(project))


def list_unmasked_tags(sentence):
    return [tag for tags in list_tags(sentence) for tag in tags if tag != MASKED]


def save_corrected_lemma(annotator, sentence_id):
    annotator.open_sentence(sentence_id).post_step("tag", word=3, column="lemma", value="corrected")
    annotator.submit_action("save")


def test_splitting_human_tree_does_not_verify_its_tags(project, app):
    fill_queue(project, 1)
    annotator = ApiClient(app)
    save_corrected_lemma(annotator, 1)
    annotator.open_sentence(1).submit_action("split", word=4)
    annotator.open_sentence(1).submit_action("save")
    assert list(map(list_unmasked_tags, get_datasets(project).train)) == [["corrected"]]


def test_reusing_duplicate_does_not_verify_its_tags(project, app):
    retagged = deepcopy(VERB_ATTACHMENT)
    retagged.words[2].upos = "PROPN"
    store_parses(project, [make_stub_parse(tree, NOUN_ATTACHMENT) for tree in (retagged, VERB_ATTACHMENT)])
    annotator = ApiClient(app)
    save_corrected_lemma(annotator, 1)
    annotator.open_sentence(2).post_step("reuse")
    annotator.submit_action("save")
    assert list(map(list_unmasked_tags, get_datasets(project).train)) == [["corrected"], []]


def test_update_with_other_words_verifies_only_edited_tags(project, app, tmp_path):
    fill_queue(project, 1)
    save_corrected_lemma(ApiClient(app), 1)
    edited = split_token(
        tree := conllu.decode(export_text(project, is_editable=True)),
        1,
        [tree.forms[0][0], tree.forms[0][1:]],
    )
    edited.words[1].upos, edited.words[1].deprel = "X", "flat"
    edited.set_comment("text", edited.text)
    path = write_file(tmp_path / "edited.conllu", conllu.encode(edited))
    assert apply_external_edits(project, [Source(path, path.name)], UpdateOptions(apply=True)).applied
    assert list_unmasked_tags(get_datasets(project).train[0]) == ["PRON", "X", "corrected"]


def test_decomposed_seed_is_normalized_like_loaded_text(project, tmp_path):
    import_files(
        project, write_file(tmp_path / "a-train.conllu", conllu.encode(make_tree("e\u0301l/X/0/root")))
    )
    assert get_datasets(project).train[0].forms == ["\u00e9l"]


def test_column_is_masked_in_sentences_that_do_not_annotate_it(project, tmp_path):
    trees = conllu.loads(SEED.read_text("utf-8"))[:40]
    for word in trees[0].words:
        word.feats = "_"
    import_files(project, write_file(tmp_path / "a-train.conllu", conllu.dumps(trees)))
    data = get_datasets(project)
    assert list_tags(data.train[0]) == [(word.upos, "_", MASKED, word.lemma) for word in trees[0].words]
    assert data.train[1:] == data.project_trees[1:]
