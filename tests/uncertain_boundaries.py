"""Store sentences whose boundaries the segmenters are uncertain of."""

from tests.factories import store_parses
from tests.support import make_stub_parse
from treebank.trees.segmentation import SegmentationEvidence, UncertainBoundary
from treebank.trees.sentence import Sentence, Word, remove_whitespace

_KINDS = {"^": "token", "§": "word", "¶": "sentence"}


def store_uncertain_sentences(project, *marked_texts, alternative_forms=()):
    """Queue a flat tree for each text, in which ^ marks an uncertain token boundary and ¶ a sentence's.

    § marks a token whose words may be `alternative_forms`.
    """
    trees = [_make_uncertain_tree(text, alternative_forms) for text in marked_texts]
    store_parses(project, list(map(make_stub_parse, trees)))


def _make_uncertain_tree(marked_text, alternative_forms):
    boundaries = []
    for index, character in enumerate(remove_whitespace(marked_text)):
        if character in _KINDS:
            forms = alternative_forms if character == "§" else ()
            boundaries.append(UncertainBoundary(_KINDS[character], index - len(boundaries), forms))
    first, *others = marked_text.translate(dict.fromkeys(map(ord, _KINDS))).split()
    words = [Word(first, "-", "X", head=0, deprel="root")]
    words += [Word(form, "-", "X", head=1, deprel="dep") for form in others]
    evidence = SegmentationEvidence([0.5] * len(words), 0.5, False, [1], [], boundaries)
    return Sentence(words, segmentation=evidence)
