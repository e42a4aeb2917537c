"""Browser tests drive the pages of a running server in Chromium."""


def pytest_configure(config):
    """Register the fixtures as plugins, so that all test directories share one session-scoped instance."""
    config.pluginmanager.import_plugin("tests.fixtures.browser")
    config.pluginmanager.import_plugin("tests.fixtures.database")
