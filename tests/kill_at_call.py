"""Run a treebank command that gets SIGKILL on entering a function: `kill_at_call.py NAME CALL ARGS...`.

NAME is as for `unittest.mock.patch`, and CALL is the number of the fatal call, from 1.
"""

import os
import pkgutil
import signal
import sys
from itertools import count
from unittest.mock import patch

from treebank.cli.main import main

if __name__ == "__main__":
    name, fatal_call = sys.argv.pop(1), int(sys.argv.pop(1))
    function, call_numbers = pkgutil.resolve_name(name), count(1)

    def call_or_kill(*arguments, **options):
        if next(call_numbers) == fatal_call:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **options)

    with patch(name, call_or_kill):
        main()
