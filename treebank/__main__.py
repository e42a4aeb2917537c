"""Run the command line with `python -m treebank`."""

from treebank.cli.main import main

main()
