"""kombu's pgmq transport, with the same connection parameters as the rest of the project.

pgmq rebuilds a connection string from five fields of the URL, without quoting them. That breaks on a
password with a space, logs part of that password, and drops options such as `sslmode`.
"""

from typing import Any

from kombu.transport import pgmq
from pgmq import PGMQueue
from psycopg_pool import ConnectionPool

from treebank.storage.database import configure_prepared_statements, get_connection_parameters


class _Client(PGMQueue):
    def close(self) -> None:
        """Close the pool, which the base class does only for a pool that it created."""
        if self.pool is not None:
            self.pool.close()


class Transport(pgmq.Transport):
    """The pgmq transport with a connection pool that is built from `database_url` in the transport
    options.
    """

    client: Any  # the kombu connection

    def _create_pgmq_client(self) -> PGMQueue:
        options = self.client.transport_options
        pool = ConnectionPool(
            kwargs=get_connection_parameters(options["database_url"]),
            configure=configure_prepared_statements,
            min_size=1,
            max_size=options["pool_size"],
            timeout=options["pool_timeout"],
            open=True,
        )
        return _Client(
            pool=pool,
            conn_string=None,  # the default is another application's DATABASE_URL
            vt=pgmq.Channel.default_visibility_timeout,
            init_extension=False,  # a migration installs it as plain SQL
        )
