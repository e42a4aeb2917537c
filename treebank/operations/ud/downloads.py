"""HTTP downloads with a size limit and timeouts."""

import re
from http import HTTPStatus
from pathlib import Path

from treebank.errors import TreebankError
from treebank.formats.files import check_unpacked_size

_MAX_DOWNLOAD_BYTES = 2 * 10**9
_CONNECT_TIMEOUT_SECONDS = 10
_READ_TIMEOUT_SECONDS = 30


class NotFoundError(TreebankError):
    """The server answered with HTTP 404."""


class TransferError(TreebankError):
    """The connection could not be made, timed out or was interrupted."""


def download_file(url: str, path: Path) -> None:
    """Write the body of `url` to `path`. After an error, `path` may hold a part of it."""
    import requests  # slow to import, and most commands that use this module download nothing

    timeout = (_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS)
    try:
        with requests.get(url, stream=True, timeout=timeout) as response, path.open("wb") as file:
            if not response.ok:
                error_type = NotFoundError if response.status_code == HTTPStatus.NOT_FOUND else TreebankError
                raise error_type(
                    f"{redact_url(url)}: the server answers {response.status_code} {response.reason}."
                )
            for block in response.iter_content(2**20):
                file.write(block)
                check_unpacked_size(path.name, file.tell(), response.raw.tell() or file.tell())
                if file.tell() > _MAX_DOWNLOAD_BYTES:
                    raise TreebankError(
                        f"{path.name} exceeds the limit of {_MAX_DOWNLOAD_BYTES // 10**9} GB for a download."
                    )
    except requests.RequestException as error:
        raise TransferError(f"{redact_url(url)} could not be downloaded ({type(error).__name__}).") from None


def redact_url(url: str) -> str:
    """Return `url` without its credentials, query and fragment."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url)
