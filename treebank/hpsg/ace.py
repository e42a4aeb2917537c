"""Create a profile from raw text with the ACE parser, through PyDelphin."""

import subprocess
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from delphin import ace, itsdb, tsdb
from delphin.exceptions import PyDelphinException

from treebank.errors import TreebankError
from treebank.hpsg.profiles import build_standard_schema, write_relation
from treebank.utils.progress import ProgressCallback


def parse_with_ace(
    sentences: Sequence[str],
    grammar_path: Path,
    executable: str,
    max_readings: int,
    output_directory: Path,
    report: ProgressCallback,
) -> None:
    """Parse `sentences` into a new profile, with at most `max_readings` readings per item."""
    schema = build_standard_schema()
    tsdb.initialize_database(output_directory, schema, files=True)
    rows = ({"i-id": item_id, "i-input": text} for item_id, text in enumerate(sentences, 1))
    write_relation(output_directory, schema, "item", rows)
    parsed_counter = count(1)
    try:
        # `--udx` adds lexical types to the derivations.
        with ace.ACEParser(
            grammar_path,
            cmdargs=["-n", str(max_readings), "--rooted-derivations", "--udx"],
            executable=executable,
        ) as parser:
            itsdb.TestSuite(output_directory).process(
                parser, callback=lambda _: report(next(parsed_counter), len(sentences))
            )
    except FileNotFoundError:
        raise TreebankError(
            f"ACE executable {executable!r} was not found. Install ACE, or pass its path with --ace."
        ) from None
    except (PyDelphinException, subprocess.CalledProcessError, BrokenPipeError, ValueError) as error:
        raise TreebankError(f"ACE failed with the grammar {grammar_path}: {error}") from error
