"""Import Stanza and SuPar, and load Stanza's models, without the modules that parsing does not use.

Those modules would double the time to the first result. Import this one before either library.
"""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from treebank.models.device import get_device

_DEFERRED_MODULES = ("networkx", "nltk", "transformers")


class _DeferredModule(ModuleType):
    """Imports the module of its name when one of its attributes is first read."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def _import_libraries() -> None:
    for name in _DEFERRED_MODULES:
        sys.modules.setdefault(name, _DeferredModule(name))
    try:
        import_module("stanza")
        import_module("supar")
    finally:
        for name in _DEFERRED_MODULES:
            if isinstance(sys.modules.get(name), _DeferredModule):
                del sys.modules[name]


def load_trainer(trainer_class: Any, path: Path, *arguments: Any) -> Any:
    """Return the Stanza trainer in `path` for prediction only. `arguments` are those of its `load`.

    Its constructor would create an optimizer, which imports torch's compiler.
    """
    trainer = trainer_class.__new__(trainer_class)
    trainer.load(str(path), *arguments)
    trainer.model.to(get_device())
    return trainer


_import_libraries()
