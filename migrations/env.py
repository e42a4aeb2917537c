"""The Alembic environment. It runs on the connection that `treebank.storage.database` provides."""

from alembic import context

from treebank.storage.schema import METADATA

context.configure(connection=context.config.attributes["connection"], target_metadata=METADATA)
with context.begin_transaction():
    context.run_migrations()
