"""An int8 linear layer on oneDNN. Each input row is quantized separately, independent of its batch."""

import logging

import torch
from torch import nn

log = logging.getLogger(__name__)

_MAX_QUANTIZED_INPUT = 255
_MAX_QUANTIZED_WEIGHT = 127
_SMOOTHING = 0.35  # gives the lowest error on RoBERTa and XLM-R
_EPSILON = 1e-12
_BLOCK_WEIGHTS = 2**17  # quantized at a time, so that they stay in the CPU cache
_CHECK_SIZE = 64  # rows, inputs and outputs
_MAX_RELATIVE_ERROR = 0.05  # of the output norm; rounding alone gives about 0.01


class Int8Linear:
    """An inference-only replacement for `nn.Linear`, with dynamic quantization."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, sample: torch.Tensor) -> None:
        """Quantize `weight`, calibrating on the typical inputs `sample` [row, in_features].

        A few channels of a transformer are far larger than the rest, which would then round to zero.
        Part of each channel's scale is therefore moved into the weights (Xiao et al. 2023,
        SmoothQuant).
        """
        mean = sample.mean(dim=0)
        spread = (sample - mean).abs().amax(dim=0)
        self._gain = (spread / spread.median().clamp(min=_EPSILON)).clamp(min=1).pow(-_SMOOTHING)
        self._shift = -mean * self._gain
        blocks = weight.split(max(_BLOCK_WEIGHTS // weight.shape[1], 1))
        parts = zip(*(self._quantize_rows(block, mean) for block in blocks), strict=True)
        quantized, self._weight_scales, self._weight_sums, mean_outputs = map(torch.cat, parts)
        self._bias = bias + mean_outputs
        self._zero_points = torch.zeros(len(quantized), dtype=torch.long)
        self._packed_weight = torch.ops.onednn.qlinear_prepack(quantized, None)

    def _quantize_rows(self, weight: torch.Tensor, mean: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return the int8 rows of `weight`, their scales, their scaled sums, and their outputs for `mean`."""
        weight = weight.to(torch.float32, copy=True)
        mean_outputs = weight @ mean
        weight /= self._gain
        # Without VNNI, a CPU adds adjacent products in 16 bits, so the sum of their weights must fit too.
        adjacent_sums = weight[:, ::2] + weight[:, 1::2]
        max_magnitudes = torch.maximum(weight.abs().amax(dim=1), adjacent_sums.abs_().amax(dim=1))
        scales = max_magnitudes.clamp(min=_EPSILON) / _MAX_QUANTIZED_WEIGHT
        rounded = weight.div_(scales[:, None]).round_()
        return rounded.to(torch.int16).to(torch.int8), scales, rounded.sum(dim=1) * scales, mean_outputs

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        """Map `inputs` [..., in_features] to float32 outputs [..., out_features]."""
        rows = torch.addcmul(self._shift, inputs.flatten(0, -2), self._gain)
        minimum = rows.amin(dim=1, keepdim=True)
        scale = (rows.amax(dim=1, keepdim=True) - minimum).clamp_(min=_EPSILON) / _MAX_QUANTIZED_INPUT
        # Converting through int16 is faster than converting directly.
        quantized = rows.sub_(minimum - scale / 2).div_(scale).to(torch.int16).to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            quantized,
            1.0,
            0,
            self._packed_weight,
            self._weight_scales,
            self._zero_points,
            None,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )
        outputs = torch.addcmul(self._bias, products, scale, out=products).addcmul_(
            minimum, self._weight_sums
        )
        return outputs.unflatten(0, inputs.shape[:-1])


@torch.inference_mode()
def check_int8_kernel() -> bool:
    """Return whether `Int8Linear` is accurate. Its operators are private to torch, and may change."""
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(0)
        layer, inputs = nn.Linear(_CHECK_SIZE, _CHECK_SIZE), torch.randn(_CHECK_SIZE, _CHECK_SIZE)
        expected = layer(inputs)
        try:
            relative_error = (
                Int8Linear(layer.weight, layer.bias, inputs)(inputs) - expected
            ).norm() / expected.norm()
        except (AttributeError, RuntimeError, TypeError) as error:
            problem = str(error).partition("\n")[0]
        else:
            if relative_error < _MAX_RELATIVE_ERROR:
                return True
            problem = f"its relative error is {relative_error:.2f}"
    log.warning("Parsing uses float32, as the int8 kernel of torch %s failed: %s", torch.__version__, problem)
    return False
