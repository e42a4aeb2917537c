"""Convert the lines of a sentence to plain CoNLL-U, from CoNLL-U Plus or from a padded file.

CoNLL-U Plus is specified at universaldependencies.org/ext-format.html.
"""

import re

from treebank.errors import InputError
from treebank.trees.sentence import BLANK
from treebank.trees.spacing import join_items

Block = list[tuple[int, str]]  # the numbered, non-blank lines of one sentence

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")

_PADDING = " \t"
_HEADER = re.compile(r"#\s*global\.columns\s*=(.*)")
_STRUCTURAL_COMMENT = re.compile(r"#\s*(sent_id|text)\s*=")
_POSSIBLE_QUOTING = re.compile(r'"(?<=[\t\n]")[^\t\n]')
_QUOTED_CELL = re.compile(r'"(?=.*[",;].*")(?:[^"]|"")++"')
_QUOTING_REASON = (
    "spreadsheet quoting: a spreadsheet has put quotation marks around a cell that contains a comma or a "
    "quotation mark. Save the file as tab-separated text without quoting, or paste its cells into a "
    "text editor"
)


class BlockNormalizer:
    """Normalize the successive blocks of the file named `source`.

    With `keep_header`, a `# global.columns` that lists the ten standard columns stays as a comment.
    """

    def __init__(self, source: str, keep_header: bool) -> None:
        self._source, self._keep_header = source, keep_header
        self._columns: tuple[str, ...] = COLUMNS

    def apply_header(self, block: Block) -> Block:
        """Adopt the columns of a `# global.columns` in `block`, and return the lines that remain."""
        for index, (line_number, line) in enumerate(block):
            if line[0] != "#":
                break
            if "global.columns" in line and (match := _HEADER.match(line)):
                self._columns = self._parse_header(line_number, match[1])
                if self._columns != COLUMNS or not self._keep_header:
                    return block[:index] + self.apply_header(block[index + 1 :])
        return block

    def normalize_block(self, block: Block) -> Block:
        """Return `block` with the ten standard columns and no padding. Raise `InputError` if it is quoted."""
        text = "\n".join(["", *[line for _, line in block], ""])
        if " \n" in text or "\t\n" in text:
            block = self._remove_padding(block)
        if '"' in text and _POSSIBLE_QUOTING.search(text):
            self._require_no_quoting(block)
        return block if self._columns == COLUMNS else self._convert_columns(block)

    def _parse_header(self, line_number: int, value: str) -> tuple[str, ...]:
        columns = tuple(name.upper() if name.upper() in COLUMNS else name for name in value.split())
        if "FORM" not in columns or len(set(columns)) < len(columns) or re.search("[|=]", value):
            reason = "`# global.columns` must list distinct column names, including FORM, without | or ="
            raise InputError(self._source, line_number, reason)
        return columns

    def _remove_padding(self, block: Block) -> Block:
        """Strip trailing spaces and tabs. A valid sentence keeps those of its free-text comments."""
        tab_count = len(self._columns) - 1
        has_padded_words = any(line[0] != "#" and line[-1] in _PADDING for _, line in block)

        def strip_line(line: str) -> str:
            stripped = line.rstrip(_PADDING)
            if line[0] != "#":  # an empty last column is an error, not padding
                return stripped if stripped.count("\t") >= tab_count else line
            is_padded = has_padded_words or line.count("\t") >= tab_count or _STRUCTURAL_COMMENT.match(line)
            return stripped if is_padded else line

        return [(line_number, strip_line(line)) for line_number, line in block]

    def _require_no_quoting(self, block: Block) -> None:
        comments = "\n".join(line for _, line in block if line[0] == "#")
        for line_number, line in block:
            cells = {} if line[0] == "#" else dict(zip(self._columns, line.split("\t"), strict=False))
            # A FORM that `# text` also has is a real token.
            if line.startswith('"#') or any(
                _QUOTED_CELL.fullmatch(cell) and cell not in comments
                for cell in (cells.get(name, "") for name in ("FORM", "FEATS", "MISC"))
            ):
                raise InputError(self._source, line_number, _QUOTING_REASON)

    def _convert_columns(self, block: Block) -> Block:
        """Reorder the columns, with `_` for a missing one and `NAME=value` in MISC for an additional one."""
        converted, word_count = [], 0
        for line_number, line in block:
            values = line.split("\t")
            # Without an ID column, a word line can start with #.
            if line[0] == "#" and (
                self._columns[0] == "ID" or len(values) != len(self._columns) or " " in line
            ):
                converted.append((line_number, line))
                continue
            if len(values) != len(self._columns):
                reason = (
                    f"`# global.columns` lists {len(self._columns)} columns, and this line has {len(values)}"
                )
                raise InputError(self._source, line_number, reason)
            word_count += 1
            cells = {"ID": str(word_count), **dict(zip(self._columns, values, strict=True))}
            standard = [cells.pop(name, BLANK) for name in COLUMNS]
            if additional := [
                name + "=" + value.strip().replace("|", r"\p")
                for name, value in cells.items()
                if value.strip() not in ("", BLANK)
            ]:
                standard[-1] = join_items([standard[-1], *additional])
            converted.append((line_number, "\t".join(standard)))
        return converted
