"""Keep a reloaded or outdated form from replacing a link or an API token that is in use.

Such a form carries a fingerprint of the secret that it replaces, in its field `replaces`.
"""

from flask import request

_FINGERPRINT_LENGTH = 12  # hexadecimal digits


def get_fingerprint(secret_hash: str | None) -> str:
    """Return the prefix of `secret_hash` that a form carries, or "" if there is no secret."""
    return (secret_hash or "")[:_FINGERPRINT_LENGTH]


def replaces_unseen_secret(secret_hash: str | None) -> bool:
    """Return whether the stored `secret_hash` was created after the submitted form was rendered."""
    return secret_hash is not None and request.form.get("replaces") != get_fingerprint(secret_hash)
