"""Train only the segmenters with the `quick` preset, and evaluate them on the test split as prose.

    python benchmarks/segmentation.py WORK TREEBANK_DIRECTORY...

The seed is nine tenths of the dev file, and the other tenth tunes the mixture. The lowest eight layers of the
pretrained XLM-R replace a parser's fine-tuned encoder. Components that exist in WORK are not trained again.
"""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import click
from ud_files import read_split

from treebank.models.encoders.subword import SubwordEncoder
from treebank.models.encoders.transformer import PretrainedEncoder
from treebank.models.network import Network
from treebank.models.presets import TrainingOptions, make_training_configs
from treebank.models.text.mwt_expander import train_expander
from treebank.models.text.segmenter import Segmenter
from treebank.models.text.segmenter_training import train_segmenter
from treebank.models.text.tokenizer import train_tokenizer
from treebank.selection.ud_metrics import compute_ud_scores, reconstruct_paragraphs
from treebank.trees.rule_tokenizer import add_placeholder_tree
from treebank.trees.sentence import Sentence, remove_whitespace
from treebank.utils.progress import ignore_progress

ENCODER = "FacebookAI/xlm-roberta-base"


def train_segmenters(trees: list[Sentence], directory: Path, encoder: SubwordEncoder) -> None:
    run_length = 20 if len(trees) > 400 else 5
    seed = [tree for index, tree in enumerate(trees) if index // run_length % 10 != 2]
    dev = [tree for index, tree in enumerate(trees) if index // run_length % 10 == 2]
    configs = make_training_configs(TrainingOptions("", "quick", ENCODER, seed=1), "")
    directory.mkdir(parents=True, exist_ok=True)
    for component, train_component in (
        ("tokenizer", partial(train_tokenizer)),
        ("expander", partial(train_expander)),
        ("segmenter", partial(train_segmenter, encoder=encoder, dev=dev)),
    ):
        if not (directory / component).exists():
            temp_directory = Path(mkdtemp(dir=directory))
            train_component(seed, configs[component], temp_directory, on_progress=ignore_progress)
            temp_directory.rename(directory / component)


def iter_keys(sentences: Sequence[Sentence]) -> Iterator[tuple[int, str, tuple[str, ...]]]:
    """Yield each sentence's offset and text, both without whitespace, and its words."""
    offset = 0
    for sentence in sentences:
        text = remove_whitespace(sentence.text)
        yield offset, text, tuple(sentence.forms)
        offset += len(text)


def evaluate_segmenter(segmenter: Segmenter, gold: list[Sentence]) -> str:
    segmented = segmenter.segment(reconstruct_paragraphs(gold), split_sentences=True)
    sentences = [sentence for segments in segmented for _, sentence in segments]
    scores = compute_ud_scores(gold, list(map(add_placeholder_tree, sentences)))
    gold_keys = set(iter_keys(gold))
    errors: dict[str, list[bool]] = {"disputed": [], "undisputed": []}
    for sentence, key in zip(sentences, iter_keys(sentences), strict=True):
        assert sentence.segmentation
        errors["undisputed" if sentence.segmentation.is_agreed else "disputed"].append(key not in gold_keys)
    return f"words {scores['words']:.2f}, sentences {scores['sentences']:.2f}; " + ", ".join(
        f"{name} {len(group) / len(sentences):.1%} ({sum(group) / len(group):.1%} wrong)"
        for name, group in errors.items()
        if group
    )


@click.command(help=__doc__)
@click.argument("work", type=click.Path(path_type=Path))
@click.argument("treebank_directories", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(work: Path, treebank_directories: tuple[Path, ...]) -> None:
    logging.getLogger("stanza").setLevel(logging.WARNING)
    Network(PretrainedEncoder.from_pretrained(ENCODER, layer_count=8), {}).save(work / "encoder")
    encoder = Network.load(work / "encoder").encoder
    assert isinstance(encoder, SubwordEncoder)
    for treebank_directory in treebank_directories:
        directory, gold = work / treebank_directory.name, read_split(treebank_directory, "test")
        train_segmenters(read_split(treebank_directory, "dev"), directory, encoder)
        for name, segmenter in (("Stanza", Segmenter(directory)), ("both", Segmenter(directory, encoder))):
            click.echo(f"{treebank_directory.name}, {name}: {evaluate_segmenter(segmenter, gold)}")


if __name__ == "__main__":
    main()
