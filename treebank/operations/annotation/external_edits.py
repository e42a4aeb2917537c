"""Apply an export that was corrected in another tool, as new revisions of the same sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from more_itertools import chunked
from sqlalchemy import select
from sqlalchemy.orm import Session

from treebank.annotation.comments import get_comment_key, replace_comments
from treebank.enums import MACHINE_STATES, Reason, Role, State
from treebank.errors import TreebankError
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.formats.ud_validation import AnnotationError, find_validation_errors
from treebank.operations.accounts.users import add_user, find_user, require_user
from treebank.operations.annotation.sentence_matching import SentenceMatcher, UnmatchedSentenceError
from treebank.operations.corpora.annotators import STAMP_COMMENT_KEYS, AnnotatorFilter
from treebank.operations.corpora.exporter import (
    METADATA_COMMENT_PREFIX,
    REVISION_COMMENT_KEY,
    fill_unannotated_deprels,
)
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.operations.revisions.scheme_store import load_scheme
from treebank.operations.revisions.validation import BlockedEditError, get_validity_level, validate_edit
from treebank.operations.revisions.writer import NewRevision, write_revisions
from treebank.project import Project
from treebank.scheme.checks import Scheme
from treebank.storage.sentences import decode_revision, get_manual_cells, lock_sentence
from treebank.storage.tables.core import CorpusRow, RevisionRow, SentenceRow, UserRow
from treebank.trees import sentence as trees
from treebank.trees.cells import find_manual_cells
from treebank.trees.diff import WORDS_COLUMN, diff_sentences
from treebank.trees.sentence import remove_whitespace
from treebank.trees.spacing import extract_spacing, join_items, remove_spacing

_MAX_LISTED_PER_OUTCOME = 200
_BATCH_SIZE_SENTENCES = 500
_EXTERNAL_USER_NAME = "external"

_Entry = conllu.NumberedSentence | conllu.SentenceError


class UpdateOutcome(StrEnum):
    """The result of comparing one sentence of the file with the stored sentence."""

    CHANGED = "changed"
    SAME = "same"
    OUTDATED = "outdated"  # not edited in the file, but changed in the project after the export
    REFUSED = "refused"


@dataclass(frozen=True)
class UpdateOptions:
    """The options of `treebank update`. Without `apply`, the update is a dry run."""

    apply: bool = False
    skip_refused: bool = False
    author: str | None = None
    checked_whole: bool = False
    annotator: str | None = None  # selects trees by `# user_id`


@dataclass
class UpdateSummary:
    """The sentence counts by outcome, and details of the first sentences that are not the same."""

    applied: bool = False
    counts: Counter[UpdateOutcome] = field(default_factory=Counter)
    sentences: list[dict[str, object]] = field(default_factory=list)


class _RejectedEditError(Exception):
    """An edit that cannot be applied. The message is reported with the sentence."""


def apply_external_edits(
    project: Project, sources: Sequence[Source], options: UpdateOptions
) -> UpdateSummary:
    """Compare the CoNLL-U `sources` with the stored trees, and store the edits if `options.apply` is set.

    All edits are stored in one transaction. A refused edit cancels it, unless `options.skip_refused`
    is set.
    """
    summary = UpdateSummary(counts=Counter(dict.fromkeys(UpdateOutcome, 0)))
    with project.sessions() as session:
        require_feature(session, Feature.EDIT_TREES)
        author = resolve_author(session, options.author) if options.apply else None
        seen_ids: set[int] = set()
        annotator_filter = AnnotatorFilter(options.annotator)
        for source in sources:
            for entries in chunked(_read_entries(source, annotator_filter), _BATCH_SIZE_SENTENCES):
                results = _apply_batch(session, entries, source, seen_ids, author, options)
                for entry, (sent_id, outcome, details) in zip(entries, results, strict=True):
                    summary.counts[outcome] += 1
                    if outcome != UpdateOutcome.SAME and summary.counts[outcome] <= _MAX_LISTED_PER_OUTCOME:
                        location = {"source": source.name, "line": entry.line, "sent_id": sent_id}
                        summary.sentences.append({**location, "outcome": outcome, "details": details})
        annotator_filter.require_unambiguous()
        summary.applied = options.apply and (
            options.skip_refused or not summary.counts[UpdateOutcome.REFUSED]
        )
        if summary.applied:
            session.commit()
    return summary


def _read_entries(source: Source, annotator_filter: AnnotatorFilter) -> Iterator[_Entry]:
    """Yield the selected sentences of `source`, and the error of each malformed one, in file order."""
    errors: list[conllu.SentenceError] = []
    for entry in conllu.read(source.read_lines(), source.name, on_error=errors.append):
        yield from filter(annotator_filter.select_error, errors)
        errors.clear()
        if annotator_filter.select_tree(source.name, *entry):
            yield entry
    yield from filter(annotator_filter.select_error, errors)


def _apply_batch(
    session: Session,
    entries: list[_Entry],
    source: Source,
    seen_ids: set[int],
    author: UserRow | None,
    options: UpdateOptions,
) -> Iterator[tuple[str | None, UpdateOutcome, list[str]]]:
    """Yield the sent_id, outcome and details of each entry. Edits are written only if `author` is set."""
    matcher = SentenceMatcher(
        session, [entry.sentence for entry in entries if isinstance(entry, conllu.NumberedSentence)]
    )
    histories: defaultdict[int, dict[int, RevisionRow]] = defaultdict(dict)
    for revision in session.scalars(
        select(RevisionRow).where(RevisionRow.sentence_id.in_(matcher.sentence_ids))
    ):
        histories[revision.sentence_id][revision.number] = revision
    gold_corpus_ids = set(session.scalars(select(CorpusRow.id).where(CorpusRow.is_gold)))
    for entry in entries:
        if isinstance(entry, conllu.SentenceError):
            yield entry.get_comment("sent_id"), UpdateOutcome.REFUSED, [entry.reason]
            continue
        sent_id = entry.sentence.get_comment("sent_id")
        try:
            row = matcher.find_row(entry.sentence)
            sent_id = row.sent_id
            if row.id in seen_ids:
                raise _RejectedEditError("it occurs twice in the input")
            seen_ids.add(row.id)
            is_imported = row.corpus_id in gold_corpus_ids
            yield (
                sent_id,
                *_apply_edit(
                    session, row, histories[row.id], is_imported, entry.sentence, source, author, options
                ),
            )
        except (_RejectedEditError, UnmatchedSentenceError) as error:
            yield sent_id, UpdateOutcome.REFUSED, [str(error)]


def _apply_edit(
    session: Session,
    row: SentenceRow,
    revisions: dict[int, RevisionRow],
    is_imported: bool,
    file_tree: trees.Sentence,
    source: Source,
    author: UserRow | None,
    options: UpdateOptions,
) -> tuple[UpdateOutcome, list[str]]:
    """Compare `file_tree` with the sentence's `revisions`, by number, and write it if `author` is set."""
    assert row.revision
    history = {number: _decode_as_exported(revision) for number, revision in revisions.items()}
    current, stored = revisions[row.revision], history[row.revision]
    tree = _remove_export_markup(file_tree, stored, is_imported)
    if not (changes := diff_sentences(stored, tree)):
        return UpdateOutcome.SAME, []
    if _is_outdated(tree, file_tree.get_comment(REVISION_COMMENT_KEY), history, current):
        return UpdateOutcome.OUTDATED, []
    if row.state in MACHINE_STATES and not options.checked_whole and tree.words == stored.words:
        raise _RejectedEditError(
            "no word is edited, so only `--checked-whole` marks the tree as human-annotated"
        )
    errors = _validate_external_edit(
        stored, tree, get_validity_level(session, row.corpus_id, stored), load_scheme(session)
    )
    if author:
        _write_edit(session, row, current, tree, errors, author, source, options)
    return UpdateOutcome.CHANGED, [*map(str, changes), *(f"flagged: {flagged}" for flagged in errors)]


def _decode_as_exported(revision: RevisionRow) -> trees.Sentence:
    tree = decode_revision(revision)
    return fill_unannotated_deprels(tree) if revision.state == State.QUEUED else tree


def _remove_export_markup(
    file_tree: trees.Sentence, stored: trees.Sentence, is_imported: bool
) -> trees.Sentence:
    """Return the file's annotation and user comments, with the stored reserved comments and stamps."""
    tree = replace(
        file_tree, words=[replace(word) for word in file_tree.words], comments=list(file_tree.comments)
    )
    stored_lines = {line.rstrip(): line for line in stored.comments}
    tree.drop_comments(*STAMP_COMMENT_KEYS)
    comments = [
        line
        for line in tree.user_comments
        if line in stored.comments or not line.startswith(f"# {METADATA_COMMENT_PREFIX}")
    ]
    # The reader may have stripped a stored comment's trailing whitespace.
    comments = [stored_lines.get(line.rstrip(), line) for line in comments]
    comments += [line for line in stored.comments if get_comment_key(line) in STAMP_COMMENT_KEYS]
    tree.comments = list(stored.comments)
    replace_comments(tree, comments)
    if not is_imported:
        tree.drop_enhanced_graph()
        last_token = tree.last_token
        if extract_spacing(last_token.misc) != extract_spacing(stored.last_token.misc):
            last_token.misc = join_items(
                [remove_spacing(last_token.misc), extract_spacing(stored.last_token.misc)]
            )
    return tree


def _is_outdated(
    tree: trees.Sentence,
    revision_comment: str | None,
    history: dict[int, trees.Sentence],
    current: RevisionRow,
) -> bool:
    """Return whether `tree` is an unedited earlier revision. Reject an edit that could undo newer work.

    Without `revision_comment`, the file may derive from any revision. An edit is then safe only in
    cells that are equal in all revisions.
    """
    stored = history[current.number]
    possible_bases = [old for number, old in history.items() if revision_comment == str(number)] or list(
        history.values()
    )
    if any(not diff_sentences(old, tree) for old in possible_bases):
        return True
    if current.state == State.SET_ASIDE:
        raise _RejectedEditError("it has been set aside")
    if remove_whitespace(tree.text) != remove_whitespace(stored.text):
        raise _RejectedEditError("its text is not that of the stored sentence")
    edited_cells = {cell[:2] for cell in diff_sentences(stored, tree)}
    changed_cells = {cell[:2] for old in possible_bases for cell in diff_sentences(old, stored)}
    if (
        changed_cells and (len(possible_bases) == 1 or (0, WORDS_COLUMN) in edited_cells)
    ) or changed_cells & edited_cells:
        hint = "" if revision_comment else ", or before. An export with `--editable` tells which"
        raise _RejectedEditError(f"it has been changed here since the export{hint}")
    return False


def _validate_external_edit(
    before: trees.Sentence, after: trees.Sentence, level: int, scheme: Scheme | None
) -> list[AnnotationError]:
    try:
        return validate_edit(after, level, scheme, before if before.forms == after.forms else None, before)
    except BlockedEditError as error:
        raise _RejectedEditError(f"it is {error.problem}: {error.errors[0]}") from None


def _write_edit(
    session: Session,
    row: SentenceRow,
    current: RevisionRow,
    tree: trees.Sentence,
    errors: list[AnnotationError],
    author: UserRow,
    source: Source,
    options: UpdateOptions,
) -> None:
    lock_sentence(session, row)
    if row.revision != current.number:
        raise _RejectedEditError("it has been changed in the project during this update")
    if tree.get_comment("text") is not None:
        tree.set_comment("text", tree.text)
    is_fully_reviewed = options.checked_whole or current.checked_whole or current.state == State.GOLD
    revision = NewRevision(
        row.id,
        current.number + 1,
        State.HUMAN,
        Reason.UPDATED,
        tree=tree,
        detail=f"from {source.base_name}",
        model_id=current.model_id,
        user_id=author.id,
        annotator_id=author.id,
        checked_whole=is_fully_reviewed,
        new_errors=errors,
    )
    stored = decode_revision(current)
    if not is_fully_reviewed:
        revision.manual_cells = find_manual_cells(stored, tree, get_manual_cells(current))
    if current.has_validation_errors:
        revision.has_validation_errors = bool(
            find_validation_errors(tree, get_validity_level(session, row.corpus_id, stored))
        )
    write_revisions(session, [revision])


def resolve_author(session: Session, name: str | None) -> UserRow:
    """Return the account `name`, or else the disabled account for changes from the command line."""
    if name:
        return require_user(session, name)
    if (user := find_user(session, _EXTERNAL_USER_NAME)) is None:
        user = add_user(session, _EXTERNAL_USER_NAME, Role.ANNOTATOR, None)
        user.is_disabled = True
    if not user.is_disabled:
        raise TreebankError(
            "The default author 'external' is an enabled account. Name the author with `--as NAME`."
        )
    return user
