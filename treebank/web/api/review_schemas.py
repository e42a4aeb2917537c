"""API schemas for the uncertain cells of a sentence, and for its labels that the scheme lacks."""

from pydantic import BaseModel, Field

from treebank.annotation.draft import Draft
from treebank.annotation.relation_glosses import get_relation_gloss
from treebank.scheme.checks import LabelKind, Scheme
from treebank.trees.analysis import Arc
from treebank.trees.cells import ARC
from treebank.trees.sentence import Sentence


class OptionView(BaseModel):
    """A candidate arc, with its probability in percent and the parsers that chose it."""

    head: int
    deprel: str
    meaning: str
    probability: float
    chosen_by: list[str]


class TagOptionView(BaseModel):
    """A candidate tag or lemma, with its probability in percent."""

    value: str
    probability: float


class QuestionView(BaseModel):
    """A question about the attachment of one word."""

    word: int
    phrase: list[int]
    options: list[OptionView] = Field(
        description="Answer with an `attach` step, whether or not it is one of these."
    )


class ReviewItemView(BaseModel):
    """An uncertain cell. Correct it with an `attach` or a `tag` step, or list it in a save's `confirmed`."""

    word: int
    column: str = Field(description="`arc`, `upos`, `feats` or `lemma`.")
    options: list[OptionView] | list[TagOptionView] = Field(description="The current value comes first.")


class UnknownLabelView(BaseModel):
    """A label that blocks the save, because the annotation scheme lacks it."""

    word: int
    kind: LabelKind
    name: str
    upos: str = Field(description="Set for a feature.")
    message: str


def build_question_view(draft: Draft, scheme: Scheme | None) -> QuestionView | None:
    """Return the question about the most uncertain arc of `draft`, if any."""
    if (question := draft.question) is None:
        return None
    options = _build_option_views(draft, question.options, scheme)
    return QuestionView(word=question.word, phrase=question.phrase, options=options)


def build_review_views(draft: Draft, scheme: Scheme | None) -> list[ReviewItemView]:
    """Return each uncertain cell of `draft` with its options."""
    return [
        ReviewItemView(
            word=cell.word,
            column=cell.column,
            options=_build_option_views(draft, draft.list_arc_options(cell.word), scheme)
            if cell.column == ARC
            else [
                TagOptionView(value=value, probability=100 * probability)
                for value, probability in draft.list_tag_options(cell).items()
            ],
        )
        for cell in draft.uncertain_cells
    ]


def build_unknown_label_views(
    tree: Sentence, baseline: Sentence | None, scheme: Scheme | None
) -> list[UnknownLabelView]:
    """Return the labels of `tree` that `scheme` lacks, except those that `baseline` already has."""
    if scheme is None:
        return []
    return [
        UnknownLabelView(**label._asdict(), message=scheme.describe_unknown_label(label))
        for label in scheme.find_new_labels(tree, baseline)
    ]


def _build_option_views(draft: Draft, arcs: list[Arc], scheme: Scheme | None) -> list[OptionView]:
    labels = scheme.relations if scheme else {}
    return [
        OptionView(
            head=head,
            deprel=deprel,
            meaning=(deprel in labels and labels[deprel].description) or get_relation_gloss(deprel),
            probability=100 * draft.posterior.arcs.arcs.get(Arc(word, head, deprel), 0),
            chosen_by=[
                name
                for name, analysis in draft.candidate_analyses.items()
                if (analysis.heads[word - 1], analysis.deprels[word - 1]) == (head, deprel)
            ],
        )
        for word, head, deprel in arcs
    ]
