"""Preview, apply and undo a decision in the lexicon: a set of rules that is stored as a replacement."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from more_itertools import chunked
from sqlalchemy import ColumnElement, Text, any_, delete, exists, func, literal, or_, select, tuple_
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Session

from treebank.annotation.lexicon_rules import LexiconRule, LexiconRules
from treebank.enums import MACHINE_STATES, Reason, State
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.ud_validation import find_new_validation_errors
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.operations.lexicon.counts import Entry
from treebank.operations.lexicon.entries import build_form_key
from treebank.operations.revisions.scheme_store import require_scheme
from treebank.operations.revisions.validation import get_project_level
from treebank.operations.revisions.writer import NewRevision, lock_replacements, write_revisions
from treebank.scheme.checks import Scheme
from treebank.storage.database import copy_rows
from treebank.storage.review import read_lexicon_rules, read_tag_candidates
from treebank.storage.sentences import IS_CURRENT_REVISION, get_manual_cells, lock_current_revisions
from treebank.storage.tables.core import ReplacementRow, RevisionRow, SentenceRow, UserRow
from treebank.storage.tables.review import LexiconEntryRow, LexiconRuleRow
from treebank.trees.sentence import BLANK, Sentence, Word
from treebank.trees.tag_candidates import TagCandidates

# Returns the new version of a word, given its candidates and the columns that a user has set.
_WordEdit = Callable[[Word, TagCandidates, Collection[str]], Word]

_BATCH_SIZE_SENTENCES = 500
_MAX_LISTED_CHANGES = 50
_MAX_SCANNED_FORMS = 5  # with more, one pass that splits each tree is faster than a LIKE for each form
LEXICON_PREFIX = "lexicon: "
_TAG_COLUMNS = ("lemma", "upos", "xpos", "feats")


def preview_decision(session: Session, rules: Sequence[LexiconRule]) -> dict[str, Any]:
    """Return the entries that `rules` would change, with their machine-annotated occurrences, as JSON."""
    require_feature(session, Feature.REPLACE_LABELS)
    scheme, by_form, changes = require_scheme(session), LexiconRules(rules), list[dict[str, Any]]()
    for rule in rules:
        _require_allowed(scheme, rule.form, {**rule.conditions, **rule.values}, rule.values)
    for row in session.scalars(select(LexiconEntryRow).where(_has_any_form(by_form.forms))):
        before = Word(row.form, row.lemma, row.upos, feats=row.feats)
        if row.machine_count > 0 and (after := by_form.correct_word(before, {})) != before:
            _require_allowed(
                scheme,
                row.form,
                {"upos": after.upos},
                {"feats": after.feats} if after.feats != before.feats else {},
            )
            old, new = ({name: getattr(word, name) for name in Entry._fields[1:]} for word in (before, after))
            changes.append({"form": row.form, "before": old, "after": new, "words": row.machine_count})
    changes.sort(key=lambda change: (-change["words"], change["form"]))
    return {
        "rules": len(rules),
        "entries": len(changes),
        "words": sum(change["words"] for change in changes),
        "changes": changes[:_MAX_LISTED_CHANGES],
    }


def apply_decision(
    session: Session, user: UserRow, rules: Sequence[LexiconRule], origin: str = ""
) -> ReplacementRow:
    """Store `rules` for later parses, and apply them to the stored cells that no user has set or confirmed.

    `origin` names the file that they come from.
    """
    if not rules:
        raise TreebankError("Nothing to apply: no row differs from the lexicon.")
    preview_decision(session, rules)
    lock_replacements(session)
    description = LEXICON_PREFIX + (origin or "; ".join(map(describe_rule, rules)))
    replacement = ReplacementRow(user_id=user.id, description=description, sentences=0)
    session.add(replacement)
    session.flush()
    rows = [
        {
            "replacement_id": replacement.id,
            "form": form,
            "conditions": json.dumps(conditions),
            "new_values": json.dumps(values),
        }
        for form, conditions, values, _ in rules
    ]
    copy_rows(session, LexiconRuleRow, rows)
    by_form = LexiconRules(rules)
    replacement.sentences = _edit_words(session, user, replacement, by_form.forms, by_form.correct_word)
    entries = select(LexiconEntryRow).where(_has_any_form(by_form.forms)).with_for_update(skip_locked=True)
    for row in session.scalars(entries):
        word = Word(row.form, row.lemma, row.upos, feats=row.feats)
        if by_form.restrict_candidates(word, {}):
            row.risk = 0
    return replacement


def list_decisions(session: Session, limit: int | None = None) -> list[dict[str, Any]]:
    """Return the decisions that are in force as JSON objects, newest first."""
    query = select(ReplacementRow, UserRow.name).join(UserRow).order_by(ReplacementRow.id.desc()).limit(limit)
    return [
        {
            "id": row.id,
            "description": row.description.removeprefix(LEXICON_PREFIX),
            "sentences": row.sentences,
            "author": author,
            "created_at": row.created_at.isoformat(timespec="seconds"),
        }
        for row, author in session.execute(
            query.where(ReplacementRow.id.in_(select(LexiconRuleRow.replacement_id)))
        )
    ]


def revert_rules(session: Session, user: UserRow, replacement: ReplacementRow) -> int:
    """Delete the rules of `replacement`, and their effect on later parses. Return the number of sentences."""
    forms = set(session.scalars(select(LexiconRuleRow.form).filter_by(replacement_id=replacement.id)))
    if not forms:
        return 0
    old_rules = read_lexicon_rules(session, forms)
    session.execute(delete(LexiconRuleRow).filter_by(replacement_id=replacement.id))
    new_rules = read_lexicon_rules(session, forms)

    def restore_word(word: Word, candidates: TagCandidates, fixed_columns: Collection[str]) -> Word:
        if not candidates:
            return word
        upos, best = next(iter(candidates.items()))
        predicted = best.build_word(word.form, upos)
        old, new = (rules.correct_word(predicted, candidates) for rules in (old_rules, new_rules))
        columns = [name for name in _TAG_COLUMNS if getattr(old, name) != getattr(new, name)]
        if any(name in fixed_columns or getattr(word, name) != getattr(old, name) for name in columns):
            return word
        return replace(word, **{name: getattr(new, name) for name in columns})

    return _edit_words(session, user, replacement, forms, restore_word)


def _edit_words(
    session: Session, user: UserRow, replacement: ReplacementRow, forms: Collection[str], edit_word: _WordEdit
) -> int:
    """Apply `edit_word` to `forms` in each tree that is not fully reviewed. Return the changed sentences."""
    level, scheme, sentence_count = get_project_level(session), require_scheme(session), 0
    for sentence_ids in chunked(_find_sentence_ids(session, forms), _BATCH_SIZE_SENTENCES):
        revisions = []
        for current, before, after in _iter_edited_trees(session, sentence_ids, forms, edit_word):
            revision = NewRevision.copy_from(
                current, current.number + 1, tree=after, user_id=user.id, replacement_id=replacement.id
            )
            if current.state != State.QUEUED:
                revision.reason, revision.detail = Reason.REPLACED, replacement.description
            # A queued tree is validated when it is saved, unless a lower threshold accepts it first.
            if current.state != State.QUEUED or current.reason == Reason.LOW_CONFIDENCE:
                has_new_tags = any(
                    (old.upos, old.feats) != (new.upos, new.feats)
                    for old, new in zip(before.words, after.words, strict=True)
                )
                errors = find_new_validation_errors(before, after, level) if has_new_tags else []
                errors += scheme.find_rule_errors(after, before)
                if errors and current.state in MACHINE_STATES:
                    revision.state, revision.reason = State.QUEUED, Reason.INVALID
                    revision.detail = "\n".join(map(str, errors))
                else:
                    revision.new_errors = errors
            revisions.append(revision)
        write_revisions(session, revisions)
        sentence_count += len(revisions)
    return sentence_count


def _iter_edited_trees(
    session: Session, sentence_ids: list[int], forms: Collection[str], edit_word: _WordEdit
) -> Iterator[tuple[RevisionRow, Sentence, Sentence]]:
    """Lock the sentences, and yield the current revision of each that changes, with its old and new tree."""
    revisions = lock_current_revisions(session, sentence_ids)
    trees = {
        key: conllu.decode(row.conllu or "") for key, row in revisions.items() if row.state != State.SET_ASIDE
    }
    candidates_by_id = read_tag_candidates(session, trees)
    for sentence_id, tree in trees.items():
        manual_cells, candidates = get_manual_cells(revisions[sentence_id]), candidates_by_id.get(sentence_id)
        words = [
            edit_word(
                word,
                candidates[word_id - 1] if candidates else {},
                [column for column in _TAG_COLUMNS if (word_id, column) in manual_cells],
            )
            if word.form in forms and word.upos != BLANK
            else word
            for word_id, word in enumerate(tree.words, 1)
        ]
        if words != tree.words:
            yield revisions[sentence_id], tree, replace(tree, words=words)


def _find_sentence_ids(session: Session, forms: Collection[str]) -> Sequence[int]:
    """Return the sentences with machine-annotated cells whose CoNLL-U has one of `forms` in some column."""
    has_form: ColumnElement[bool]
    if len(forms) > _MAX_SCANNED_FORMS:
        cell = func.unnest(func.string_to_array(RevisionRow.conllu, "\t")).column_valued()
        has_form = exists().where(cell == any_(literal(list(forms), ARRAY(Text))))
    else:
        has_form = or_(*(RevisionRow.conllu.contains(f"\t{form}\t", autoescape=True) for form in forms))
    query = select(SentenceRow.id).join(RevisionRow, IS_CURRENT_REVISION)
    query = query.where(SentenceRow.state.in_((*MACHINE_STATES, State.HUMAN)), ~SentenceRow.checked_whole)
    return session.scalars(query.where(has_form).order_by(SentenceRow.id)).all()


def _has_any_form(forms: Collection[str]) -> ColumnElement[bool]:
    form = func.unnest(literal(list(forms), ARRAY(Text))).column_valued()
    pairs = select(build_form_key(form), form)
    return tuple_(build_form_key(LexiconEntryRow.form), LexiconEntryRow.form).in_(pairs)


def _require_allowed(scheme: Scheme, form: str, context: dict[str, str], values: Mapping[str, str]) -> None:
    """Raise `TreebankError` if `scheme` lacks one of `values`. `context` has the UPOS, if it is known."""
    if "upos" in context and values.keys() & {"upos", "feats"}:
        word = Word(form, upos=context["upos"], feats=values.get("feats", BLANK))
        for label in scheme.iter_unknown_labels(Sentence([word])):
            raise TreebankError(f"Nothing was changed. “{form}”: {scheme.describe_unknown_label(label)}")
    elif "feats" in values:
        raise TreebankError(f"Nothing was changed. “{form}” has features, so it needs a UPOS too.")


def describe_rule(rule: LexiconRule) -> str:
    """Return the form of `rule`, with its values before and after."""
    old, new = (
        " ".join(filter(None, map(values.get, Entry._fields))) for values in (rule.conditions, rule.values)
    )
    return f"{rule.form}, {old} → {new}" if old else f"{rule.form} → {new}"
