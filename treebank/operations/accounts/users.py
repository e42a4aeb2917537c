"""Accounts, passwords, API tokens and one-time links. There is no default password."""

import re
import secrets
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple

from sqlalchemy import delete, exists, func, select, update
from sqlalchemy.orm import Session
from werkzeug.security import check_password_hash, generate_password_hash

from treebank.enums import Role
from treebank.errors import TreebankError
from treebank.operations.accounts.sign_ins import (
    LINK_LIFETIME,
    create_startup_token,
    hash_token,
    revoke_all_sign_ins,
)
from treebank.storage.database import acquire_advisory_lock
from treebank.storage.tables.annotation import ClaimRow, DraftRow
from treebank.storage.tables.core import DocumentRow, UserRow

MIN_PASSWORD_LENGTH = 8
FIRST_ADMIN_NAME = "admin"
_LINK_PATH = "/welcome/{token}"


class DisabledAccountSummary(NamedTuple):
    """The documents unassigned and the drafts retained when an account was disabled."""

    unassigned_document_count: int
    retained_draft_count: int


def add_user(session: Session, name: str, role: Role, password: str | None) -> UserRow:
    """Create an account. If `password` is None, it cannot sign in by password until one is set."""
    if not re.fullmatch(r"\S(.{0,62}\S)?", name) or not name.isprintable():
        raise TreebankError(
            f"Invalid name {name!r}. A name has 1 to 64 printable characters, and no space at either end."
        )
    acquire_advisory_lock(session, "account names")
    if existing_users := _match_name(session, name):
        raise TreebankError(f"There is already an account called {existing_users[0].name!r}.")
    user = UserRow(name=name, role=role, session_key=secrets.token_urlsafe())
    if password is not None:
        set_password(user, password)
    session.add(user)
    session.flush()
    return user


def find_user(session: Session, name: str) -> UserRow | None:
    """Return the account called `name`, ignoring case and Unicode normalization, if it is unambiguous."""
    users = _match_name(session, name) if name.isprintable() else []
    return users[0] if len(users) == 1 else None


def fold_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case or Unicode normalization."""
    folded = unicodedata.normalize("NFKD", name).casefold()
    # Case folding maps U+0130 to `i` and a combining dot, where PostgreSQL's lower() gives `i`.
    return unicodedata.normalize("NFKC", folded.replace("i\N{COMBINING DOT ABOVE}", "i"))


def _match_name(session: Session, name: str) -> Sequence[UserRow]:
    """Return the account that the unique index equates with `name`, or else all whose folded name matches.

    The index uses lower(), which folds only ASCII under the C locale. A stored project can therefore
    hold both `Émile` and `émile`, and each must stay reachable by its own spelling.
    """
    if user := session.scalar(select(UserRow).where(func.lower(UserRow.name) == func.lower(name))):
        return [user]
    folded_name = fold_name(name)
    return [user for user in list_users(session) if fold_name(user.name) == folded_name]


def require_user(session: Session, name: str) -> UserRow:
    """Return the account called `name`, or raise `TreebankError`."""
    if user := find_user(session, name):
        return user
    raise TreebankError(f"There is no account called {name!r}. Add it with `treebank user add`.")


def set_password(user: UserRow, password: str) -> None:
    """Set the password, and revoke the sign-ins, the link and the API token of `user`."""
    if len(password) < MIN_PASSWORD_LENGTH:
        raise TreebankError(f"A password needs at least {MIN_PASSWORD_LENGTH} characters.")
    user.password_hash = generate_password_hash(password)
    _revoke_credentials(user)


def authenticate_user(session: Session, name: str, password: str) -> UserRow | None:
    """Return the enabled account that has this name and password, or None."""
    user = find_user(session, name.strip())
    # The dummy hash makes an unknown name take as long as a wrong password.
    is_correct = check_password_hash((user and user.password_hash) or _get_dummy_hash(), password)
    return user if user and is_correct and not user.is_disabled else None


def list_users(session: Session) -> Sequence[UserRow]:
    """Return all accounts by name, with the disabled ones last."""
    return session.scalars(select(UserRow).order_by(UserRow.is_disabled, func.lower(UserRow.name))).all()


def change_access(
    session: Session, user: UserRow, role: Role, is_disabled: bool
) -> DisabledAccountSummary | None:
    """Set the role of `user`, and enable or disable the account.

    A disabled account loses its sign-ins, link, API token, claim and assigned documents. Its drafts are kept.
    """
    acquire_advisory_lock(session, "admins")
    user.role, user.is_disabled = role, is_disabled
    if not session.scalar(select(exists().where(UserRow.role == Role.ADMIN, ~UserRow.is_disabled))):
        raise TreebankError("The project needs at least one admin.")
    if not is_disabled:
        return None
    _revoke_credentials(user)
    session.execute(delete(ClaimRow).filter_by(user_id=user.id))
    unassignment = update(DocumentRow).filter_by(assignee_id=user.id).values(assignee_id=None)
    return DisabledAccountSummary(
        len(session.scalars(unassignment.returning(DocumentRow.id)).all()),
        session.execute(select(func.count()).where(DraftRow.user_id == user.id)).scalar_one(),
    )


def issue_token(user: UserRow) -> str:
    """Return a new API token with the user's role. It replaces any earlier one; only its hash is stored."""
    _require_enabled(user)
    token = secrets.token_urlsafe(32)
    user.token_hash = hash_token(token)
    return token


def find_token_owner(session: Session, token: str) -> UserRow | None:
    """Return the account that has this API token, or None."""
    return session.scalar(select(UserRow).filter_by(token_hash=hash_token(token)))


def issue_link(user: UserRow) -> str:
    """Return the path of a link at which `user` can set a password once. It replaces any earlier link."""
    _require_enabled(user)
    token = secrets.token_urlsafe(24)
    user.link_hash, user.link_expires_at = hash_token(token), func.now() + LINK_LIFETIME
    return _LINK_PATH.format(token=token)


def find_link_owner(session: Session, token: str) -> UserRow | None:
    """Return and lock the account whose link has `token`, so that only one request can use the link."""
    owner = select(UserRow).where(
        UserRow.link_hash == hash_token(token), UserRow.link_expires_at > func.now()
    )
    return session.scalar(owner.with_for_update(key_share=True))


def get_link_expiry_times(session: Session) -> dict[int, datetime | None]:
    """Return when each valid link expires, by account id."""
    rows = session.execute(
        select(UserRow.id, UserRow.link_expires_at).where(UserRow.link_expires_at > func.now())
    )
    return {row.id: row.link_expires_at for row in rows}


def create_first_admin_link(session: Session) -> str | None:
    """Return the path of a startup link, which signs an admin in, or None once an admin has a password."""
    if session.scalar(select(exists().where(UserRow.role == Role.ADMIN, UserRow.password_hash.is_not(None)))):
        return None
    admin = session.scalar(
        select(UserRow).filter_by(role=Role.ADMIN, is_disabled=False).order_by(UserRow.id).limit(1)
    )
    if admin is None and find_user(session, FIRST_ADMIN_NAME):
        return None
    token = create_startup_token(session, admin or add_user(session, FIRST_ADMIN_NAME, Role.ADMIN, None))
    return _LINK_PATH.format(token=token)


def _revoke_credentials(user: UserRow) -> None:
    revoke_all_sign_ins(user)
    user.link_hash = user.link_expires_at = user.token_hash = None


def _require_enabled(user: UserRow) -> None:
    if user.is_disabled:
        raise TreebankError(f"The account of {user.name} is disabled. An admin can enable it under People.")


@cache
def _get_dummy_hash() -> str:
    return generate_password_hash(secrets.token_urlsafe())
