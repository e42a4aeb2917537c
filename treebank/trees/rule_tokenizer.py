"""Rule-based sentence splitting and tokenization, for a project that has no trained tokenizer."""

import regex

from treebank.trees.sentence import UNANNOTATED, Sentence, Word
from treebank.trees.spacing import encode_spacing

_VISIBLE = r"[^\s\x1c-\x1f]"  # the complement of `str.isspace`
# A URL, a run of one punctuation mark, or the text between two Unicode word boundaries (UAX 29).
_TOKEN = regex.compile(
    rf"(?w)https?://{_VISIBLE}*[\w/]|([.!?-])\1+(?!\p{{M}})|{_VISIBLE}(?:(?!\b){_VISIBLE})*"
)
_SENTENCE_TERMINAL = regex.compile(r"[\p{Sentence_Terminal}…]+")
_CLOSING_PUNCTUATION = regex.compile(r"[\p{Pe}\p{Pf}\"']")


def segment_by_rule(text: str, split_sentences: bool) -> list[tuple[int, Sentence]]:
    """Return each sentence of `text` with its character offset. The tokens reproduce the text.

    Without `split_sentences`, all tokens form one sentence.
    """
    text = text.replace("\n", " ")
    tokens = list(_TOKEN.finditer(text))
    sentences: list[tuple[int, Sentence]] = []
    follows_terminal, gap = False, ""
    for token, next_token in zip(tokens, [*tokens[1:], None], strict=False):
        form = token[0]
        is_terminal = bool(
            _SENTENCE_TERMINAL.fullmatch(form)
            or (follows_terminal and not gap and _CLOSING_PUNCTUATION.fullmatch(form))
        )
        can_start_sentence = not is_terminal and not form[0].islower() and bool(gap or not form.isascii())
        if not sentences or (split_sentences and follows_terminal and can_start_sentence):
            sentences.append((token.start(), Sentence([])))
        follows_terminal, gap = is_terminal, text[token.end() : next_token.start()] if next_token else " "
        sentences[-1][1].words.append(Word(form, misc=encode_spacing(gap)))
    return sentences


def add_placeholder_tree(sentence: Sentence) -> Sentence:
    """Return a copy with every word attached to the first by `UNANNOTATED`, which an annotator must
    replace.
    """
    dependent_count = len(sentence.words) - 1
    return sentence.with_tree([0, *[1] * dependent_count], ["root", *[UNANNOTATED] * dependent_count])
