"""Run the Stanza lemmatizer of a stored model that has no `tagger` component."""

from collections.abc import Sequence
from pathlib import Path

import torch
from stanza.models.lemma.data import DataLoader
from stanza.models.lemma.trainer import Trainer

from treebank.models.device import get_device
from treebank.models.text.normalization import normalize_apostrophes
from treebank.models.training.seq2seq import MAX_WORD_CHARACTERS
from treebank.trees.sentence import Sentence

_MODEL_FILE = "lemmatizer.pt"


class _TripleLoader(DataLoader):
    """A Stanza data loader that reads a list of (form, UPOS, lemma) instead of a document."""

    def raw_data(self) -> list[tuple[str, str, str]]:
        return self.doc


class Lemmatizer:
    """Predict lemmas. If `directory` has no model, lemmas are left as they are."""

    def __init__(self, directory: Path) -> None:
        path = directory / _MODEL_FILE
        self._trainer = Trainer(model_file=str(path), device=get_device()) if path.exists() else None

    @torch.inference_mode()
    def lemmatize(self, sentences: Sequence[Sentence]) -> None:
        """Set the lemmas of tagged words in place."""
        trainer = self._trainer
        if trainer is None:
            return
        words = [word for sentence in sentences for word in sentence.words]
        pairs = list(dict.fromkeys((normalize_apostrophes(word.form), word.upos) for word in words))
        lemmas = dict(zip(pairs, trainer.predict_dict(pairs), strict=True))
        unknown = [
            (form, upos, form)
            for (form, upos), known in zip(pairs, trainer.skip_seq2seq(pairs), strict=True)
            if not known and len(form) <= MAX_WORD_CHARACTERS
        ]
        unknown.sort(key=lambda triple: len(triple[0]))
        data = _TripleLoader(
            unknown, 200, trainer.args, trainer.vocab, evaluation=True, expand_unk_vocab=True
        )
        predictions, edits = [], []
        for batch in data:
            batch_predictions, batch_edits = trainer.predict(batch, vocab=data.vocab)
            predictions += batch_predictions
            edits += batch_edits
        forms = [form for form, _, _ in unknown]
        for (form, upos, _), lemma in zip(
            unknown, trainer.postprocess(forms, predictions, edits), strict=True
        ):
            lemmas[form, upos] = " ".join(lemma.split()) or form
        for word in words:
            word.lemma = lemmas[normalize_apostrophes(word.form), word.upos]
