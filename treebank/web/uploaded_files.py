"""Make an uploaded file readable as an input source for the duration of its request."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from treebank.errors import TreebankError
from treebank.formats.files import Source, check_encoding

_MAX_FILE_NAME_LENGTH = 200


@contextmanager
def open_uploaded_file(file: Any, encoding: str) -> Iterator[Source]:
    """Yield a source for the werkzeug `file`, whose copy is deleted when the block ends.

    A blank `encoding` means UTF-8.
    """
    if not getattr(file, "filename", None):
        raise TreebankError("Choose a file.")
    name = Path(file.filename).name[-_MAX_FILE_NAME_LENGTH:]
    encoding = encoding.strip() or "utf-8"
    try:
        check_encoding(encoding)
    except TreebankError as error:
        raise TreebankError(f"`--encoding`: {error}") from None
    with tempfile.TemporaryDirectory() as temp_directory:
        source = Source(Path(temp_directory, "upload"), name, encoding)
        file.save(source.path)
        yield source
