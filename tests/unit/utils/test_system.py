"""Process environment settings."""

import os

from treebank.utils.system import limit_hub_timeouts


def test_limit_hub_timeouts_caps_only_values_that_overflow_poll(monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "300")
    limit_hub_timeouts()
    assert int(os.environ["HF_HUB_ETAG_TIMEOUT"]) * 1000 < 2**31
    assert os.environ["HF_HUB_DOWNLOAD_TIMEOUT"] == "300"
