"""Connections to a team's PostgreSQL, PgBouncer and Redis, and the addresses of the web server."""

import os
import re
import socket
import ssl
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.request import urlopen

import pytest
from kombu.exceptions import OperationalError
from sqlalchemy import create_engine, make_url, text

from tests.external_servers import create_certificate, find_free_port, require_program, run_server
from tests.factories import fill_queue
from tests.fixtures.database import create_test_database
from tests.support import ROOT
from treebank.enums import TaskQueue
from treebank.errors import TreebankError
from treebank.project import create_project, open_project
from treebank.storage.broker import PARSE_BATCH_TASK, create_celery_app
from treebank.web.server import run_web_server


def execute_as_owner(url, statement):
    engine = create_engine(url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(statement)
    engine.dispose()


def relay_job_ids(project, job_ids):
    """Send `job_ids` through the project's broker, and return the ids that arrive."""
    for job_id in job_ids:
        project.broker.send_task(PARSE_BATCH_TASK, args=[job_id], ignore_result=True)
    with project.broker.connection_for_read() as connection:
        messages = [
            connection.default_channel.basic_get(TaskQueue.PARSING.value, no_ack=True) for _ in job_ids
        ]
    return [message.decode()[0][0] for message in messages]


def test_init_names_missing_grants_and_works_with_them(database_server, tmp_path):
    owner_url = make_url(create_test_database(database_server))
    execute_as_owner(owner_url, "CREATE ROLE \"Team role\" LOGIN PASSWORD 'password'")
    execute_as_owner(
        owner_url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC"
    )  # the default from PostgreSQL 15
    url = owner_url.set(username="Team role", password="password").render_as_string(hide_password=False)
    with pytest.raises(TreebankError, match="lacks privileges") as error:
        create_project(tmp_path / "project", "en", url)
    grants = re.findall("GRANT [^;]+", str(error.value))
    assert grants == [
        f'GRANT CREATE ON DATABASE {owner_url.database} TO "Team role"',
        'GRANT USAGE, CREATE ON SCHEMA public TO "Team role"',
    ]
    execute_as_owner(owner_url, ";".join(grants))
    create_project(tmp_path / "project", "en", url)


def test_database_broker_keeps_password_and_options_of_url(project, tmp_path):
    password = "two words@a/b\\c%41+d=é"
    execute_as_owner(
        project.url, f"CREATE ROLE spaced SUPERUSER LOGIN PASSWORD '{password}'".replace("%", "%%")
    )
    url = project.url.set(username="spaced", password=password, query={"application_name": "from url"})
    create_project(tmp_path / "joined", "en", url.render_as_string(hide_password=False))
    with open_project(tmp_path / "joined") as joined, project.sessions() as session:
        assert relay_job_ids(joined, [7]) == [7]
        names = text("SELECT DISTINCT application_name FROM pg_stat_activity WHERE usename = 'spaced'")
        assert session.scalars(names).all() == ["from url"]


def test_direct_connection_prepares_statements(project):
    with project.sessions() as session:
        counts = [session.scalar(text("SELECT count(*) FROM pg_prepared_statements")) for _ in range(10)]
    assert counts[-1] > counts[0]


def test_project_works_through_pgbouncer_in_transaction_mode(database_server, tmp_path):
    pgbouncer, port, url = (
        require_program("pgbouncer"),
        find_free_port(),
        make_url(create_test_database(database_server)),
    )
    configuration = tmp_path / "pgbouncer.ini"
    configuration.write_text(
        f"[databases]\n* = host={url.host} port={url.port} user={url.username} password={url.password}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\n"
    )
    user_option = ["--user", "nobody"] if os.geteuid() == 0 else []
    with run_server([pgbouncer, *user_option, configuration], port):
        create_project(tmp_path / "project", "en", url.set(port=port).render_as_string(hide_password=False))
        with open_project(tmp_path / "project") as project:
            fill_queue(project)
            # psycopg prepares a statement after five executions, under a name that other connections use too.
            with project.engine.connect() as first, project.engine.connect() as second:
                for connection in [first, second] * 10:
                    assert connection.scalar(text("SELECT count(*) FROM sentences")) == 3
                    connection.commit()
            for job_ids in (range(10), range(10, 20)):
                assert relay_job_ids(project, job_ids) == list(job_ids)


@pytest.mark.parametrize(
    ("query", "certified_address", "is_password_sent"),
    [
        ("", "127.0.0.1", False),
        ("?ssl_cert_reqs=REQUIRED", "127.0.0.1", False),
        ("?ssl_ca_certs={certificate}", "192.0.2.1", False),
        ("?ssl_ca_certs={certificate}", "127.0.0.1", True),
        ("?ssl_cert_reqs=none", "192.0.2.1", True),
    ],
)
def test_redis_password_goes_only_to_verified_server(tmp_path, query, certified_address, is_password_sent):
    certificate, key = create_certificate(tmp_path, certified_address)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def receive_first_command(listener):
        with listener:
            connection, _ = listener.accept()
        with suppress(OSError), context.wrap_socket(connection, server_side=True) as tls_connection:
            return tls_connection.recv(4096)
        return b""

    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(30)
    url = (
        f"rediss://:two words@127.0.0.1:{listener.getsockname()[1]}/0{query.format(certificate=certificate)}"
    )
    with ThreadPoolExecutor() as executor:
        command = executor.submit(receive_first_command, listener)
        app = create_celery_app(make_url("postgresql://unused"), url)
        with pytest.raises(OperationalError) as error, app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    assert (b"two words" in command.result()) == is_password_sent
    assert ("certificate verify failed" in str(error.value)) != is_password_sent


def test_server_on_all_interfaces_gives_loopback_url(project):
    with run_web_server(project, "0.0.0.0", 0) as url:
        assert url.startswith("http://127.0.0.1:")
        assert urlopen(f"{url}/healthz").status == 200


def test_container_script_applies_proxy_settings(project):
    environment = os.environ | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "TREEBANK_PUBLIC_URL": "https://trees.example.org",
        "TREEBANK_TRUSTED_PROXY": "*",
    }
    script = ["sh", ROOT / "deploy" / "entrypoint.sh", "--version"]
    subprocess.run(script, cwd=project.directory, env=environment, check=True)
    assert project.settings.web.model_dump() == {
        "public_url": "https://trees.example.org",
        "trusted_proxy": "*",
    }
