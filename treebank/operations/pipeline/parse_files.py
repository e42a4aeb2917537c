"""Parse files with the active model, without storing anything."""

from collections.abc import Iterator, Sequence

from treebank.enums import InputFormat
from treebank.formats.files import Source
from treebank.inference.output import LoadedModel, check_parser_name, parse_stream, read_sources
from treebank.operations.extensions.project_types import Feature, require_feature
from treebank.operations.inference.parser import (
    build_selector,
    constrain_ensemble,
    load_ensemble,
    require_active_model,
)
from treebank.operations.revisions.thresholds import get_rule
from treebank.project import Project
from treebank.trees.analysis import Parse
from treebank.trees.sentence import Sentence
from treebank.utils.progress import ProgressCallback


def parse_files(
    project: Project,
    sources: Sequence[Source],
    format: InputFormat | None,
    parser: str | None,
    report: ProgressCallback,
) -> Iterator[tuple[Sentence, Parse | None]]:
    """Yield each sentence of `sources` with its parse, which is None if parsing failed.

    The sentence has the tree of the parser named `parser`, or the ensemble's by default, and
    `parsers_agree` and `confidence` comments. If `format` is None, it is inferred for each source.
    """
    with project.sessions() as session:
        require_feature(session, Feature.PARSE_FILES)
        model, rule = require_active_model(session), get_rule(session)
    check_parser_name(parser, model.scores["parsers"])
    passages = read_sources(sources, format, report)
    ensemble = constrain_ensemble(load_ensemble(project, model.id), project)
    for output in parse_stream(LoadedModel(ensemble, build_selector(model, *rule)), passages, parser):
        yield output.sentence, output.parse
