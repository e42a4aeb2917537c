"""The tables of short-lived credentials. They hold only hashes, and backups leave them out."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from treebank.storage.tables.core import Base


class CredentialRow(Base):
    """A token that is valid until `expires_at`, and only while an account has this `session_key`."""

    __abstract__ = True
    token_hash: Mapped[str] = mapped_column(primary_key=True)
    session_key: Mapped[str]
    expires_at: Mapped[datetime]


class SignInRow(CredentialRow):
    """One browser's sign-in. Its cookie holds the token."""

    __tablename__ = "sign_ins"


class StartupLinkRow(CredentialRow):
    """The link that `serve` prints until an admin has a password."""

    __tablename__ = "startup_links"
