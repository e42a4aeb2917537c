"""Insert users' text into Markdown."""

import re


def escape_markdown(value: object) -> str:
    """Return `value` on one line, with a backslash before each character that Markdown would interpret."""
    return re.sub(r"([\\`*\[\]<>|#]|(?<!\w)_)", r"\\\1", " ".join(str(value).split()))
