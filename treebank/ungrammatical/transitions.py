"""Encode fragments as arc-standard transitions, in which one action can create and cut an arc."""

from collections import Counter
from enum import IntEnum

from treebank.ungrammatical.fragments import Fragments


class Action(IntEnum):
    """A transition. The values are output indexes of stored networks."""

    SHIFT = 0
    LEFT = 1
    RIGHT = 2
    LEFT_CUT = 3
    RIGHT_CUT = 4


class TransitionState:
    """An arc-standard parser state. Any `2 * word_count - 1` allowed actions build a tree."""

    def __init__(self, word_count: int) -> None:
        self.heads = [0] * word_count
        self._stack: list[int] = []
        self._shifted_count = 0

    @property
    def focus_words(self) -> tuple[int, int, int]:
        """The ids of the second and top words of the stack and of the next word to shift, or 0 if absent."""
        second, top = [0, 0, *self._stack[-2:]][-2:]
        return second, top, self._shifted_count + 1 if self._shifted_count < len(self.heads) else 0

    @property
    def allowed_actions(self) -> list[bool]:
        """Whether each action is allowed, indexed by its value."""
        second, _, next_word = self.focus_words
        return [bool(next_word if action == Action.SHIFT else second) for action in Action]

    def apply_action(self, action: Action) -> int:
        """Apply `action`, and return the id of the word that it attached, or 0 for a shift."""
        if action == Action.SHIFT:
            self._shifted_count += 1
            self._stack.append(self._shifted_count)
            return 0
        word = self._stack.pop(-2 if action in (Action.LEFT, Action.LEFT_CUT) else -1)
        self.heads[word - 1] = self._stack[-1]
        return word


def derive_oracle_actions(fragments: Fragments) -> list[Action]:
    """Return the actions that build `fragments`, or an empty list if the tree is non-projective."""
    heads = fragments.tree.heads
    state = TransitionState(len(heads))
    unattached_counts = Counter(heads)
    actions = []
    for _ in range(2 * len(heads) - 1):
        second, top, next_word = state.focus_words
        if second and heads[second - 1] == top and not unattached_counts[second]:
            action = Action.LEFT_CUT if second in fragments.cut else Action.LEFT
        elif second and heads[top - 1] == second and not unattached_counts[top]:
            action = Action.RIGHT_CUT if top in fragments.cut else Action.RIGHT
        elif next_word:
            action = Action.SHIFT
        else:
            return []
        if word := state.apply_action(action):
            unattached_counts[heads[word - 1]] -= 1
        actions.append(action)
    return actions
