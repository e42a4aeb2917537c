"""Any title and any author stay text in both formats of a citation."""

import re
from datetime import date

import yaml
from hypothesis import given
from hypothesis import strategies as st

from treebank.operations.releases.citation import Citation

TEXTS = st.text("añ ,{}\\%&$#_~^:'\"-", min_size=1, max_size=12)


@given(TEXTS, TEXTS)
def test_citation_escapes_title_and_author(title, author):
    citation = Citation("es_1", title, [author], "1.10", date(2027, 1, 2), "PD")
    for field in citation.format_bibtex().splitlines()[1:-1]:
        assert field.count("{") == field.count("}")
        assert not re.search(r"(?<!\\)[%&$#_~^]|\\[{}]", field)
    fields = yaml.safe_load(citation.format_cff())
    assert (fields["title"], fields["version"], "license" in fields) == (title, "1.10", False)
