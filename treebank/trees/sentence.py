"""The UD sentence model: words, multiword tokens, empty nodes and comments."""

import hashlib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from treebank.errors import TreeError
from treebank.trees.segmentation import SegmentationEvidence

BLANK = "_"
UNSPECIFIED = "dep"  # the relation of an arc that an edit forces
UNANNOTATED = "?"  # the relation of a placeholder arc, until an annotator attaches the word
PROVIDED_COMMENT_KEY = "provided_cells"  # lists the cells that came with a loaded sentence
# Keys of the comments that the application writes and annotators cannot edit.
RESERVED_COMMENT_KEYS = (
    "sent_id",
    "text",
    "tier",
    "checked",
    PROVIDED_COMMENT_KEY,
    "revision",
    "newdoc",
    "newdoc id",
    "newpar",
    "newpar id",
    "global.columns",
)
HELD_OUT_KEY_LIMIT = -(2**63) + 2**64 // 10  # the tenth of the text keys below it may join dev
MAX_WORDS = 1000  # arc scoring needs memory quadratic in the sentence length


@dataclass(slots=True)
class Word:
    """A syntactic word with its CoNLL-U columns. `head` is None if the word is unattached."""

    form: str
    lemma: str = BLANK
    upos: str = BLANK
    xpos: str = BLANK
    feats: str = BLANK
    head: int | None = None
    deprel: str = BLANK
    deps: str = BLANK
    misc: str = BLANK


@dataclass(slots=True)
class MultiwordToken:
    """A surface token that spans the words with ids `first` to `last`, inclusive."""

    first: int
    last: int
    form: str
    feats: str = BLANK
    misc: str = BLANK


@dataclass(slots=True)
class Sentence:
    """A CoNLL-U sentence. Word ids are 1-based, so word `i` is `words[i - 1]`. Head 0 is the root."""

    words: list[Word]
    comments: list[str] = field(default_factory=list)
    multiwords: dict[int, MultiwordToken] = field(default_factory=dict)  # by id of the first word
    empty_nodes: dict[int, list[str]] = field(default_factory=dict)  # CoNLL-U lines, by preceding word id
    parser_input: bytes | None = field(default=None, compare=False, repr=False)  # serialized HPSG item
    segmentation: SegmentationEvidence | None = field(default=None, compare=False, repr=False)
    # For each word, the cells that a parse must have; see `trees.provided`. Empty if there are none.
    provided: Sequence[Word] = field(default=(), compare=False, repr=False)

    @classmethod
    def of_forms(cls, forms: Sequence[str]) -> "Sentence":
        """Return an unannotated sentence with one word for each form."""
        return cls([Word(form) for form in forms])

    @property
    def forms(self) -> list[str]:
        """The FORM of each word."""
        return [word.form for word in self.words]

    @property
    def heads(self) -> list[int]:
        """The HEAD of each word, or -1 for an unattached word."""
        return [-1 if word.head is None else word.head for word in self.words]

    @property
    def deprels(self) -> list[str]:
        """The DEPREL of each word."""
        return [word.deprel for word in self.words]

    @property
    def text(self) -> str:
        """The surface text, reconstructed from the tokens and `SpaceAfter=No`."""
        tokens = [token for token, _ in self.iter_tokens()] if self.multiwords else self.words
        return "".join(
            [token.form + " " if has_space_after(token) else token.form for token in tokens]
        ).rstrip()

    @property
    def last_token(self) -> Word | MultiwordToken:
        """The last surface token."""
        multiword = next(reversed(self.multiwords.values()), None)
        return multiword if multiword and multiword.last == len(self.words) else self.words[-1]

    @property
    def has_enhanced_graph(self) -> bool:
        """Whether the sentence has empty nodes or a DEPS value."""
        return bool(self.empty_nodes) or any(word.deps != BLANK for word in self.words)

    @property
    def user_comments(self) -> list[str]:
        """The comment lines that annotators can edit, such as translations."""
        return [line for line in self.comments if _parse_comment(line)[0] not in RESERVED_COMMENT_KEYS]

    def find_span_head(self, first: int, last: int) -> int:
        """Return the id of the word from `first` to `last` that is nearest to the root, leftmost in a
        tie.
        """
        level = [0]
        children = self.list_children()
        while not (in_span := [word for word in level if first <= word <= last]):
            level = [child for word in level for child in children[word]]
        return min(in_span)

    def list_children(self) -> list[list[int]]:
        """Return the dependents' ids for each head id, with the root's at index 0."""
        children: list[list[int]] = [[] for _ in range(len(self.words) + 1)]
        for word, head in enumerate(self.heads, 1):
            children[head].append(word)
        return children

    def list_subtree(self, word: int) -> list[int]:
        """Return the ids of `word` and its descendants, in sentence order."""
        return sorted(self.list_breadth_first(word))

    def list_breadth_first(self, word: int = 0) -> list[int]:
        """Return the ids of `word` and its descendants in breadth-first order, so each follows its head."""
        children, word_ids = self.list_children(), [word]
        for word_id in word_ids:
            word_ids += children[word_id]
        return word_ids

    def iter_tokens(self) -> Iterator[tuple[Word | MultiwordToken, list[Word]]]:
        """Yield each surface token with the words that it contains."""
        start = 0
        while start < len(self.words):
            multiword = self.multiwords.get(start + 1)
            end = multiword.last if multiword else start + 1
            yield multiword or self.words[start], self.words[start:end]
            start = end

    def get_comment(self, key: str) -> str | None:
        """Return the value of the first `# key = value`, "" for a bare `# key`, or None if it is absent."""
        match = self._find_comment(key)
        return match[1] if match else None

    def set_comment(self, key: str, value: str) -> None:
        """Replace the first comment with `key`, or append one."""
        line = f"# {key} = {value}"
        if match := self._find_comment(key):
            self.comments[match[0]] = line
        else:
            self.comments.append(line)

    def starts_unit(self, unit: str) -> bool:
        """Return whether the sentence has the comment `unit` (`newdoc` or `newpar`), with or without an
        id.
        """
        return self.get_comment(unit) is not None or self.get_comment(f"{unit} id") is not None

    def parse_comments(self) -> list[tuple[str, str]]:
        """Return the key and the value of each comment."""
        return list(map(_parse_comment, self.comments))

    def _find_comment(self, key: str) -> tuple[int, str] | None:
        for index, line in enumerate(self.comments):
            if key in line and (match := _parse_comment(line))[0] == key:
                return index, match[1]
        return None

    def with_tree(self, heads: Sequence[int], deprels: Sequence[str]) -> "Sentence":
        """Return a copy with the given arcs. Raise `TreeError` if they do not form a tree."""
        check_tree(heads, deprels)
        words = [
            replace(word, head=head, deprel=deprel)
            for word, head, deprel in zip(self.words, heads, deprels, strict=True)
        ]
        return replace(self, words=words, comments=list(self.comments))

    def copy_unannotated(self) -> "Sentence":
        """Return a copy with the tokens, forms, MISC and comments, and no tags, lemmas or arcs."""
        words = [Word(word.form, misc=word.misc) for word in self.words]
        return Sentence(
            words,
            list(self.comments),
            dict(self.multiwords),
            parser_input=self.parser_input,
            segmentation=self.segmentation,
            provided=self.provided,
        )

    def drop_enhanced_graph(self) -> None:
        """Remove the empty nodes and the DEPS column."""
        self.empty_nodes = {}
        for word in self.words:
            word.deps = BLANK

    def drop_comments(self, *keys: str) -> None:
        """Remove all comments that have one of `keys`."""
        self.comments = [line for line in self.comments if _parse_comment(line)[0] not in keys]


def _parse_comment(comment: str) -> tuple[str, str]:
    key, _, value = comment[1:].partition("=")
    return key.strip(), value.strip()


def has_space_after(token: Word | MultiwordToken) -> bool:
    """Return whether the token's MISC lacks `SpaceAfter=No`."""
    return token.misc == BLANK or "SpaceAfter=No" not in token.misc.split("|")


def check_tree(heads: Sequence[int], deprels: Sequence[str]) -> None:
    """Raise `TreeError` unless every word has a relation and the arcs form a single-rooted tree."""
    word_count = len(heads)
    may_have_spaces = " ".join(deprels).split() != list(deprels)
    for word, (head, deprel) in enumerate(zip(heads, deprels, strict=True), 1):
        if not 0 <= head <= word_count:
            raise TreeError(word, f"word {word} needs a HEAD from 0 to {word_count}")
        if deprel == BLANK or (may_have_spaces and deprel.split() != [deprel]):
            raise TreeError(word, f"word {word} needs a DEPREL, without spaces")
    check_heads(heads)


def check_heads(heads: Sequence[int | None]) -> None:
    """Raise `TreeError` if `heads` have a cycle or two roots. None stands for a word without a head."""
    reached_from = [0] * (len(heads) + 1)
    for start in range(1, len(heads) + 1):
        word = start
        while word and not reached_from[word]:
            reached_from[word] = start
            word = heads[word - 1] or 0
        if word and reached_from[word] == start:
            raise TreeError(word, f"the heads form a cycle through word {word}")
    roots = [word for word, head in enumerate(heads, 1) if head == 0]
    if len(roots) > 1:
        raise TreeError(roots[1], f"words {roots[0]} and {roots[1]} both have HEAD 0; a tree has one root")


def remove_whitespace(text: str) -> str:
    """Return `text` without any Unicode whitespace."""
    return "".join(text.split())


def compute_text_key(text: str) -> int:
    """Return a signed 64-bit hash of `text` that ignores case, whitespace and Unicode normalization form."""
    normalized = remove_whitespace(unicodedata.normalize("NFC", text).casefold())
    return int.from_bytes(hashlib.blake2b(normalized.encode(), digest_size=8).digest(), signed=True)


def compute_sentence_key(sentence: Sentence) -> int:
    """Return the text key of `sentence`, which its duplicates share."""
    return compute_text_key(sentence.text)


def count_words(sentences: Iterable[Sentence]) -> int:
    """Return the total number of words in `sentences`."""
    return sum(len(sentence.words) for sentence in sentences)
