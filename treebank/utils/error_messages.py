"""Turn exceptions into messages that can be stored and shown."""

from treebank.errors import TreebankError

_MAX_MESSAGE_CHARACTERS = 2000


def describe_error(error: BaseException, *readable_types: type[BaseException]) -> str:
    """Return a bounded message for `error`, with its class name unless the message is readable alone.

    That is assumed for `TreebankError`, `OSError` and `readable_types`.
    """
    is_readable = isinstance(error, (TreebankError, OSError, *readable_types))
    message = str(error) if is_readable else f"{type(error).__name__}: {error}"
    return message.strip().replace("\0", "")[:_MAX_MESSAGE_CHARACTERS]
