"""Rate limits on password attempts.

The strictest limit is per name and client address, so that a single client cannot quickly lock out a
user.
"""

from limits import parse
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from treebank.operations.accounts.users import fold_name

_NAME_AND_ADDRESS_LIMIT = parse("5/5 minutes")
_ADDRESS_LIMIT = parse("30/5 minutes")
_NAME_LIMIT = parse("60/hour")


class SignInRateLimiter:
    """In-memory moving-window counters of sign-in attempts, by user name and client address."""

    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())

    def acquire_attempt(self, name: str, address: str) -> bool:
        """Return whether an attempt is allowed, and count it.

        Call this before checking the password, so that concurrent attempts are counted too.
        """
        name = _normalize_name(name)
        return (
            self._limiter.hit(_NAME_AND_ADDRESS_LIMIT, name, address)
            and self._limiter.test(_ADDRESS_LIMIT, address)
            and self._limiter.test(_NAME_LIMIT, name)
        )

    def record_failure(self, name: str, address: str) -> None:
        """Count a wrong password against the limits of `address` and of `name`."""
        self._limiter.hit(_ADDRESS_LIMIT, address)
        self._limiter.hit(_NAME_LIMIT, _normalize_name(name))

    def record_success(self, name: str, address: str) -> None:
        """Reset the attempt count of `name` at `address`."""
        self._limiter.clear(_NAME_AND_ADDRESS_LIMIT, _normalize_name(name), address)


def _normalize_name(name: str) -> str:
    return fold_name(name.strip()[:256])
