"""Shared fixtures, environment, Hypothesis profile and test order."""

import gc
import os
import sys

import pytest
from hypothesis import settings

from treebank.utils.system import configure_numeric_libraries, limit_hub_timeouts, reduce_gc_frequency

# The first trains the demo. The next do not need it, so the other process is not idle meanwhile.
_FIRST_MODULES = (
    "e2e/test_whole_loop",
    "e2e/test_pretraining",
    "integration/test_stanza_package",
    "e2e/test_stored_project",
    "e2e/test_training",
)

# Without cached bytecode, every subprocess would compile the product.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
configure_numeric_libraries()
limit_hub_timeouts()
reduce_gc_frequency()
os.environ["OMP_NUM_THREADS"] = "1"  # the tests run in parallel
os.environ["TREEBANK_OFFLINE"] = "1"  # only the tests that start their own UD server unset it
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=80, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    from tests.fork_server import run_server  # imports numpy, which must follow the settings above

    with run_server():
        yield


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """Run the slowest modules first, and each module in one process, so that its fixtures are built once."""
    ranks = {name: rank for rank, name in enumerate(_FIRST_MODULES)}
    items.sort(key=lambda item: ranks.get(f"{item.path.parent.name}/{item.path.stem}", len(ranks)))
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


def pytest_collection_finish():
    """Exclude the imported libraries from garbage collection, which runs whenever a model is loaded."""
    gc.freeze()
