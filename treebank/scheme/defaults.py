"""The default scheme: UD's lists for the language together with the seed's labels, or the seed's alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from treebank.annotation.relation_glosses import UNIVERSAL_LABELS, get_relation_gloss
from treebank.scheme.declaration import ANY_UPOS, Declaration, Feature, Label
from treebank.trees.sentence import BLANK

_GUIDELINES_URL = "https://universaldependencies.org"


class SeedLabels(NamedTuple):
    """The labels that a seed uses."""

    relations: list[str]
    upos: list[str]
    features: list[tuple[str, str]]  # a UPOS or `ANY_UPOS`, and one item such as `Case=Nom`

    @classmethod
    def from_model_labels(cls, labels: Mapping[str, list[str]]) -> "SeedLabels":
        """Return the `labels` of a model, which do not record the UPOS that each feature occurs with."""
        features = [(ANY_UPOS, item) for item in labels.get("feats", ())]
        return cls(labels.get("deprel", []), labels.get("upos", []), features)


def build_default_declaration(language: str, seed: SeedLabels) -> Declaration:
    """Return the scheme of a project that declares none. A section is UD's if most seed labels are."""
    relations, tags = (set(labels) - {BLANK} for labels in (seed.relations, seed.upos))
    items = {(upos, item) for upos, item in seed.features if item != BLANK}
    ud = _build_ud_declaration(language)
    has_ud_tags = _is_majority(tag in UNIVERSAL_LABELS["upos"] for tag in tags)
    ud_sections = {
        "relations": _is_majority(name.partition(":")[0] in UNIVERSAL_LABELS["deprel"] for name in relations),
        "upos": has_ud_tags,
        "features": has_ud_tags and _is_majority("=" in item and item[0].isupper() for _, item in items),
    }
    values: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for upos, item in items:
        name, _, value = item.partition("=")
        values[upos][name].update(filter(None, value.split(",")))
    observed = Declaration.model_construct(
        relations={name: Label(description=get_relation_gloss(name)) for name in relations},
        upos=dict.fromkeys(tags, Label()),
        features={
            upos: {name: Feature.model_construct(values=sorted(names[name])) for name in names}
            for upos, names in values.items()
        },
    )
    sections: dict[str, Any] = {key: getattr(ud, key) if is_ud else {} for key, is_ud in ud_sections.items()}
    return Declaration.model_construct(**sections).add_labels(observed)


def _is_majority(conditions: Iterable[bool]) -> bool:
    """Return whether more than half of `conditions` hold, or there are none."""
    results = list(conditions)
    return not results or 2 * sum(results) > len(results)


@cache
def _build_ud_declaration(language: str) -> Declaration:
    """Return the labels that UD registers for `language`, or the universal ones if it registers none."""
    from udtools.data import Data  # slow to import

    data = Data()
    relations = {
        name: Label(
            description=get_relation_gloss(name),
            link=_make_link(language, "dep", name, data.deprel.get(language, {}).get(name, {})),
        )
        for name in data.udeprel | data.get_deprel_for_language(language)
    }
    features: defaultdict[str, dict[str, Feature]] = defaultdict(dict)
    for name, record in data.feats.get(language, {}).items():
        for upos, counts in record["byupos"].items() if record["permitted"] else ():
            if values := sorted(value for value, count in counts.items() if count):
                features[upos][name] = Feature(values=values, link=_make_link(language, "feat", name, record))
    if not features:
        universal: defaultdict[str, set[str]] = defaultdict(set)
        for name, record in (item for by_name in data.feats.values() for item in by_name.items()):
            if record["doc"] == "global":
                universal[name].update(record["uvalues"], record["unused_uvalues"])
        features[ANY_UPOS] = {
            name: Feature(values=sorted(values), link=_make_link(language, "feat", name, {}))
            for name, values in universal.items()
            if values
        }
    tags = {tag: Label(link=_make_link(language, "pos", tag, {})) for tag in data.upos}
    return Declaration.model_construct(relations=relations, upos=tags, features=dict(features))


def _make_link(language: str, section: str, name: str, record: dict[str, Any]) -> str:
    """Return the address of the guideline for the label `name`, which has `record` in UD's lists."""
    page = name.replace(":", "-").replace("[", "-").removesuffix("]")
    page += "_" if name.lower() == "aux" else ""  # `aux` is a reserved file name on Windows
    return f"{_GUIDELINES_URL}/{language if record.get('doc') == 'local' else 'u'}/{section}/{page}.html"
