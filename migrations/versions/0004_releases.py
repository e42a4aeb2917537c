"""Add releases, corpus and document metadata, and revisions imported from a file."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ENUM, JSONB

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.execute("ALTER TYPE reason ADD VALUE 'updated'")
    op.add_column("corpora", make_required_column("meta", JSONB(), server_default="{}"))
    op.add_column("documents", sa.Column("meta", JSONB()))
    op.create_table(
        "releases",
        make_required_column("id", sa.Integer(), sa.Identity(), primary_key=True),
        make_required_column("version", sa.Text(), unique=True),
        sa.Column("ud_name", sa.Text()),
        make_required_column("summary", JSONB()),
        make_required_column("created_at", sa.DateTime(timezone=True), server_default=sa.func.now()),
    )
    op.create_table(
        "release_files",
        make_release_id_column(),
        make_required_column("path", sa.Text(), primary_key=True),
        make_required_column("sha256", sa.Text()),
    )
    op.create_table(
        "released",
        make_release_id_column(),
        make_required_column("sent_id", sa.Text(), primary_key=True),
        make_required_column("revision", sa.Integer()),
        make_required_column("split", ENUM(name="split", create_type=False)),
        make_required_column("tier", ENUM(name="state", create_type=False)),
        make_required_column("digest", sa.BigInteger()),
    )


def make_required_column(name: str, column_type: Any, *constraints: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, *constraints, nullable=False, **options)


def make_release_id_column() -> sa.Column[int]:
    return make_required_column("release_id", sa.Integer(), sa.ForeignKey("releases.id"), primary_key=True)
