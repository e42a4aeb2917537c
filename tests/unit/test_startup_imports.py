"""Slow libraries are imported only by the commands that use them."""

import subprocess
import sys


def test_help_and_status_do_not_import_slow_libraries():
    code = """
import sys, treebank.cli.main
print(*sys.modules)
import treebank.operations.admin.status, treebank.project
print(*sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    for_help, for_status = (set(line.split()) for line in output.splitlines())
    assert not for_help & {"numpy", "pydantic", "sqlalchemy"}
    assert "sqlalchemy" in for_status
    assert not for_status & {"alembic", "celery", "flask", "kombu", "requests", "scipy", "torch", "udtools"}
