"""API schemas for the HPSG readings of a sentence and an annotator's decisions on them."""

from pydantic import BaseModel, Field

from treebank.hpsg.derivations import format_derivation
from treebank.hpsg.discriminants import ROOT_VERTEX, Discriminant, DiscriminantKind
from treebank.hpsg.draft import DiscriminantDraft

_MAX_LISTED_DISCRIMINANTS = 100


class DiscriminantView(BaseModel):
    """A property that distinguishes readings, with the words that it covers."""

    kind: DiscriminantKind
    key: str
    start: int
    end: int
    words: str = Field(
        description="The spanned words, or the dependent of a dependency. A repeated word has its ID."
    )
    head: str | None = Field(description="Head word of a dependency; null for the root and other kinds.")


class DecidedDiscriminantView(DiscriminantView):
    """A discriminant with the annotator's decision."""

    holds: bool


class OpenDiscriminantView(DiscriminantView):
    """An undecided discriminant."""

    readings: int = Field(description="Number of remaining readings that have this discriminant.")
    probability: float
    is_shown: bool = Field(description="Whether the displayed reading has this discriminant.")


class ReadingsView(BaseModel):
    """The state of an annotator's disambiguation of a sentence."""

    total: int = Field(description="Number of readings in the profile.")
    kept: int
    remaining: int
    derivation: str = Field(description="The displayed derivation, which a save stores.")
    decisions: list[DecidedDiscriminantView]
    discriminants: list[OpenDiscriminantView] = Field(
        description="Open discriminants, the most informative first. Answer with a `decide` step."
    )


def build_readings_view(draft: DiscriminantDraft) -> ReadingsView:
    """Return the API representation of the readings in `draft`."""
    candidates, rank = draft.candidates, draft.displayed_rank
    item, get_word_id = candidates.converter.item, candidates.converter.get_word_id_at
    forms = item.words.forms

    def format_word(word: int) -> str:
        form = forms[word - 1]
        return f"{form} ({word})" if forms.count(form) > 1 else form

    def describe_discriminant(discriminant: Discriminant) -> dict[str, object]:
        first, last = (
            get_word_id(discriminant.start),
            get_word_id(discriminant.start)
            if discriminant.kind == "dependency"
            else get_word_id(discriminant.end) - 1,
        )
        words = format_word(first) if first == last else " ".join(forms[first - 1 : last])
        head = (
            format_word(get_word_id(discriminant.end))
            if discriminant.kind == "dependency" and discriminant.end != ROOT_VERTEX
            else None
        )
        return {**discriminant._asdict(), "words": words, "head": head}

    return ReadingsView(
        total=item.forest.count_readings(),
        kept=len(candidates.ranked.readings),
        remaining=len(draft.remaining_ranks),
        derivation=format_derivation(candidates.ranked.readings[rank]),
        decisions=[
            DecidedDiscriminantView.model_validate(describe_discriminant(discriminant) | {"holds": holds})
            for discriminant, holds in draft.decisions
        ],
        discriminants=[
            OpenDiscriminantView.model_validate(
                describe_discriminant(discriminant)
                | {
                    "readings": readings,
                    "probability": 100 * probability,
                    "is_shown": candidates.has_discriminant(rank, discriminant),
                }
            )
            for discriminant, readings, probability in draft.splits[:_MAX_LISTED_DISCRIMINANTS]
        ],
    )
