"""The backtracking matcher for tree patterns. A set of words is a mask in which bit `i` is word `i`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from treebank.search.budget import Budget
from treebank.search.matches import Match
from treebank.search.values import get_word_value
from treebank.trees.sentence import Sentence, Word


class SentenceIndex:
    """Masks of the words that are related to a given word. A negative mask has no upper bound."""

    def __init__(self, sentence: Sentence) -> None:
        self.sentence, self.words = sentence, sentence.words
        self._masks_by_key: dict[str, dict[str | None, int]] = {}

    @cached_property
    def _dependent_masks(self) -> list[int]:
        masks = [0] * (len(self.words) + 1)
        for word_id, word in enumerate(self.words, 1):
            masks[word.head or 0] |= 1 << word_id
        return masks

    @cached_property
    def _top_down_arcs(self) -> list[tuple[int, int]]:
        """The head and the dependent of each arc, in breadth-first order from the root."""
        arcs = [(0, word_id) for word_id in _iter_word_ids(self._dependent_masks[0])]
        for _, head_id in arcs:
            arcs += ((head_id, word_id) for word_id in _iter_word_ids(self._dependent_masks[head_id]))
        return arcs

    @cached_property
    def _descendant_masks(self) -> list[int]:
        masks = list(self._dependent_masks)
        for head_id, word_id in reversed(self._top_down_arcs):
            masks[head_id] |= masks[word_id]
        return masks

    @cached_property
    def _ancestor_masks(self) -> list[int]:
        masks = [0] * (len(self.words) + 1)
        for head_id, word_id in self._top_down_arcs:
            masks[word_id] = masks[head_id] | 1 << head_id
        return masks

    def get_descendants(self, word_id: int) -> int:
        """Return the mask of all words below `word_id`."""
        return self._descendant_masks[word_id]

    def get_ancestors(self, word_id: int) -> int:
        """Return the mask of all words above `word_id`."""
        return self._ancestor_masks[word_id]

    def get_value_masks(self, key: str) -> dict[str | None, int]:
        """Return the mask of the words with each value of `key`, where None is the absent value."""
        if key not in self._masks_by_key:
            masks = self._masks_by_key[key] = {None: 0}
            for word_id, word in enumerate(self.words, 1):
                value = get_word_value(word, key)
                masks[value] = masks.get(value, 0) | 1 << word_id
        return self._masks_by_key[key]

    def get_dependents(self, word_id: int) -> int:
        """Return the mask of the word's dependents."""
        return self._dependent_masks[word_id]

    def get_head(self, word_id: int) -> int:
        """Return the mask of the word's head. Bit 0 is the root."""
        return 1 << (self.words[word_id - 1].head or 0)

    def get_next(self, word_id: int) -> int:
        """Return the mask of the word directly after `word_id`."""
        return 2 << word_id

    def get_previous(self, word_id: int) -> int:
        """Return the mask of the word directly before `word_id`."""
        return 1 << (word_id - 1)

    def get_following(self, word_id: int) -> int:
        """Return the mask of all words after `word_id`."""
        return -(2 << word_id)

    def get_preceding(self, word_id: int) -> int:
        """Return the mask of all words before `word_id`."""
        return (1 << word_id) - 1


def _iter_word_ids(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


Lookup = Callable[[SentenceIndex, int], int]


class Relation(NamedTuple):
    """An irreflexive relation between two words."""

    forward: Lookup  # from the source to the targets
    backward: Lookup  # from the target to the sources


DOMINANCE = Relation(SentenceIndex.get_dependents, SentenceIndex.get_head)
ADJACENCY = Relation(SentenceIndex.get_next, SentenceIndex.get_previous)
PRECEDENCE = Relation(SentenceIndex.get_following, SentenceIndex.get_preceding)
ANCESTRY = Relation(SentenceIndex.get_descendants, SentenceIndex.get_ancestors)


def make_comparison(source_key: str, target_key: str, is_equal: bool) -> Relation:
    """Return the relation between words that have these keys, with equal or with different values."""

    def find_words(key: str, other_key: str, index: SentenceIndex, word_id: int) -> int:
        if (value := get_word_value(index.words[word_id - 1], key)) is None:
            return 0
        masks = index.get_value_masks(other_key)
        return masks.get(value, 0) if is_equal else ~(masks.get(value, 0) | masks[None])

    return Relation(partial(find_words, source_key, target_key), partial(find_words, target_key, source_key))


class WordTest(NamedTuple):
    """A condition on the word that a node is bound to."""

    predicate: Callable[[Word], bool]
    on_dependent: bool = False  # whether some dependent must satisfy the predicate, instead of the word


class Link(NamedTuple):
    """A relation that must hold between the words of two nodes."""

    source: str
    relation: Relation
    target: str


@dataclass
class PatternBlock:
    """The clauses of the positive pattern, or of one `with` or `without`."""

    is_negative: bool = False
    tests: dict[str, list[WordTest]] = field(default_factory=dict)  # by node, in order of first mention
    links: list[Link] = field(default_factory=list)
    sentence_tests: list[Callable[[Sentence], bool]] = field(default_factory=list)
    required_features: list[str] = field(default_factory=list)  # or MISC attributes
    compared_nodes: set[str] = field(default_factory=set)  # which a comparison does not declare
    arc_dependents: dict[str, str] = field(default_factory=dict)  # the node at the end of each named arc
    required_strings: list[list[str]] = field(default_factory=list)  # a match has one of each nonempty list

    def add_node(self, node: str, *tests: WordTest) -> None:
        """Declare `node` if it is new, and add `tests` to it."""
        self.tests.setdefault(node, []).extend(tests)

    def add_link(self, source: str, relation: Relation, target: str) -> None:
        """Declare both nodes, and require `relation` from `source` to `target`."""
        self.add_node(source)
        self.add_node(target)
        self.links.append(Link(source, relation, target))


class _Level(NamedTuple):
    """One node in the binding order, with its links to the nodes that are bound before it."""

    node: str
    candidate_mask: int
    is_bound: bool  # by the positive pattern, which a filter extends
    lookups: list[tuple[Lookup, str]]


def find_matches(
    positive: PatternBlock, filters: Sequence[PatternBlock], sentence: Sentence, budget: Budget
) -> Iterator[Match]:
    """Yield the matches of `positive` that each of `filters` extends, or if it is negative does not."""
    budget.start_sentence(len(sentence.words))
    index = SentenceIndex(sentence)
    plan = _plan_block(positive, {}, index, budget)
    if plan is None:
        return
    filter_plans = None
    binding: Match = dict.fromkeys(positive.tests, 0)
    for used_mask in _bind_nodes(plan, binding, 0, index, budget):
        if filter_plans is None:
            filter_plans = []
            for block in filters:
                if (filter_plan := _plan_block(block, binding, index, budget)) is not None:
                    filter_plans.append((filter_plan, block.is_negative))
                elif not block.is_negative:
                    return
        budget.spend_steps(len(binding))
        extended_binding = binding.copy() if filter_plans else binding
        for filter_plan, is_negative in filter_plans:
            solution = next(_bind_nodes(filter_plan, extended_binding, used_mask, index, budget), None)
            if (solution is not None) == is_negative:
                break
        else:
            yield binding.copy()


def _plan_block(
    block: PatternBlock, binding: Match, index: SentenceIndex, budget: Budget
) -> list[_Level] | None:
    """Return the binding order, or None if `block` cannot match in the sentence.

    The nodes in `binding` come first, and then those with the fewest candidates.
    """
    budget.spend_steps(1 + len(block.tests) + len(block.links))
    budget.spend_steps(len(block.sentence_tests) * len(index.words))
    if not all(test(index.sentence) for test in block.sentence_tests):
        return None
    masks = {}
    for node, tests in block.tests.items():
        masks[node] = _find_candidates(tests, index.words, budget)
        if not masks[node]:
            return None
    nodes = sorted(masks, key=lambda node: 0 if node in binding else masks[node].bit_count())
    plan = [_Level(node, masks[node], node in binding, []) for node in nodes]
    depths = {node: depth for depth, node in enumerate(nodes)}
    for source, relation, target in block.links:
        if source == target:
            return None
        if depths[source] < depths[target]:
            plan[depths[target]].lookups.append((relation.forward, source))
        else:
            plan[depths[source]].lookups.append((relation.backward, target))
    return plan


def _find_candidates(tests: Sequence[WordTest], words: Sequence[Word], budget: Budget) -> int:
    """Return the mask of the words that pass all `tests`."""
    candidate_mask = (2 << len(words)) - 2
    for predicate, on_dependent in tests:
        budget.spend_steps(len(words))
        passing_mask = 0
        for word_id, word in enumerate(words, 1):
            if (on_dependent or candidate_mask >> word_id & 1) and predicate(word):
                passing_mask |= 1 << ((word.head or 0) if on_dependent else word_id)
        candidate_mask &= passing_mask
    return candidate_mask


def _bind_nodes(
    plan: Sequence[_Level], binding: Match, used_mask: int, index: SentenceIndex, budget: Budget
) -> Iterator[int]:
    """Write each solution of `plan` to `binding`, and yield `used_mask` with the solution's words added.

    Different nodes are bound to different words. The stack is explicit because a query can have more
    nodes than Python's recursion limit.
    """
    stack: list[tuple[int, int]] = []  # for each depth: the untried words, and the words used above it
    while True:
        if len(stack) == len(plan):
            budget.spend_steps(1)
            yield used_mask
            untried_mask = 0
        else:
            node, untried_mask, is_bound, lookups = plan[len(stack)]
            budget.spend_steps(1 + len(lookups))
            untried_mask &= 1 << binding[node] if is_bound else ~used_mask
            for lookup, other_node in lookups:
                untried_mask &= lookup(index, binding[other_node])
        while not untried_mask:
            if not stack:
                return
            untried_mask, used_mask = stack.pop()
        lowest_bit = untried_mask & -untried_mask
        binding[plan[len(stack)].node] = lowest_bit.bit_length() - 1
        stack.append((untried_mask ^ lowest_bit, used_mask))
        used_mask |= lowest_bit
