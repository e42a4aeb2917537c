"""Find the inputs on which a batched function fails, and test whether each failure is caused by its input."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from treebank.utils.resource_errors import is_device_error, is_memory_error

Input = TypeVar("Input")
Output = TypeVar("Output")


@dataclass
class Failure:
    """The error raised for one input, and whether that input is shown to cause it."""

    error: Exception
    is_caused_by_input: bool = False


def map_with_bisection(
    function: Callable[[Sequence[Input]], Sequence[Output]],
    inputs: Sequence[Input],
    is_fatal: Callable[[BaseException], bool] = is_device_error,
) -> list[Output | Failure]:
    """Return the output or the Failure for each input, halving every batch on which `function` raises.

    An error for which `is_fatal` holds propagates, because no smaller batch can succeed after it.
    """
    if not inputs:
        return []
    try:
        return [output for _, output in zip(inputs, function(inputs), strict=True)]
    except Exception as error:  # the libraries' errors have no common base
        if is_fatal(error):
            raise
        if len(inputs) == 1:
            traceback.clear_frames(error.__traceback__)  # their local variables hold tensors
            return [Failure(error)]
    # Outside the handler, whose traceback would keep the failed batch's tensors allocated.
    middle = len(inputs) // 2
    halves = (inputs[:middle], inputs[middle:])
    return [output for half in halves for output in map_with_bisection(function, half, is_fatal)]


def map_with_attribution(
    function: Callable[[Sequence[Input]], Sequence[Output]],
    inputs: Sequence[Input],
    build_control: Callable[[Input], Input],
) -> list[Output | Failure]:
    """Run `map_with_bisection`, then retry each failed input alone, between two runs of a control input.

    A failure is caused by its input if it is no memory error, it recurs, and the control succeeds both times.
    The control is another input if most of them succeeded, and otherwise `build_control` of the failed one.
    """
    outputs = map_with_bisection(function, inputs)
    failures = {index: output for index, output in enumerate(outputs) if isinstance(output, Failure)}
    if any(is_memory_error(failure.error) for failure in failures.values()):
        from treebank.models.memory import release_unused_memory  # imports torch

        release_unused_memory()
    successful_inputs = [value for index, value in enumerate(inputs) if index not in failures]
    is_mostly_successful = len(successful_inputs) > len(failures)
    for index, first_failure in failures.items():
        control = successful_inputs[0] if is_mostly_successful else build_control(inputs[index])
        before, output, after = (
            map_with_bisection(function, [value])[0] for value in (control, inputs[index], control)
        )
        if isinstance(output, Failure):
            output.is_caused_by_input = not (
                is_memory_error(first_failure.error)
                or is_memory_error(output.error)
                or isinstance(output.error, OSError)
                or isinstance(before, Failure)
                or isinstance(after, Failure)
            )
        outputs[index] = output
    return outputs
