"""A small semantic role labeler: linear models over dependency paths."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from treebank.formats.roles import SemanticDependency, SrlSentence
from treebank.selection.statistics import compute_percent
from treebank.trees.decoding import Matrix
from treebank.trees.sentence import BLANK, Sentence

# Limits on the path from a predicate to a candidate argument.
_MAX_PATH_ARCS = 4
_MAX_DOWNWARD_ARCS = 2
_NAMES_FILENAME = "names.json"
_WEIGHTS_FILENAME = "weights.npz"


class _LinearClassifier(NamedTuple):
    features: dict[str, int]
    classes: list[str]
    weights: Matrix  # [feature, class]

    @classmethod
    def fit(cls, rows: Sequence[list[str]], labels: Sequence[str]) -> "_LinearClassifier":
        """Fit a linear SVM to `rows` of feature names, with one label per row."""
        from sklearn.feature_extraction.text import CountVectorizer  # slow to import
        from sklearn.svm import LinearSVC

        if len(set(labels)) == 1:
            return cls({}, [labels[0]], np.zeros((0, 1)))
        vectorizer = CountVectorizer(analyzer=list, min_df=2)
        model = LinearSVC(C=0.1, fit_intercept=False, tol=0.01, random_state=0)
        weights = model.fit(vectorizer.fit_transform(rows), labels).coef_.T
        weights = np.hstack([-weights, weights]) if len(model.classes_) == 2 else weights
        return cls(
            {name: int(row) for name, row in vectorizer.vocabulary_.items()}, model.classes_.tolist(), weights
        )

    def predict(self, features: list[str]) -> str:
        """Return the best class for the feature names in `features`. Unknown names are ignored."""
        rows = [self.features[name] for name in features if name in self.features]
        return self.classes[self.weights[rows].sum(axis=0).argmax()]


class RoleLabeler(NamedTuple):
    """Identifies the predicates of a dependency tree, and labels their arguments."""

    senses: dict[str, str]  # the most frequent sense of each lemma
    predicates: _LinearClassifier
    roles: _LinearClassifier

    @classmethod
    def fit(cls, examples: Sequence[tuple[Sentence, SrlSentence]]) -> "RoleLabeler":
        """Train on pairs of a dependency tree and its role annotation."""
        sense_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        predicate_rows, role_rows = [], []
        for tree, annotation in examples:
            gold_senses = annotation.senses
            roles = {dependency[:2]: dependency.role for dependency in annotation.dependencies}
            predicate_rows += [
                (features, "Y" if word in gold_senses else BLANK)
                for word, features in _extract_predicate_features(tree)
            ]
            for predicate, sense in gold_senses.items():
                sense_counts[_get_lemma(tree, predicate)][sense] += 1
                role_rows += [
                    (features, roles.get((predicate, word), BLANK))
                    for word, features in _extract_argument_features(tree, predicate)
                ]
        most_frequent_senses = {lemma: counts.most_common(1)[0][0] for lemma, counts in sense_counts.items()}
        return cls(
            most_frequent_senses,
            *(_LinearClassifier.fit(*zip(*rows, strict=True)) for rows in (predicate_rows, role_rows)),
        )

    def label_roles(self, tree: Sentence) -> SrlSentence:
        """Return `tree` with its predicted senses and roles."""
        lemmas = {
            word: _get_lemma(tree, word)
            for word, features in _extract_predicate_features(tree)
            if self.predicates.predict(features) != BLANK
        }
        dependencies = [
            SemanticDependency(predicate, word, self.roles.predict(features))
            for predicate in lemmas
            for word, features in _extract_argument_features(tree, predicate)
        ]
        senses = {word: self.senses.get(lemma, f"{lemma}.01") for word, lemma in lemmas.items()}
        return SrlSentence.from_tree(tree, senses, dependencies)

    def save(self, directory: Path) -> None:
        """Write the labeler to `directory`. The array order and the keys are a stored format."""
        names = [
            self.senses,
            [self.predicates.features, self.predicates.classes],
            [self.roles.features, self.roles.classes],
        ]
        (directory / _NAMES_FILENAME).write_text(json.dumps(names), "utf-8")
        np.savez_compressed(
            directory / _WEIGHTS_FILENAME, arr_0=self.predicates.weights, arr_1=self.roles.weights
        )

    @classmethod
    def load(cls, directory: Path) -> "RoleLabeler":
        """Read the labeler that `save` wrote to `directory`."""
        names = json.loads((directory / _NAMES_FILENAME).read_text("utf-8"))
        senses, (predicate_features, predicate_classes), (role_features, role_classes) = names
        with np.load(directory / _WEIGHTS_FILENAME) as arrays:
            return cls(
                senses=senses,
                predicates=_LinearClassifier(predicate_features, predicate_classes, arrays["arr_0"]),
                roles=_LinearClassifier(role_features, role_classes, arrays["arr_1"]),
            )


def compute_labeling_f1(predictions: Sequence[SrlSentence], gold: Sequence[SrlSentence]) -> float | None:
    """Return the labeled F1 of the semantic dependencies in percent, or None if there are none."""
    shared_count = total_count = 0
    for predicted, expected in zip(predictions, gold, strict=True):
        predicted_set, expected_set = set(predicted.dependencies), set(expected.dependencies)
        shared_count += len(predicted_set & expected_set)
        total_count += len(predicted_set) + len(expected_set)
    return compute_percent(2 * shared_count, total_count)


def _get_lemma(tree: Sentence, word_id: int) -> str:
    word = tree.words[word_id - 1]
    return (word.form if word.lemma == BLANK else word.lemma).lower()


def _extract_predicate_features(tree: Sentence) -> Iterator[tuple[int, list[str]]]:
    """Yield each word id with its features as a candidate predicate."""
    children = tree.list_children()
    for word_id, word in enumerate(tree.words, 1):
        lemma, tag = _get_lemma(tree, word_id), word.upos
        word_features = [
            "any",
            f"tag {tag} {word.xpos}",
            f"as {tag} {word.deprel}",
            f"lemma {lemma}",
            f"lemma {lemma} {tag}",
        ]
        lemma_features = [
            f"lemma as {lemma} {word.deprel}",
            *(f"ending {lemma[-size:]} {tag}" for size in (2, 3, 4)),
        ]
        yield (
            word_id,
            [
                *word_features,
                *lemma_features,
                *(f"has {tag} {tree.words[child - 1].deprel}" for child in children[word_id]),
            ],
        )


def _extract_argument_features(tree: Sentence, predicate: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the id and the features of each word near `predicate` in the tree."""
    children, heads, deprels = tree.list_children(), [0, *tree.heads], ["", *tree.deprels]
    paths: dict[int, tuple[str, ...]] = {predicate: ()}
    visited = [predicate]
    for word in visited:
        path = paths[word]
        downward_count = sum(step[0] == ">" for step in path)
        steps = [
            (child, f">{deprels[child]}") for child in children[word] if downward_count < _MAX_DOWNWARD_ARCS
        ]
        for neighbor, step in [*steps, (heads[word], f"<{deprels[word]}")]:
            if neighbor and neighbor not in paths and len(path) < _MAX_PATH_ARCS and step != ">punct":
                paths[neighbor] = (*path, step)
                visited.append(neighbor)
    lemma, tag = _get_lemma(tree, predicate), tree.words[predicate - 1].xpos + tree.words[predicate - 1].upos
    frame = " ".join(
        sorted(
            {
                deprels[dependent]
                for dependent in children[predicate]
                if "subj" in deprels[dependent] or "obj" in deprels[dependent]
            }
        )
    )
    for word in visited[1:]:
        path_text = "".join(paths[word])
        argument_lemma, argument_tag = _get_lemma(tree, word), tree.words[word - 1].upos
        marker = " ".join(
            _get_lemma(tree, dependent)
            for dependent in children[word]
            if deprels[dependent] in ("case", "mark")
        )
        path_features = {
            "alone": "",
            "lemma": lemma,
            "tag": tag,
            "frame": frame,
            "word": argument_lemma,
            "its tag": argument_tag,
            "marker": marker,
            "lemma and marker": f"{lemma} {marker}",
            "word and marker": f"{argument_lemma} {marker}",
            "side": f"{word < predicate} {tag} {frame}",
            "head": _get_lemma(tree, heads[word] or word),
        }
        backoff_features = [
            "any",
            f"word {argument_lemma}",
            f"lemma {lemma} {paths[word][-1]}",
            f"length {len(paths[word])} {argument_tag}",
        ]
        yield (
            word,
            [*backoff_features, *(f"{path_text} {name} {value}" for name, value in path_features.items())],
        )
