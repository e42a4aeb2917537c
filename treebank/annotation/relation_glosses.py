"""Plain-language glosses of the UD relations, for questions, and the universal label sets."""

_GLOSSES = {
    "acl": "a clause that describes the noun",
    "advcl": "a clause of time, cause or the like",
    "advmod": "an adverb",
    "amod": "an adjective",
    "appos": "another name for it",
    "aux": "its auxiliary",
    "case": "its adposition or case marker",
    "cc": "its conjunction",
    "ccomp": "a clause as its object",
    "clf": "its classifier",
    "compound": "part of a compound",
    "conj": "coordinated with it",
    "cop": "its copula",
    "csubj": "a clause as its subject",
    "dep": "an unspecified dependent",
    "det": "its determiner",
    "discourse": "an interjection or a filler",
    "dislocated": "moved out of its clause",
    "expl": "a placeholder with no role",
    "fixed": "part of a fixed expression",
    "flat": "part of a name or a date",
    "goeswith": "the rest of a broken word",
    "iobj": "its indirect object",
    "list": "the next item of a list",
    "mark": "what introduces the clause",
    "nmod": "a noun phrase that describes it",
    "nsubj": "its subject",
    "nummod": "its number",
    "obj": "its object",
    "obl": "where, when, how, or another oblique",
    "orphan": "left behind by an ellipsis",
    "parataxis": "loosely set beside it",
    "punct": "punctuation",
    "reparandum": "a false start",
    "root": "the main word of the sentence",
    "vocative": "who is addressed",
    "xcomp": "a complement with no subject of its own",
    # The subtypes that many languages share.
    "acl:relcl": "a relative clause",
    "aux:pass": "its passive auxiliary",
    "compound:lvc": "the noun of a light verb",
    "compound:prt": "its verb particle",
    "nmod:poss": "its possessor",
    "nsubj:outer": "the outer subject, where its clause is the predicate",
    "nsubj:pass": "its passive subject",
    "obl:agent": "the agent of a passive",
    "obl:arg": "an oblique that it requires",
}
_UPOS_TAGS = "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"
# The label sets of a project that has no model to supply its own.
UNIVERSAL_LABELS = {
    "deprel": sorted(_GLOSSES),
    "upos": _UPOS_TAGS.split(),
}


def get_relation_gloss(deprel: str) -> str:
    """Return the gloss of `deprel` or of its base relation, or "" for a relation outside UD."""
    return _GLOSSES.get(deprel) or _GLOSSES.get(deprel.partition(":")[0], "")
