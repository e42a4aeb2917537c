"""The `treebank` command.

Commands import their implementation inside the function, so that `treebank COMMAND --help` loads
neither SQLAlchemy, Flask nor torch. A lazy command group would not achieve that, because it must
import a command's module to list its options.
"""
