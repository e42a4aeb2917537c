"""An untrained BERT that is small enough to train in tests."""

import transformers


def write_tiny_encoder(directory, trees):
    """Write an encoder with one piece for each form in `trees` and a window of 36, and return `directory`."""
    forms = sorted({form.lower() for tree in trees for form in tree.forms})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *forms]
    transformers.BertTokenizer({piece: index for index, piece in enumerate(pieces)}).save_pretrained(
        directory
    )
    transformers.set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=40, **sizes)
    transformers.BertModel(config).save_pretrained(directory)
    return directory


def write_tiny_masked_language_model(directory, trees):
    """Write a three-layer model with a pretraining head and one piece a letter, and return `directory`."""
    letters = sorted({letter for tree in trees for letter in tree.text.lower()})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    transformers.BertTokenizer({piece: index for index, piece in enumerate(pieces)}).save_pretrained(
        directory
    )
    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=len(pieces), **sizes)).save_pretrained(
        directory
    )
    return directory
