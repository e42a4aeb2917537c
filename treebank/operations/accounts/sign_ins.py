"""Sign-ins, and the startup link that creates one without a password."""

import hashlib
import secrets
from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from treebank.storage.tables.core import UserRow
from treebank.storage.tables.sign_ins import CredentialRow, SignInRow, StartupLinkRow

LINK_LIFETIME = timedelta(days=2)
_SIGN_IN_LIFETIME = timedelta(days=30)


def create_sign_in(session: Session, user: UserRow) -> str:
    """Store a sign-in for `user`, and return the token for the browser's cookie."""
    return _create_credential(session, SignInRow, user, _SIGN_IN_LIFETIME)


def find_signed_in_user(session: Session, token: str) -> UserRow | None:
    """Return the account of the sign-in with `token`, or None if it is expired or revoked."""
    return _find_owner(session, SignInRow, token)


def revoke_sign_in(session: Session, token: str) -> None:
    """Delete the sign-in with `token`, if it exists."""
    session.execute(delete(SignInRow).filter_by(token_hash=hash_token(token)))


def revoke_all_sign_ins(user: UserRow) -> None:
    """Invalidate the sign-ins and the startup link of `user`, including any that is being created."""
    user.session_key = secrets.token_urlsafe()


def create_startup_token(session: Session, user: UserRow) -> str:
    """Return the token of a new startup link for `user`. It replaces any earlier startup link."""
    session.execute(delete(StartupLinkRow))
    return _create_credential(session, StartupLinkRow, user, LINK_LIFETIME)


def redeem_startup_token(session: Session, token: str) -> UserRow | None:
    """Delete the startup link and return its account. Of concurrent calls, only one gets the account."""
    user = _find_owner(session, StartupLinkRow, token)
    deletion = (
        delete(StartupLinkRow).filter_by(token_hash=hash_token(token)).returning(StartupLinkRow.token_hash)
    )
    return user if user and session.scalar(deletion) else None


def hash_token(token: str) -> str:
    """Return the SHA-256 hex digest under which `token` is stored."""
    return hashlib.sha256(token.encode()).hexdigest()


def _create_credential(
    session: Session, table: type[CredentialRow], user: UserRow, lifetime: timedelta
) -> str:
    session.execute(delete(table).where(table.expires_at <= func.now()))
    token = secrets.token_urlsafe(24)
    expires_at = func.now() + lifetime
    session.add(table(token_hash=hash_token(token), session_key=user.session_key, expires_at=expires_at))
    return token


def _find_owner(session: Session, table: type[CredentialRow], token: str) -> UserRow | None:
    owner = select(UserRow).join(table, table.session_key == UserRow.session_key)
    return session.scalar(owner.where(table.token_hash == hash_token(token), table.expires_at > func.now()))
