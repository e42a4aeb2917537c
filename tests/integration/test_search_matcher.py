"""The pattern matcher: its results against brute force, and its limits through each interface."""

import math
import tracemalloc
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.factories import PASSWORD, ApiClient, make_user
from tests.integration.test_web import sign_in_client
from tests.support import export_text, import_files, make_tree, run_cli, write_file
from treebank.enums import Role
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.operations.search import replace
from treebank.operations.search.service import SearchScope, fetch_search_page, search_sentences
from treebank.search.budget import Budget, DeadlineExceeded, StepLimitExceeded
from treebank.search.label_edit import LabelEdit
from treebank.search.patterns import parse_query
from treebank.storage.tables.core import SentenceRow, UserRow
from treebank.trees import sentence as trees
from treebank.web.api.project_routes import SentenceListResponse

TRIPLES = "A[];B[];C[];"
UNSATISFIABLE_WITHOUTS = TRIPLES + "without{D[];D-[x]->*}" * 90
EXPENSIVE_WITHOUTS = TRIPLES + "without{D<E;E<D}" * 90

# Each clause with its definition, over the words `w` (by id) and the word ids of its nodes.
UNARY_CLAUSES = {
    "{} []": lambda w, a: True,
    "{} [upos=NOUN]": lambda w, a: w[a].upos == "NOUN",
    "{} [upos<>NOUN, !Case]": lambda w, a: w[a].upos != "NOUN" and w[a].feats == "_",
    "{} [Case<>Nom]": lambda w, a: w[a].feats == "Case=Acc",
    "* -[obj|root]-> {}": lambda w, a: w[a].deprel in ("obj", "root"),
    "{} -> *": lambda w, a: any(word.head == a for word in w.values()),
    "{} -[obl:*]-> *": lambda w, a: any(word.head == a and "obl" in word.deprel for word in w.values()),
}
BINARY_CLAUSES = {
    "{} -> {}": lambda w, a, b: w[b].head == a,
    "{} -[^obl]-> {}": lambda w, a, b: w[b].head == a and w[b].deprel != "obl",
    "{} ->> {}": lambda w, a, b: a in list_ancestors(w, b),
    "{} -[1=obl, 2]-> {}": lambda w, a, b: w[b].head == a and w[b].deprel == "obl:tmod",
    "{0} []; {1} []; {0}.Case = {1}.Case": lambda w, a, b: w[a].feats == w[b].feats != "_",
    "{0} []; {1} []; {0}.Case <> {1}.Case": lambda w, a, b: (
        {w[a].feats, w[b].feats} == {"Case=Nom", "Case=Acc"}
    ),
    "{} < {}": lambda w, a, b: a + 1 == b,
    "{} > {}": lambda w, a, b: a == b + 1,
    "{} << {}": lambda w, a, b: a < b,
    "{} >> {}": lambda w, a, b: a > b,
}
CLAUSES = UNARY_CLAUSES | BINARY_CLAUSES


def list_ancestors(words, word_id):
    head = words[word_id].head
    return [head, *list_ancestors(words, head)] if head else []


@st.composite
def draw_sentence(draw):
    word_ids = draw(st.permutations(range(1, draw(st.sampled_from([6, 5, 4, 2, 1])) + 1)))
    words = {}
    for index, word_id in enumerate(word_ids):
        words[word_id] = trees.Word(
            "a",
            upos=draw(st.sampled_from(["NOUN", "VERB"])),
            feats=draw(st.sampled_from(["_", "Case=Nom", "Case=Acc"])),
            head=draw(st.sampled_from(word_ids[:index])) if index else 0,
            deprel=draw(st.sampled_from(["obj", "obl", "obl:tmod"])) if index else "root",
        )
    return trees.Sentence([words[word_id] for word_id in sorted(words)])


def build_block_strategy(nodes):
    unary = st.tuples(st.sampled_from(list(UNARY_CLAUSES)), st.sampled_from(nodes))
    binary = st.tuples(
        st.sampled_from(list(BINARY_CLAUSES)), st.sampled_from([*permutations(nodes, 2), "AA"])
    )
    return st.lists(unary | binary, min_size=1, max_size=3)


def format_block(keyword, block):
    return keyword + " { " + "; ".join(clause.format(*nodes) for clause, nodes in block) + " } "


def match_by_brute_force(block, sentence, binding):
    words = dict(enumerate(sentence.words, 1))
    free_nodes = sorted({node for _, nodes in block for node in nodes} - set(binding))
    for word_ids in permutations(set(words) - set(binding.values()), len(free_nodes)):
        match = binding | dict(zip(free_nodes, word_ids, strict=True))
        if all(CLAUSES[clause](words, *map(match.get, nodes)) for clause, nodes in block):
            yield match


@settings(max_examples=400)
@given(
    draw_sentence(),
    build_block_strategy("ABC"),
    st.lists(st.tuples(st.sampled_from(["with", "without"]), build_block_strategy("ABDE")), max_size=2),
)
def test_matcher_equals_brute_force(sentence, positive, filters):
    query = format_block("pattern", positive) + "".join(format_block(*item) for item in filters)
    expected = [
        sorted(match.items())
        for match in match_by_brute_force(positive, sentence, {})
        if all(
            any(match_by_brute_force(block, sentence, match)) == (keyword == "with")
            for keyword, block in filters
        )
    ]
    assert sorted(sorted(match.items()) for match in parse_query(query).find_matches(sentence)) == sorted(
        expected
    )


def build_flat_tree(word_count):
    return make_tree("a/X/0/root" + " b/X/1/dep" * (word_count - 1))


def import_flat_trees(project, *word_counts):
    content = conllu.dumps(map(build_flat_tree, word_counts))
    import_files(project, write_file(project.directory / "flat.conllu", content))


def count_steps(query, sentence):
    budget = Budget()
    budget.start_sentence(0)
    initial_steps = budget.sentence_steps
    match_count = sum(1 for _ in parse_query(query).find_matches(sentence, budget))
    return match_count, initial_steps - budget.sentence_steps


def test_without_clauses_are_planned_once_per_sentence():
    match_count, step_count = count_steps(UNSATISFIABLE_WITHOUTS, build_flat_tree(20))
    assert match_count == 20 * 19 * 18
    assert step_count < 1.1 * count_steps(TRIPLES, build_flat_tree(20))[1]


def test_without_clauses_share_one_step_limit():
    assert count_steps(TRIPLES + "without{D<E;E<D}", build_flat_tree(15))[0] == 15 * 14 * 13
    with pytest.raises(StepLimitExceeded, match="500,000 steps in one sentence"):
        count_steps(EXPENSIVE_WITHOUTS, build_flat_tree(15))


def test_linked_nodes_match_in_longest_sentence():
    assert count_steps("A -> B; B < C", build_flat_tree(1000))[0] == 998


def test_deadline_interrupts_sentence():
    budget = Budget()
    matches = parse_query(TRIPLES).find_matches(build_flat_tree(20), budget)
    assert next(matches) == {"A": 1, "B": 2, "C": 3}
    budget.deadline = -math.inf
    with pytest.raises(DeadlineExceeded):
        next(matches)


@pytest.mark.parametrize("query", ['" "', "\udc80", "[form=\udc80]", "N" * 101 + "[]"])
def test_parse_query_rejects_blank_text_surrogates_and_long_names(query):
    with pytest.raises(TreebankError, match="characters"):
        parse_query(query)


def test_page_resumes_at_interrupted_sentence(project):
    import_flat_trees(project, 3, 100)
    query = parse_query(TRIPLES)
    with project.sessions() as session:
        page = fetch_search_page(session, query, SearchScope(), None, 50, timeout=0)
        assert ([hit.id for hit in page.hits], page.go_on_after) == ([1], 1)
        with pytest.raises(StepLimitExceeded, match="sentence flat-2"):
            fetch_search_page(session, query, SearchScope(), session.get(SentenceRow, 1), 50, timeout=0)


def test_total_step_limit_grows_with_words_searched(project):
    import_flat_trees(project, *[20] * 5)
    with project.sessions() as session:
        assert (
            len(
                list(
                    search_sentences(
                        session, parse_query("A -> B"), SearchScope(), budget=Budget(total_steps=0)
                    )
                )
            )
            == 5
        )
        hits = search_sentences(
            session, parse_query(TRIPLES), SearchScope(), budget=Budget(total_steps=60_000)
        )
        assert [next(hits).id, next(hits).id] == [1, 2]
        with pytest.raises(StepLimitExceeded, match=r"sentence flat-3.*for each word searched"):
            next(hits)


def test_api_returns_all_matches_in_bounded_memory(app, project):
    import_flat_trees(project, *[20] * 4)
    client = ApiClient(app)
    client.send_request("GET", "/sentences?query=[]")  # warms the caches
    tracemalloc.start()
    try:
        response = client.client.get(f"/api/v1/sentences?query={TRIPLES}", headers=client.headers)
        body = response.data
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    expected = [dict(zip("ABC", word_ids, strict=True)) for word_ids in permutations(range(1, 21), 3)]
    assert [sentence.matches for sentence in SentenceListResponse.model_validate_json(body).sentences] == [
        expected
    ] * 4
    assert peak_bytes < 3_000_000  # the 27,360 dicts alone would take 5 MB


def test_every_interface_rejects_expensive_pattern(app, project):
    import_flat_trees(project, 20)
    make_user(project, role=Role.REVIEWER, password=PASSWORD)
    client = sign_in_client(app)
    parameters = {
        "q": EXPENSIVE_WITHOUTS,
        "query": EXPENSIVE_WITHOUTS,
        "node": "A",
        "key": "lemma",
        "value": "c",
    }
    for path in ("/search", "/search/replace", "/api/v1/sentences"):
        response = client.get(path, query_string=parameters)
        assert (response.status_code, "500,000 steps" in response.text) == (422, True)
    assert "500,000 steps" in run_cli(project.directory, "search", EXPENSIVE_WITHOUTS, status=1).stderr


def test_replacement_changes_every_matching_word_or_nothing(project):
    import_flat_trees(project, 20, 100)
    user_id = make_user(project, role=Role.REVIEWER).id
    change = LabelEdit(node="C", key="lemma", value="c")
    original = export_text(project)

    def apply_change(query):
        with project.sessions.begin() as session:
            as_of = replace.preview_replacement(session, "C[]", SearchScope(), [change]).as_of
            replace.replace_labels(
                session, session.get(UserRow, user_id), query, SearchScope(), [change], as_of
            )

    with pytest.raises(StepLimitExceeded, match="sentence flat-2"):
        apply_change(TRIPLES)
    assert export_text(project) == original
    apply_change("A[]; A << C")
    lemmas = [[word.lemma for word in sentence.words] for sentence in conllu.loads(export_text(project))]
    assert lemmas == [["_"] + ["c"] * 19, ["_"] + ["c"] * 99]
