"""The server behind nginx, configured as docs/team.md says, with a self-signed certificate."""

import re
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import requests
from requests.adapters import HTTPAdapter

from tests.external_servers import create_certificate, find_free_port, require_program, run_server
from tests.factories import PASSWORD, make_user
from tests.support import ROOT
from treebank.config import write_setting
from treebank.enums import Role
from treebank.web.server import run_web_server

WRONG_PASSWORD_STATUSES = [401] * 5 + [429]


class SourceAddressAdapter(HTTPAdapter):
    def __init__(self, source_address):
        self.source_address = source_address
        super().__init__()

    def init_poolmanager(self, *arguments, **options):
        super().init_poolmanager(*arguments, **options, source_address=(self.source_address, 0))


class Browser(requests.Session):
    """A client that connects from `source_address`, which is in the loopback network."""

    def __init__(self, base_url, certificate, source_address):
        super().__init__()
        self.base_url, self.verify, self.trust_env = base_url, str(certificate), False
        self.mount(base_url, SourceAddressAdapter(source_address))

    def submit(self, path, headers=None, **fields):
        url = self.base_url + path
        csrf_token = re.search(r'name="csrf_token" value="([^"]+)"', self.get(url).text)[1]
        headers = {"Referer": url, **(headers or {})}
        return self.post(url, {"csrf_token": csrf_token, **fields}, headers=headers, allow_redirects=False)

    def sign_in(self, password, headers=None):
        return self.submit("/login", headers, username="admin", password=password)


def write_nginx_configuration(directory, port, upstream_url, certificate, key):
    server_block = re.search(r"```nginx\n(.*?)```", (ROOT / "docs" / "team.md").read_text(), re.DOTALL)[1]
    for pattern, replacement in [
        ("listen 443", f"listen 127.0.0.1:{port}"),
        (r"\S+/fullchain\.pem", str(certificate)),
        (r"\S+/privkey\.pem", str(key)),
        (r"http://127\.0\.0\.1:8000", upstream_url),
    ]:
        server_block, match_count = re.subn(pattern, replacement, server_block)
        assert match_count == 1, pattern
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = "".join(f"{module}_temp_path {directory / module};\n" for module in modules)
    path = directory / "nginx.conf"
    path.write_text(
        f"daemon off; master_process off; pid {directory / 'nginx.pid'}; error_log stderr; events {{}}\n"
        f"http {{ access_log off;\n{temp_paths}{server_block}}}"
    )
    return path


@pytest.fixture
def open_browser(project, tmp_path):
    """A function that returns a client of the proxy or, with `bypass_proxy`, of the server itself."""
    nginx = require_program("nginx")
    certificate, key = create_certificate(tmp_path)
    port = find_free_port()
    public_url = f"https://127.0.0.1:{port}"
    make_user(project, "admin", Role.ADMIN, PASSWORD)
    write_setting(project.directory, "web.public_url", public_url)
    with ExitStack() as stack:
        upstream_url = stack.enter_context(run_web_server(project, "127.0.0.1", 0))
        configuration = write_nginx_configuration(tmp_path, port, upstream_url, certificate, key)
        stack.enter_context(run_server([nginx, "-p", tmp_path, "-c", configuration], port))
        yield lambda source_address, bypass_proxy=False: stack.enter_context(
            Browser(upstream_url if bypass_proxy else public_url, certificate, source_address)
        )


def test_invitation_works_over_https_with_secure_cookies(open_browser):
    admin, annotator = open_browser("127.0.0.2"), open_browser("127.0.0.3")
    cookie_attributes = admin.sign_in(PASSWORD).headers["Set-Cookie"].split("; ")
    assert {"Secure", "HttpOnly", "SameSite=Lax"} <= set(cookie_attributes)
    page = admin.submit("/people", {"X-Forwarded-Host": "spoofed.example"}, name="first", role="annotator")
    link = re.search(r'id="link" value="([^"]+)"', page.text)[1]
    assert link.startswith(f"{admin.base_url}/welcome/")
    assert annotator.submit(urlsplit(link).path, password=PASSWORD).headers["Location"] == "/queue"
    assert "Password for first" in annotator.get(f"{annotator.base_url}/password").text
    # The Referer is checked only if the server knows that the request came over HTTPS.
    headers = {"Referer": "https://other.example/", "X-Forwarded-Proto": "http"}
    assert admin.submit("/people", headers, name="second", role="annotator").status_code == 400


def test_throttle_uses_client_address_and_ignores_spoofed_one(open_browser):
    guesser = open_browser("127.0.0.2")
    responses = [guesser.sign_in("wrong", {"X-Forwarded-For": f"192.0.2.{index}"}) for index in range(6)]
    assert [response.status_code for response in responses] == WRONG_PASSWORD_STATUSES
    assert open_browser("127.0.0.3").sign_in(PASSWORD, {"X-Forwarded-For": "127.0.0.2"}).status_code == 302


def test_forwarded_address_is_ignored_from_peer_that_is_not_proxy(open_browser):
    guesser = open_browser("127.0.0.2", bypass_proxy=True)
    # requests would not send the Secure cookie over HTTP.
    guesser.headers["Cookie"] = (
        guesser.get(f"{guesser.base_url}/login").headers["Set-Cookie"].partition(";")[0]
    )
    responses = [guesser.sign_in("wrong", {"X-Forwarded-For": f"192.0.2.{index}"}) for index in range(6)]
    assert [response.status_code for response in responses] == WRONG_PASSWORD_STATUSES
