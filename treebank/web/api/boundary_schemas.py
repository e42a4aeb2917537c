"""API schemas for a question about a token, word or sentence boundary."""

from pydantic import BaseModel, ConfigDict, Field

from treebank.annotation.boundary_questions import BoundaryEdit
from treebank.annotation.draft import Draft
from treebank.operations.annotation.boundaries import find_previous_sentence, list_open_boundary_questions
from treebank.operations.annotation.session import AnnotationSession
from treebank.trees.segmentation import BoundaryKind


class PreviousSentenceView(BaseModel):
    """The previous sentence of the document."""

    model_config = ConfigDict(from_attributes=True)
    id: int
    revision: int


class BoundaryQuestionView(BaseModel):
    """A boundary where the segmenters differ or are unsure. A `confirm_boundary` step keeps it as it is."""

    kind: BoundaryKind
    offset: int = Field(description="The number of characters before the position, without whitespace.")
    alternative: BoundaryEdit = Field(
        description="The other answer. `split_token`: a `split` step with `word` and `forms`. "
        "`merge_tokens`: a `merge` step with `word`. "
        "`expand_token`: a `split` step with `word`, `forms` and `multiword`. "
        "`split_sentence`: the `split` route with `word`. "
        "`join_next`: the `join` route. `join_previous`: the `join` route of `previous_sentence`."
    )
    word: int = Field(description="The first word of the token that the alternative applies to.")
    forms: list[str] = Field(
        description="The two parts of the token to split, the two tokens to merge, or the other words of the "
        "token to expand. Empty for `expand_token` if the model knows no other words."
    )
    previous_sentence: PreviousSentenceView | None = Field(description="Set for `join_previous`.")
    open_count: int = Field(description="The number of open boundary questions, including this one.")


def build_boundary_question_views(
    annotation_session: AnnotationSession, draft: Draft
) -> list[BoundaryQuestionView]:
    """Return the open boundary questions of `draft`."""
    questions = list_open_boundary_questions(annotation_session, draft)
    return [
        BoundaryQuestionView(
            kind=boundary.kind,
            offset=boundary.offset,
            alternative=alternative,
            word=word,
            forms=forms,
            previous_sentence=PreviousSentenceView.model_validate(find_previous_sentence(annotation_session))
            if alternative == "join_previous"
            else None,
            open_count=len(questions),
        )
        for boundary, alternative, word, forms in questions
    ]
