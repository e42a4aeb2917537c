"""Time the lexicon page at two numbers of entries, and a decision's preview.

    python benchmarks/lexicon_size.py [SMALL LARGE]

The page reads only the table of entries, so its time depends on the vocabulary and not on the sentences.
The entries are synthetic, with Zipfian counts. benchmarks/scale.py times counting and applying a decision.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import click
from scale import create_admin_client, measure_milliseconds
from sqlalchemy import text
from tabulate import tabulate

from treebank.operations.lexicon.entries import format_entry_id
from treebank.project import create_project, open_project

REQUEST_COUNT = 5
PAGES = (
    "/lexicon",
    "/lexicon?page=100",
    "/lexicon?form=a",
    "/lexicon?form=abc",
    "/lexicon?upos=VERB",
    "/lexicon?upos=INTJ",
    f"/lexicon/decision?entry={format_entry_id(1)}&lemma=a&upos=NOUN&feats=_",
)
INSERT_ENTRIES = """
    INSERT INTO lexicon_entries (key, form, lemma, upos, feats, verified_count, machine_count, risk)
    SELECT rank, left(md5(rank::text), 10), left(md5(rank::text), 7),
        (ARRAY['VERB', 'NOUN', 'ADJ'])[rank % 3 + 1], 'Case=Nom|Number=Sing', 0, 1 + 1000000 / rank, random()
    FROM generate_series(1, :count) AS rank
"""


def time_pages(entry_count: int, directory: Path) -> list[float]:
    """Return the median milliseconds of each of `PAGES`."""
    create_project(directory, "en")
    with open_project(directory) as project:
        with project.sessions.begin() as session:
            session.execute(text(INSERT_ENTRIES), {"count": entry_count})
            session.execute(text("ANALYZE lexicon_entries"))
        client = create_admin_client(project)
        assert all(client.get(page).status_code == 200 for page in PAGES)
        return [
            statistics.median(measure_milliseconds(partial(client.get, page)) for _ in range(REQUEST_COUNT))
            for page in PAGES
        ]


@click.command(help=__doc__)
@click.argument("small", default=20_000)
@click.argument("large", default=2_000_000)
def main(small: int, large: int) -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        times = [time_pages(count, Path(temp_directory, f"{count}")) for count in (small, large)]
    rows = [(page, first, second, second / first) for page, first, second in zip(PAGES, *times, strict=True)]
    click.echo(tabulate(rows, ("ms", f"{small:,}", f"{large:,}", "ratio"), tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
