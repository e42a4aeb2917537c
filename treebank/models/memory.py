"""Release of the memory that the models no longer use."""

import gc

import torch

from treebank.utils.system import trim_heap


def release_unused_memory() -> None:
    """Collect garbage, and return cached GPU memory and freed host memory to the system."""
    gc.collect()
    torch.cuda.empty_cache()  # does nothing unless CUDA is initialized
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
    trim_heap()
