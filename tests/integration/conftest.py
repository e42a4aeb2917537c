"""Integration tests run operations, commands and the API against PostgreSQL, or train small models."""


def pytest_configure(config):
    """Register the fixtures as plugins, so that all test directories share one session-scoped instance."""
    config.pluginmanager.import_plugin("tests.fixtures.database")
