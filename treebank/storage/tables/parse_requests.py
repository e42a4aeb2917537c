"""The table that passes a text from the web process to a worker, and its trees back."""

from datetime import datetime
from typing import Any

from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import Mapped, mapped_column

from treebank.storage.tables.core import Base, BigId, Flag


class ParseRequestRow(Base):
    """A text whose sender is waiting for its trees. The sender deletes the row, and backups leave it out."""

    __tablename__ = "parse_requests"
    id: Mapped[BigId]
    content: Mapped[dict[str, Any]]  # a `ParseRequest`
    is_claimed: Mapped[Flag]  # never reset, so a text that kills a worker is not tried again
    result: Mapped[dict[str, Any] | None] = mapped_column(JSONB(none_as_null=True))  # a `ParseResponse`
    error: Mapped[str | None]
    expires_at: Mapped[datetime]  # the sweep deletes the rows of a sender that has died
