"""A local HTTP server with the URL layout of UD's GitHub organization."""

import json
import tarfile
import threading
from contextlib import contextmanager
from functools import cache
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

from treebank.config import write_setting
from treebank.formats.ud_validation import DATA_FILE_NAMES
from treebank.operations.ud.registry import OFFLINE_VARIABLE

CONTRIBUTING_PATH = "UD_English-EWT/raw/dev/CONTRIBUTING.md"
CONTRIBUTING_NOTICE = "# Contributing\n\nThe test server's notice – with a non-ASCII dash.\n"
VALIDATOR_DATA_PATH = "tools/raw/master/data"
LANGUAGES_PATH = "docs-automation/raw/master/codes_and_flags.yaml"
LANGUAGES = "".join(
    f"{name}:\n  flag: XX\n  lcode: {code}\n"
    for name, code in {"English": "en", "Norwegian": "no", "Czech": "cs", "Harbour Creole": "qhc"}.items()
)
RELEASES = {
    "releases": {
        "2.9": {"treebanks": ["UD_English-EWT", "UD_English-Old"]},
        "2.10": {"treebanks": ["UD_English-EWT", "UD_English-Renamed", "UD_Harbour_Creole-NewTB"]},
    },
    "renamed_after_release": {"2.9": [["UD_English-Old", "UD_English-Renamed"]]},
}


@cache
def read_reduced_validator_file(name):
    """Return a data file of the installed udtools with three languages, which loads much faster."""
    content = json.loads((files("udtools") / "data" / name).read_bytes())
    for key, value in content.items():
        if isinstance(value, dict):
            content[key] = {code: value[code] for code in ("en", "no", "zh") if code in value}
    return json.dumps(content)


class UdServer:
    def __init__(self, root_directory):
        self.root_directory = root_directory
        self.request_paths = []
        self.drops_connections = False
        self.url = None
        for name in DATA_FILE_NAMES:
            self.write_file(f"{VALIDATOR_DATA_PATH}/{name}", read_reduced_validator_file(name))
        self.write_file(CONTRIBUTING_PATH, CONTRIBUTING_NOTICE)
        self.write_file(LANGUAGES_PATH, LANGUAGES)
        self.write_file("docs-automation/raw/master/valdan/releases.json", json.dumps(RELEASES))
        self.write_file("docs/raw/pages-source/contributing/parallel.md", "* `tides`: English, Czech\n")

    def write_file(self, url_path, text):
        path = self.root_directory / url_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())

    def write_archive(self, repository, ref, source_directory, commit=None):
        path = self.root_directory / repository / "archive" / "refs" / f"{ref}.tar.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, "w:gz", pax_headers={"comment": commit} if commit else None) as archive:
            archive.add(source_directory, repository)

    def register_deprel(self, language, deprel):
        path = self.root_directory / VALIDATOR_DATA_PATH / "deprels.json"
        content = json.loads(path.read_bytes())
        english = content["deprels"]["en"]
        content["deprels"].setdefault(language, dict(english))[deprel] = english["nsubj:pass"]
        path.write_text(json.dumps(content))


@contextmanager
def serve_ud(project, root_directory, monkeypatch):
    """Start a `UdServer`, and set it as the `ud_url` of `project`."""
    ud_server = UdServer(root_directory)

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=root_directory)

        def do_GET(self):
            ud_server.request_paths.append(self.path)
            if not ud_server.drops_connections:
                super().do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.02,), daemon=True).start()
        ud_server.url = f"http://127.0.0.1:{http_server.server_port}"
        write_setting(project.directory, "ud_url", ud_server.url)
        monkeypatch.delenv(OFFLINE_VARIABLE, raising=False)
        try:
            yield ud_server
        finally:
            http_server.shutdown()
