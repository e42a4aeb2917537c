"""End-to-end tests run whole workflows through the commands, with real workers and training."""


def pytest_configure(config):
    """Register the fixtures as plugins, so that all test directories share one session-scoped instance."""
    config.pluginmanager.import_plugin("tests.fixtures.browser")
    config.pluginmanager.import_plugin("tests.fixtures.database")
