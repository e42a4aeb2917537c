"""Time the workbench under a team of simulated annotators, over HTTP against `treebank serve`.

    python benchmarks/workbench.py [GOLD.conllu] [--queued N] [--annotators N] [--seconds N]

GOLD, by default the bundled sample, is imported, and its text is queued repeatedly with fake analyses. Each
annotator opens the next sentence, answers its questions and saves, with a delay before each action. They use
all three queue orders, one has assigned documents, and a tenth of the sentences are annotated twice.
"""

import json
import random
import re
import secrets
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, OpenerDirector, Request, build_opener

import click
import fake_parser
from tabulate import tabulate

from treebank.config import write_setting
from treebank.enums import InputFormat, Order, Role
from treebank.formats import conllu
from treebank.formats.files import Source
from treebank.operations.accounts import users as accounts
from treebank.operations.annotation.assignments import assign_documents, list_documents
from treebank.operations.corpora.gold_importer import import_gold
from treebank.operations.corpora.text_loader import load_text
from treebank.project import Project, create_project, open_project
from treebank.utils.system import build_module_command

DELAY_RANGE_SECONDS = (1, 5)
HEALTH_CHECK = "health check"


class HttpAnnotator:
    """A simulated annotator who signs in through `link` and appends each request's latency to `times`."""

    def __init__(self, base_url: str, link: str, index: int, times: dict[str, list[float]]) -> None:
        self._base_url, self._times, self._rng = base_url, times, random.Random(index)
        self._browser: OpenerDirector = build_opener(HTTPCookieProcessor())
        form = self._browser.open(base_url + link).read().decode()
        (csrf_token,) = re.findall(r'name="csrf_token" value="([^"]+)"', form)
        fields = {"csrf_token": csrf_token, "password": secrets.token_urlsafe()}
        self._browser.open(base_url + link, urlencode(fields).encode()).read()
        self._csrf_token = self._open_next_sentence()["csrfToken"]
        queue_filter = {"csrf_token": self._csrf_token, "order": list(Order)[index % len(Order)]}
        self._browser.open(f"{base_url}/queue", urlencode(queue_filter).encode()).read()

    def annotate_until(self, deadline: float) -> None:
        """Answer questions and save sentences until the monotonic time `deadline`."""
        self._wait_between_actions()
        while time.monotonic() < deadline:
            page = self._open_next_sentence()
            view, api = page["view"], f"{page['apiPrefix']}{page['sentenceId']}"
            while (question := view["question"]) and time.monotonic() < deadline:
                option = question["options"][0]
                words = [view["words"][number - 1]["form"] for number in (question["word"], option["head"])]
                self._time_request(
                    "precedents", f"{api}/precedents?" + urlencode({"form": words[0], "head": words[1]})
                )
                self._wait_between_actions()
                step = {
                    "do": "attach",
                    "word": question["word"],
                    "head": option["head"],
                    "deprel": option["deprel"],
                }
                view = json.loads(
                    self._time_request("answer", f"{api}/steps", {"revision": view["revision"], "step": step})
                )
            self._wait_between_actions()
            self._time_request("save", f"{api}/save", {"revision": view["revision"], "despite_faults": True})

    def _wait_between_actions(self) -> None:
        self._time_request(HEALTH_CHECK, "/healthz")
        time.sleep(self._rng.uniform(*DELAY_RANGE_SECONDS))

    def _open_next_sentence(self) -> Any:
        data = re.search(r'id="page-data">(.*?)</script>', self._time_request("next sentence", "/queue"))
        assert data
        return json.loads(data[1])

    def _time_request(self, kind: str, path: str, body: object = None) -> str:
        request = Request(self._base_url + path)
        if body:
            request.data = json.dumps(body).encode()
            request.headers = {"Content-type": "application/json", "X-CSRFToken": self._csrf_token}
        started = time.perf_counter()
        response = self._browser.open(request).read()
        self._times[kind].append(1000 * (time.perf_counter() - started))
        return response.decode()


def populate_project(project: Project, gold: Path, queued: int, annotators: int) -> list[str]:
    """Import `gold`, queue `queued` sentences, create the annotators, and return their sign-in links."""
    source, text = Source(gold, gold.name), project.directory / "text.txt"
    trees = [entry.sentence for entry in conllu.read(source.read_lines(), source.name)]
    import_gold(project, [source])
    fake_parser.write_text(trees, queued, text)
    load_text(project, [Source(text, text.name)], InputFormat.LINES, keep_duplicates=True)
    fake_parser.store_parses(project, [fake_parser.make_fake_result(tree, disagree=True) for tree in trees])
    with project.sessions.begin() as session:
        users = [
            accounts.add_user(session, f"simulated {index}", Role.ANNOTATOR, None)
            for index in range(annotators)
        ]
        assign_documents(
            session, 2, [document.id for document, *_ in list_documents(session, 2, 1)], users[0]
        )
        return [accounts.issue_link(user) for user in users]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("gold", type=Path, default=fake_parser.SAMPLE_PATH)
@click.option("--queued", default=100_000, help="Number of queued sentences.")
@click.option("--annotators", default=20, help="Number of simulated annotators.")
@click.option("--seconds", default=120, help="Duration of each measurement.")
def main(gold: Path, queued: int, annotators: int, seconds: int) -> None:
    times: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory, "project")
        create_project(directory, "en")
        write_setting(directory, "retraining.enabled", "false")
        write_setting(directory, "queue.double_share", "10")
        with open_project(directory) as project:
            links = populate_project(project, gold, queued, annotators)
            command = build_module_command("treebank", "-C", str(directory), "serve", "--port", "0")
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
                assert server.stdout
                base_url = server.stdout.readline().split()[-1]
                try:
                    time.sleep(15)  # the workers start
                    clients = [
                        HttpAnnotator(base_url, link, number, times) for number, link in enumerate(links)
                    ]
                    times.clear()
                    deadline = time.monotonic() + seconds
                    with ThreadPoolExecutor(annotators) as pool:
                        list(pool.map(lambda client: client.annotate_until(deadline), clients))
                finally:
                    server.terminate()
    p95_milliseconds = {kind: statistics.quantiles(values, n=20)[-1] for kind, values in times.items()}
    rows = [
        (
            kind,
            len(values),
            statistics.median(values),
            p95_milliseconds[kind],
            p95_milliseconds[kind] / p95_milliseconds[HEALTH_CHECK],
        )
        for kind, values in times.items()
    ]
    headers = ("", "requests", "median, ms", "95th percentile, ms", f"ratio to a {HEALTH_CHECK}")
    click.echo(tabulate(rows, headers, tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
