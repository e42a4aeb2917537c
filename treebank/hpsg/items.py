"""An item: a sentence with its readings and the data to convert them. It is stored as compressed JSON."""

import json
import zlib
from dataclasses import dataclass

from treebank.enums import MAX_READINGS
from treebank.formats import conllu
from treebank.hpsg.forests import Forest
from treebank.hpsg.rules import RuleTable, read_rule_table
from treebank.trees.sentence import Sentence


@dataclass
class Item:
    """A sentence with its readings and the data needed to convert them to dependency trees."""

    words: Sentence  # without a tree
    word_vertices: list[int]  # the chart vertex before each word, and the one after the last word
    forest: Forest
    table: RuleTable
    types: dict[str, str]  # lexical types by entry name, if the profile records them
    is_thinned: bool = False  # the profile stores only the preferred readings
    max_readings: int = MAX_READINGS

    def dumps(self) -> bytes:
        """Return the item as compressed JSON. The keys are a stored format and must not change."""
        fields = {
            "words": conllu.encode(self.words),
            "cuts": self.word_vertices,
            "forest": self.forest.to_json(),
            "table": self.table.format_lines(),
            "types": self.types,
            "is_thinned": self.is_thinned,
            "limit": self.max_readings,
        }
        return zlib.compress(json.dumps(fields).encode(), level=3)

    @classmethod
    def loads(cls, stored: bytes) -> "Item":
        """Return the item that `dumps` encoded as `stored`."""
        fields = json.loads(zlib.decompress(stored))
        return cls(
            words=conllu.decode(fields["words"], trees=False),
            word_vertices=fields["cuts"],
            forest=Forest.from_json(fields["forest"]),
            table=read_rule_table(enumerate(fields["table"], 1), "a stored table"),
            types=fields["types"],
            is_thinned=fields["is_thinned"],
            max_readings=fields["limit"],
        )


def load_item(sentence: Sentence) -> Item:
    """Decode the item attached to `sentence`, which must have one."""
    assert sentence.parser_input, "the sentence has no readings"
    return Item.loads(sentence.parser_input)
