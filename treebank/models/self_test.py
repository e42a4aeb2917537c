"""Import the parsing libraries, run a small computation, and print versions and device, for `doctor`."""

from importlib.metadata import version

import torch

from treebank.models.device import get_device, has_fast_bfloat16, has_fast_int8
from treebank.models.ensemble import PARSER_CLASSES

if __name__ == "__main__":
    torch.nn.Linear(64, 64, device=get_device())(torch.ones(8, 64, device=get_device())).sum().item()
    number_format = "bfloat16" if has_fast_bfloat16() else "int8" if has_fast_int8() else "float32"
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", *PARSER_CLASSES))
    print(f"{versions}; parsing in {number_format} on the {get_device().type.upper()}")
