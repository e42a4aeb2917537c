"""The citation of a release, as BibTeX and in the Citation File Format."""

import re
from dataclasses import dataclass
from datetime import UTC, date
from typing import Any

import yaml

from treebank.config import Settings
from treebank.storage.tables.releases import ReleaseRow

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_"}
    # BibTeX also counts an escaped brace.
    | {"{": r"\textbraceleft{}", "}": r"\textbraceright{}", "\\": r"\textbackslash{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
)
_PERSON_NAME = re.compile(r"([^,]+),\s*([^,]+)")
_SPDX_CONVERTIBLE = re.compile(r"CC0 1\.0|CC BY(-NC)?(-SA|-ND)? (2\.5|3\.0|4\.0)")


@dataclass(frozen=True)
class Citation:
    """The bibliographic data of a release. An author is `Last, First`, or else an organization."""

    key: str
    title: str
    authors: list[str]
    version: str
    release_date: date
    license: str

    @classmethod
    def from_release(cls, release: ReleaseRow, settings: Settings, file_prefix: str) -> "Citation":
        """Return the citation of `release`, with the metadata in `settings`."""
        return cls(
            key=re.sub(r"\W", "_", f"{file_prefix}_{release.version}"),
            title=settings.release.name or f"A dependency treebank ({settings.language})",
            authors=[name.strip() for name in settings.release.contributors.split(";") if name.strip()],
            version=release.version,
            release_date=release.created_at.astimezone(UTC).date(),
            license=settings.release.licence,
        )

    def format_bibtex(self) -> str:
        """Return a `@misc` entry. Without authors it has a sort key instead."""
        title, version = (value.translate(_LATEX_ESCAPES) for value in (self.title, self.version))
        fields = {
            "author" if self.authors else "key": " and ".join(map(_format_bibtex_name, self.authors))
            or title,
            "title": f"{{{title}}}",
            "year": self.release_date.year,
            "note": f"Version {version}, {self.release_date}",
        }
        lines = (f"  {name} = {{{value}}}," for name, value in fields.items())
        return "\n".join([f"@misc{{{self.key},", *lines, "}"])

    def format_cff(self) -> str:
        """Return the content of CITATION.cff. The format requires at least one author."""
        fields: dict[str, Any] = {
            "cff-version": "1.2.0",
            "message": "If you use this treebank, please cite it and the sources in its README.",
            "type": "dataset",
            "title": self.title,
            "authors": [
                {"family-names": match[1].strip(), "given-names": match[2]}
                if (match := _PERSON_NAME.fullmatch(name))
                else {"name": name}
                for name in dict.fromkeys(self.authors)
            ],
            "version": self.version,
            "date-released": self.release_date.isoformat(),
        }
        if _SPDX_CONVERTIBLE.fullmatch(self.license):
            fields["license"] = self.license.replace(" ", "-")
        return yaml.safe_dump(fields, allow_unicode=True, sort_keys=False)


def _format_bibtex_name(name: str) -> str:
    """Return `name` escaped, and in braces if BibTeX would otherwise take it apart."""
    escaped = name.translate(_LATEX_ESCAPES)
    return escaped if _PERSON_NAME.fullmatch(name) and " and " not in name.lower() else f"{{{escaped}}}"
