"""Pattern search, inconsistency detection and bulk replacement."""

import re
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from tests.factories import NOUN_ATTACHMENT, VERB_ATTACHMENT, ApiClient, store_agreed_trees
from tests.support import (
    SEED,
    export_text,
    get_state_counts,
    import_files,
    make_tree,
    run_cli,
    run_cli_json,
    write_file,
)
from treebank.enums import Role
from treebank.errors import ConflictError, TreebankError
from treebank.formats import conllu
from treebank.operations.search import replace, service
from treebank.operations.search.service import SearchScope, search_sentences
from treebank.search.label_edit import LabelEdit
from treebank.search.patterns import parse_query
from treebank.search.variation import find_variations
from treebank.storage.tables.core import SentenceRow, UserRow

SENTENCE = make_tree("Her/PRON/2/nmod:poss dog/NOUN/3/nsubj saw/VERB/0/root Éire/PROPN/3/obj ,/PUNCT/3/punct")
SENTENCE.words[1].feats, SENTENCE.words[0].feats = "Number=Sing", "Number[psor]=Sing"


@pytest.mark.parametrize(
    ("query", "matches"),
    [
        ("G SAW é", [[2], [3], [4]]),
        ('"dog"', [[2]]),
        ("[upos=NOUN|PROPN]", [[2], [4]]),
        ("[upos=NOUN|PROPN, !Number]", [[4]]),
        ("[Number<>Plur]", [[2]]),
        ("[Number[psor]=Sing]", [[1]]),
        ('N [form=","]', [[5]]),
        ("V -[nsubj|obj]-> N; N << V", [[3, 2]]),
        ("pattern { V -> N; V < N }", [[3, 4]]),
        ("N -[nmod]-> P", []),
        ("N -[nmod:*]-> P", [[2, 1]]),
        ("V [upos=VERB]; V -[^punct|obj]-> N", [[3, 2]]),
        ("* -[nsubj|obj]-> N; without { N -> * }", [[4]]),
        ("V -> N; without { V -[obj]-> O }", [[2, 1], [3, 4]]),
        ("N [form=/.*[gw]/]", [[2], [3]]),
        ("N [form=/o/]", []),
        ("N [form=/éire|HER/i|dog]", [[1], [2], [4]]),
        (r'N [form=re"\(d\|l\)og"]', [[2]]),
        ("N [Number=*]", [[2]]),
        ("N [Number__psor=Sing]", [[1]]),
        ("e: N -[1=nmod]-> P", [[2, 1]]),
        ("N -[1=nmod|obj, !2]-> P", [[3, 4]]),
        ('N -[re"n.*"]-> P', [[2, 1], [3, 2]]),
        ("e: V -> N; e.label = obj", [[3, 4]]),
        ("V ->> P; P.upos = PRON", [[2, 1], [3, 1]]),
        ("N []; P []; N.Number = P.Number[psor]", [[2, 1]]),
        ("pattern { N [] } % a comment\nwith { N -[obj]-> * }", [[3]]),
        ("global { is_projective }", [[3]]),
        ("global { is_not_projective }", []),
        ("without { [upos=VERB] }", []),
        ("without { [upos=ADJ] }", [[3]]),
    ],
)
def test_query_returns_expected_matches(query, matches):
    assert [list(match.values()) for match in parse_query(query).find_matches(SENTENCE)] == matches


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("N [upos=NOUN", "from character 1"),
        ("pattern { N [] ", "character 15: `pattern {` has no closing brace"),
        ("global { is_cyclic }", "from character 10"),
        ("A []; N [textform=a]", "character 7: There is no column"),
        ("A -[enhanced=yes]-> B", "no 'enhanced'"),
        ("A -[E:nsubj]-> B", "Enhanced"),
        ("[ExtPos=ADV/upos=ADV]", "not supported"),
        ("A -[root]-> B", "no head word"),
        ("A [upos=X]|[upos=Y]", "from character 11"),
        ("A []; A.lemma = B.lemma", "compares 'B'"),
        ("A []; B []; length(A, B) = 2", "from character 13"),
        ("[form=/(/]", "is invalid"),
        ("[form=/(a{999}){999}/]", "exceed 10,000"),
    ],
)
def test_unsupported_syntax_is_refused_with_position(query, message):
    with pytest.raises(TreebankError, match=re.escape(message)):
        parse_query(query)


def test_sentence_conditions_test_crossing_arcs_and_comments():
    tree = make_tree("a/X/3/dep b/X/0/root c/X/2/dep")
    tree.comments = ["# sent_id = s-1", "# meta::genre = news"]
    for query in ("global { is_not_projective }", 'meta.sent_id = "s-1"', "global { genre <> blog }"):
        assert list(parse_query(query).find_matches(tree)) == [{"root": 2}]
    assert not list(parse_query('A []; without { meta.sent_id = re"s.*" }').find_matches(tree))


def test_slow_regular_expression_is_stopped():
    with pytest.raises(TreebankError, match="too slow"):
        list(parse_query("[form=/(a|aa)+(?!a)\\1b?c/]").find_matches(make_tree("a" * 80 + "!c/X/0/root")))


@pytest.mark.parametrize(("phrase", "word_ids"), [("her", [3]), ("her brothers", [3, 4]), ("brother", [])])
def test_text_query_for_replacement_matches_whole_tokens(phrase, word_ids):
    tree = make_tree("Brothers/X/0/root there/X/1/dep HER/X/1/dep brothers/X/1/dep")
    assert [match["word"] for match in parse_query(phrase, whole_tokens=True).find_matches(tree)] == word_ids


@given(
    st.lists(st.sampled_from([*'/.1%[]{}|;,"*<>=!^ \\', "-[", "]->", "->", "A", "B", "upos", "without", "x"]))
)
def test_query_is_parsed_or_rejected_with_message(parts):
    try:
        matches = list(parse_query("".join(parts)).find_matches(SENTENCE))
    except TreebankError as error:
        assert str(error).endswith((".", "N"))
    else:
        assert all(1 <= word <= 5 for match in matches for word in match.values())


def test_query_rejects_combinatorial_explosion():
    with pytest.raises(TreebankError, match="too many ways"):
        list(parse_query("A[];B[];C[];D[];E[];F[]").find_matches(make_tree("a/X/0/root" + " b/X/1/dep" * 60)))


def test_sql_prefilter_omits_no_match(project, tmp_path):
    odd = make_tree("İSTANBUL/X/0/root 100%_\\/X/1/dep (éΣ)/X/1/dep")
    import_files(project, SEED, write_file(tmp_path / "odd.conllu", conllu.encode(odd)))
    all_items = [*conllu.loads(SEED.read_text("utf-8")), odd]
    with project.sessions() as session:
        for text in (
            "THE ",
            "istanbul",
            "%_\\ (Éσ",
            "[Number=Plur, upos=NOUN|PRON]",
            "V -[obl:*]-> N",
            "V -[1=obl|nmod]-> N; with { N.form = /.*s/|door }",
            'meta.sent_id = "sample-01-02"',
            '[form="100%_\\\\"]',
        ):
            query = parse_query(text)
            expected = [sentence.forms for sentence in all_items if any(query.find_matches(sentence))]
            assert (
                [hit.tree.forms for hit in search_sentences(session, query, SearchScope())] == expected != []
            )


def test_inconsistency_requires_same_context():
    elsewhere = make_tree("We/PRON/2/nsubj sold/VERB/0/root fish/VERB/2/xcomp")
    result = find_variations(
        lambda: enumerate([VERB_ATTACHMENT, NOUN_ATTACHMENT, NOUN_ATTACHMENT, elsewhere])
    )
    assert [
        (variation.words, {label: v.count for label, v in variation.variants.items()}) for variation in result
    ] == [
        (["caught", "fish", "with", "nets"], {"obl of the first": 1, "no arc": 2}),
        (["fish", "with", "nets"], {"no arc": 1, "nmod of the first": 2}),
    ]


@pytest.fixture
def reviewer(app, project, tmp_path):
    """Store one gold, one agreed and one human tree, and return the author of the last."""
    import_files(project, write_file(tmp_path / "gold.conllu", conllu.encode(NOUN_ATTACHMENT)))
    store_agreed_trees(project, VERB_ATTACHMENT, VERB_ATTACHMENT)
    reviewer = ApiClient(app, "reviewer", Role.REVIEWER)
    reviewer.open_sentence(3).submit_action("save")
    return reviewer


def preview_change(project, query, change):
    with project.sessions() as session:
        return replace.preview_replacement(session, query, SearchScope(), [change])


def apply_change(project, reviewer, query, change, as_of=None):
    as_of = as_of or preview_change(project, query, change).as_of
    with project.sessions.begin() as session:
        return replace.replace_labels(
            session, session.get(UserRow, reviewer.id), query, SearchScope(), [change], as_of
        )


def undo_change(project, record):
    with project.sessions.begin() as session:
        return replace.revert_replacement(session, session.get(UserRow, record.user_id), record.id)


def test_replacement_keeps_agreed_state_and_undo_restores_export(project, reviewer):
    before = export_text(project)
    first = apply_change(project, reviewer, "[form=nets]", LabelEdit(node="word", key="Number", value="Plur"))
    second = apply_change(project, reviewer, "V -[obj]-> N", LabelEdit(node="N", key="lemma", value="fish"))
    assert [
        (sentence.words[4].feats, sentence.words[2].lemma) for sentence in conllu.loads(export_text(project))
    ] == [("Number=Plur", "fish")] * 3
    assert get_state_counts(project) == {"human": 2, "agreed": 1}
    assert undo_change(project, second) == undo_change(project, first) == (3, 0)
    assert export_text(project) == before
    with pytest.raises(ConflictError):
        undo_change(project, first)


def test_replace_and_undo_skip_sentences_changed_meanwhile(project, reviewer):
    change = LabelEdit(node="word", key="lemma", value="net")
    as_of = preview_change(project, "nets", change).as_of
    reviewer.open_sentence(2).submit_action("save")
    record = apply_change(project, reviewer, "nets", change, as_of)
    with pytest.raises(ConflictError):
        apply_change(project, reviewer, "nets", change, as_of)
    reviewer.open_sentence(3).post_step("tag", word=1, column="lemma", value="we")
    reviewer.submit_action("save")
    assert undo_change(project, record) == (1, 1)
    assert [sentence.words[4].lemma for sentence in conllu.loads(export_text(project))] == ["_", "_", "net"]


def test_replacement_rejects_invalid_label_and_flags_guideline_violation(project, reviewer):
    with pytest.raises(TreebankError, match="no relation object"):
        preview_change(project, "fish", LabelEdit(node="word", key="deprel", value="object"))
    record = apply_change(project, reviewer, "fish", LabelEdit(node="word", key="deprel", value="nsubj"))
    assert reviewer.get_status()["flagged"] == 3
    undo_change(project, record)
    assert reviewer.get_status()["flagged"] == 0


def test_search_and_inconsistencies_commands_print_matches(project, reviewer):
    assert (
        run_cli(project.directory, "search", "N -[nmod]-> M").stdout
        == "gold-1\tWe caught [fish] with [nets]\n"
    )
    hits = run_cli_json(project.directory, "search", "nets", "--tier", "agreed,human")
    assert [(hit["state"], hit["matches"]) for hit in hits] == [
        ("agreed", [{"word": 5}]),
        ("human", [{"word": 5}]),
    ]
    assert "  nmod of the first, 1: gold-1" in run_cli(project.directory, "inconsistencies").stdout


@pytest.mark.parametrize(("timeout", "limit"), [(0, 50), (60, 4)])
def test_paginated_search_resumes_after_timeout_or_limit(project, timeout, limit):
    import_files(project, SEED)
    get_page = partial(service.fetch_search_page, limit=limit, timeout=timeout, batch_size=7)
    query, result, after = parse_query("V -[obl]-> N; N << V"), [], None
    with project.sessions() as session:
        while (page := get_page(session, query, service.SearchScope(), after)).go_on_after:
            result, after = result + page.hits, session.get(SentenceRow, page.go_on_after)
        assert result and result + page.hits == list(
            service.search_sentences(session, query, service.SearchScope())
        )


def test_abandoned_search_does_not_abort_later_transaction(project, reviewer):
    with project.sessions() as session:
        hits = search_sentences(session, None, SearchScope())
        next(hits)
        session.rollback()
        connections = [project.engine.connect() for _ in range(project.engine.pool.size())]
    for connection in connections:
        connection.execute(select(1))
    hits.close()
    for connection in connections:
        with connection:
            assert connection.scalar(select(1)) == 1
