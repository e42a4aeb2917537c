"""The scheme as a lead declares it, and its TOML format. Field names are the file's keys."""

import tomllib
from collections.abc import Iterable
from itertools import chain, islice
from typing import Annotated, Any, Self

import tomlkit
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from treebank.annotation.edits import SingleLine
from treebank.errors import TreebankError
from treebank.search.patterns import Pattern

ANY_UPOS = "*"  # the key of the features that every UPOS may have
MAX_SCHEME_CHARACTERS = 2_000_000
_MAX_RULES = 200


def _validate_name(name: str) -> str:
    if name.split() != [name] or name == "_":
        raise ValueError(f"the label {name!r} must not be empty or `_`, or contain spaces")
    return name


def _validate_pattern(pattern: str) -> str:
    try:
        Pattern(pattern)
    except TreebankError as error:
        raise ValueError(str(error)) from None
    return pattern


def _validate_link(link: str) -> str:
    if link and not link.startswith(("http://", "https://")):
        raise ValueError("a link must start with http:// or https://")
    return link


Name = Annotated[SingleLine, AfterValidator(_validate_name)]


class Label(BaseModel):
    """The description of a label, and the address of its guideline."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
    description: SingleLine = ""
    link: Annotated[SingleLine, AfterValidator(_validate_link)] = ""


class Feature(Label):
    """A feature with its allowed values. Without values, it is written as its name alone."""

    values: list[Name] = []


class Rule(Label):
    """A search pattern that no tree may match."""

    pattern: Annotated[str, Field(max_length=2000), AfterValidator(_validate_pattern)]


class Declaration(BaseModel):
    """The sections of a scheme. One that is None is not declared, and an empty `xpos` allows any tag."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    relations: Annotated[dict[Name, Label], Field(min_length=1)] | None = None
    upos: dict[Name, Label] | None = None
    xpos: dict[Name, Label] | None = None
    features: dict[Name, dict[Name, Feature]] | None = None  # by UPOS or `ANY_UPOS`, then by name
    rules: list[Rule] = Field(default=[], max_length=_MAX_RULES)

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> Self:
        """Validate `values`, or raise a `TreebankError` that names the invalid key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(
                str(part + 1 if isinstance(part, int) else part) for part in first["loc"] if part != "[key]"
            )
            reason = "there is no such key" if first["type"] == "extra_forbidden" else first["msg"]
            raise TreebankError(f"Invalid scheme at {key}: {reason.removeprefix('Value error, ')}") from None

    @classmethod
    def from_lines(cls, lines: Iterable[str]) -> Self:
        """Parse and validate the TOML in `lines`, which have no line terminators."""
        text = "".join(islice(chain.from_iterable(f"{line}\n" for line in lines), MAX_SCHEME_CHARACTERS + 1))
        if len(text) > MAX_SCHEME_CHARACTERS:
            raise TreebankError(f"A scheme has at most {MAX_SCHEME_CHARACTERS:,} characters.")
        try:
            return cls.from_values(tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise TreebankError(f"The scheme is not valid TOML: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        """Return the declared values, without those that equal their default."""
        return self.model_dump(exclude_defaults=True)

    def to_toml(self) -> str:
        """Return the file format, with one line for each label."""
        values = self.to_dict()
        sections: dict[str, Any] = {
            key: values[key] for key in ("relations", "upos", "xpos") if key in values
        }
        sections |= {
            f"features.{tomlkit.key(upos).as_string()}": features
            for upos, features in sorted(values.get("features", {}).items())
        }
        if values.get("features") == {}:
            sections["features"] = {}
        lines = []
        for header, labels in sections.items():
            lines += [f"[{header}]", *(_format_label(*item) for item in sorted(labels.items())), ""]
        return "\n".join([*lines, tomlkit.dumps({"rules": values["rules"]}) if self.rules else ""])

    def fill_sections(self, default: "Declaration") -> "Declaration":
        """Return a copy in which each section that is not declared is that of `default`."""
        return default.model_copy(update={key: value for key, value in self if value is not None})

    def add_labels(self, other: "Declaration") -> "Declaration":
        """Return a copy with the labels of `other` too. A label that both have keeps its description."""
        sections: dict[str, Any] = {
            key: getattr(other, key) | (getattr(self, key) or {})
            for key in ("relations", "upos", "xpos")
            if getattr(other, key)
        }
        features = {upos: dict(by_name) for upos, by_name in (self.features or {}).items()}
        for upos, by_name in (other.features or {}).items():
            for name, added in by_name.items():
                old = features.setdefault(upos, {}).get(name, added)
                features[upos][name] = old.model_copy(update={"values": sorted({*old.values, *added.values})})
        return self.model_copy(update=sections | ({"features": features} if features else {}))


def _format_label(name: str, values: dict[str, Any]) -> str:
    table = tomlkit.inline_table()
    table.update(sorted(values.items(), key=lambda item: item[0] != "values"))
    return f"{tomlkit.key(name).as_string()} = {table.as_string()}"
