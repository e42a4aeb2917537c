"""Complete a tree that was annotated from scratch with the tagger's predictions for its empty cells."""

from treebank.annotation.risk_model import RiskModel
from treebank.operations.annotation.session import AnnotationSession
from treebank.operations.revisions.cell_decisions import load_original_parse
from treebank.storage.review import read_lexicon_rules
from treebank.trees.cells import Cell
from treebank.trees.sentence import BLANK, Sentence

_FILLED_COLUMNS = ("lemma", "xpos", "feats")


def fill_blank_tags(annotation_session: AnnotationSession, tree: Sentence, model: RiskModel) -> set[Cell]:
    """Predict the empty lemma, XPOS and features of each word for its UPOS, in place. Return those cells.

    Nothing is predicted if the words are no longer those that were parsed.
    """
    session = annotation_session.session
    if (original := load_original_parse(session, annotation_session.sentence.id, tree)) is None:
        return set()
    parsed, all_candidates = original
    rules, filled_cells = read_lexicon_rules(session, tree.forms), set()
    for index, candidates in enumerate(all_candidates):
        word = tree.words[index]
        best = candidates.get(word.upos) or model.statistics.predict_candidate(parsed.words[index], word.upos)
        predicted = rules.correct_word(best.build_word(word.form, word.upos), candidates, ["upos"])
        for column in _FILLED_COLUMNS:
            if getattr(word, column) == BLANK != getattr(predicted, column):
                setattr(word, column, getattr(predicted, column))
                filled_cells.add(Cell(index + 1, column))
    return filled_cells
