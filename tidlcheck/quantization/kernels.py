"""The layers in fixed point, to the integer, as TI's reference kernels compute them.

Integers are held in floats: float32 between layers and in 8-bit accumulators, float64 in 16-bit ones.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from tidlcheck.graph import Array
from tidlcheck.quantization import operators
from tidlcheck.quantization.fixed import FixedLayer
from tidlcheck.quantization.floating import COMBINE, run_float
from tidlcheck.quantization.functions import series_exp
from tidlcheck.quantization.layers import Kind, Layer
from tidlcheck.quantization.numbers import Format, round_away, single
from tidlcheck.quantization.symmetric import pool_bits
from tidlcheck.quantization.tables import table_of

Kernel: TypeAlias = Callable[[Sequence[Array]], Array]
"""From the integers of a layer's inputs to those of its output. An input layer is given real values."""
ConvolverCache: TypeAlias = dict[Layer, tuple[Array, float, operators.Convolver]]
"""Each layer's last weights and their factor. From one pass to the next, mostly the biases alone change."""
_MANTISSA_BITS = 8


def kernel_of(fixed: FixedLayer, device: str, cache: ConvolverCache) -> Kernel:
    """What can be done once for all frames is done here."""
    layer = fixed.layer
    if layer.kind in (Kind.CONVOLUTION, Kind.DECONVOLUTION):
        return _convolution(fixed, cache)
    if layer.function is not None and fixed.inputs[0].bits == fixed.format.bits:
        table = table_of(layer.function, fixed.inputs[0], fixed.format, device)
        # With the entry for 0 first, negative integers index it from the end.
        rolled = np.roll(table, fixed.inputs[0].lowest)
        return lambda inputs: rolled.take(inputs[0].astype(np.intp), mode="wrap")
    run = partial(_KERNELS.get(layer.kind, _move), fixed)
    return lambda inputs: np.asarray(run(inputs), np.float32).reshape(layer.shape)


def _widened(fixed: FixedLayer, values: Array) -> Array:
    """In the type that holds this layer's accumulator exactly."""
    return values.astype(np.float64) if fixed.weight_bits == 16 or fixed.gain is not None else values


def _scale_down(fixed: FixedLayer, accumulator: Array, gain: Array | None = None) -> Array:
    """Round with halves going up, and saturate. The accumulator is overwritten."""
    format, shift = fixed.format, fixed.shift
    accumulator = np.atleast_1d(accumulator)
    gain = fixed.gain if gain is None else gain
    # A layer that computes at 16 bits and writes 8 rounds to 16 bits, and then drops the low byte.
    drops_a_byte = fixed.weight_bits > format.bits and gain is None
    if drops_a_byte:
        shift = max(shift - 8, 0)
    accumulator *= 2.0**-shift if gain is None else gain
    accumulator += 0.5
    if drops_a_byte:
        accumulator *= 1 / 256
    np.floor(accumulator, out=accumulator)
    if gain is not None and format.zero_point:
        accumulator -= format.zero_point
    return format.saturate(accumulator).astype(np.float32, copy=False)


def _convolution(fixed: FixedLayer, cache: ConvolverCache) -> Kernel:
    layer, weights = fixed.layer, fixed.weights
    assert weights is not None
    along_channels = (-1,) + (1,) * (len(layer.shape) - 2)
    if fixed.weight_bits == 8 and fixed.gain is None:
        # The shift and the half that rounds are exact in float32, so the convolution can apply both.
        step = 2.0**-fixed.shift
        offsets = ((np.zeros(layer.shape[1]) if fixed.bias is None else fixed.bias) * step + 0.5).astype(np.float32)

        if layer not in cache or cache[layer][0] is not weights or cache[layer][1] != step:
            cache[layer] = weights, step, operators.Convolver(layer, weights * np.float32(step))
        convolve_scaled = cache[layer][2]

        def run_narrow(inputs: Sequence[Array]) -> Array:
            result = convolve_scaled(inputs[0], offsets)
            return fixed.format.saturate(np.floor(result, out=result))

        return run_narrow
    if fixed.weight_bits == 16:
        convolve = operators.wide_convolver(layer, weights, fixed.inputs[0].bits > 8)
    else:
        convolve = operators.Convolver(layer, weights)
    gain = None if fixed.gain is None else fixed.gain.reshape(along_channels)

    def run(inputs: Sequence[Array]) -> Array:
        sums = np.asarray(convolve(inputs[0]), np.float64)
        if fixed.bias is not None:
            sums += fixed.bias.reshape(along_channels)
        return _scale_down(fixed, sums, gain)

    return run


def _input(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    scaled = np.atleast_1d(np.asarray(inputs[0], np.float32)) * np.float32(fixed.format.scale)
    scaled[np.isnan(scaled)] = 0
    if fixed.layer.dtype == "uint8" and fixed.format.bits == 8:
        # Bytes pass a conversion too. It multiplies by 2^7 and shifts back, and its multiplier stops at 127.
        scaled *= np.float32(127 / 128)
    return fixed.format.saturate(round_away(scaled.astype(np.float64)))


def _constant(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    assert fixed.weights is not None
    return fixed.weights


def _product(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    if fixed.weights is None:
        left, right = inputs
    elif fixed.layer.kind is Kind.DENSE:
        left, right = inputs[0].reshape(-1, len(fixed.weights)), fixed.weights
    else:
        left, right = inputs[0], fixed.weights
    if fixed.weight_bits == 16:
        left, right = left.astype(np.float64), right.astype(np.float64)
    sums = np.asarray(left @ right, np.float64)
    return _scale_down(fixed, sums if fixed.bias is None else sums + fixed.bias)


def _affine(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    assert fixed.weights is not None
    sums = _widened(fixed, inputs[0]) * fixed.weights
    if fixed.bias is not None and fixed.bias.any():
        sums = sums + fixed.bias.astype(sums.dtype)
        if fixed.weight_bits == 16:
            sums = Format(32, is_signed=True).wrap(sums)
    if fixed.slope is not None:
        sums = np.where(sums < 0, np.floor(sums * fixed.slope), sums)
    return _scale_down(fixed, sums)


def _skipped_table(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    """A table between two widths runs as an affine with the weight 1."""
    return _scale_down(fixed, _widened(fixed, inputs[0]) * Format(fixed.weight_bits, is_signed=True).highest)


def _terms(fixed: FixedLayer, inputs: Sequence[Array]) -> list[Array]:
    multipliers = fixed.multipliers or (1.0,) * len(inputs)
    return [_widened(fixed, values) * multiplier for values, multiplier in zip(inputs, multipliers, strict=True)]


def _elementwise(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    sums = reduce(COMBINE[fixed.layer.kind], _terms(fixed, inputs))
    return _scale_down(fixed, sums if fixed.bias is None else sums + fixed.bias)


def _concat(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    if fixed.offsets:
        inputs = [values + np.float32(offset) for values, offset in zip(inputs, fixed.offsets, strict=True)]
    return _scale_down(fixed, np.concatenate(_terms(fixed, inputs), fixed.layer.axes[0]))


def _global_pool(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    planes = inputs[0].reshape(*inputs[0].shape[:2], -1)
    multiplier = math.floor(2 ** pool_bits(fixed.layer, fixed.weight_bits) / planes.shape[-1] + 0.5)
    return _scale_down(fixed, planes.sum(axis=-1, dtype=np.float64) * multiplier)


def _average_pool(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    layer = fixed.layer
    assert layer.window is not None
    sums, divisors = operators.window_sums(inputs[0], layer.window, layer.shape)
    return _scale_down(fixed, sums.astype(np.float64) * (2 ** pool_bits(layer, fixed.weight_bits) // divisors))


def _softmax(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    """Each exponential is rounded to the layer's bits, and the reciprocal of their sum to an 8-bit mantissa."""
    source, axis = fixed.inputs[0], fixed.layer.axes[0]
    below_peak = inputs[0] - inputs[0].max(axis=axis, keepdims=True)
    if fixed.format.bits == 32:
        grown = series_exp(source.real(below_peak))
        return np.asarray(grown / grown.sum(axis=axis, keepdims=True))
    if source.bits == 8:
        grown = round_away(np.exp(below_peak.astype(np.float64) / source.scale) / single(1 / 255))
    else:
        grown = np.rint(series_exp(source.real(below_peak)) * np.float32(65535)).astype(np.float64)
    total = grown.sum(axis=axis, keepdims=True).astype(np.float32)
    mantissa, exponent = np.frexp(1 / total * np.float32(fixed.format.scale))
    factor = np.ldexp(np.floor(mantissa * 2**_MANTISSA_BITS), exponent - _MANTISSA_BITS)
    return fixed.format.saturate(np.floor(grown * factor + 0.5))


def _normalization(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    """Exact sums, and then float32."""
    layer, integers = fixed.layer, inputs[0].astype(np.float64)
    count = math.prod(layer.shape[axis] for axis in layer.axes)
    total = integers.sum(axis=layer.axes, keepdims=True)
    spread = count * np.square(integers).sum(axis=layer.axes, keepdims=True) - total * total
    squared_scale = single(fixed.inputs[0].scale * fixed.inputs[0].scale)
    epsilon = single(single(layer.epsilon) * single(single(squared_scale * count) * count))
    factor = np.float32(fixed.format.scale) * (1 / np.sqrt(spread.astype(np.float32) + np.float32(epsilon)))
    centred = inputs[0] * np.float32(count) - total.astype(np.float32)
    # The kernel writes signed values even where the output is typed unsigned.
    signed = Format(fixed.format.bits, is_signed=True).saturate(np.rint(np.nan_to_num(centred * factor)))
    return signed if fixed.format.is_signed else fixed.format.wrap(signed)


def _move(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    layer = fixed.layer
    if layer.piece is not None:
        indices = [format.real(values) for format, values in zip(fixed.inputs[1:], inputs[1:], strict=True)]
        return operators.run_piece(layer, [inputs[0], *map(np.trunc, indices)])
    if layer.kind is Kind.TRANSPOSE:
        return np.ascontiguousarray(inputs[0].transpose(layer.axes))
    return inputs[0]


def _linear_resize(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    """Enlarging by 2 or 4 rounds down. Any other ratio is computed in float, and rounds towards zero."""
    ratios = {after / before for after, before in zip(fixed.layer.shape[-2:], inputs[0].shape[-2:], strict=True)}
    resized = operators.run_piece(fixed.layer, inputs)
    is_stepwise = len(ratios) == 1 and math.log2(min(ratios)).is_integer() and min(ratios) > 1
    return np.asarray(np.floor(resized) if is_stepwise else np.trunc(resized))


def _arg_extreme(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    return fixed.format.wrap(operators.run_piece(fixed.layer, inputs))


def _scatter(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    """Data and updates are brought to one scale, but each keeps its sign, and is then read with the output's."""
    operands = [format.real(values) for format, values in zip(fixed.inputs, inputs, strict=True)]
    for at, source in enumerate(fixed.inputs[:2]):
        operands[at] = source.saturate(np.atleast_1d(np.floor(operands[at] * fixed.format.scale + 0.5)))
    return fixed.format.wrap(operators.run_piece(fixed.layer, operands))


def _other(fixed: FixedLayer, inputs: Sequence[Array]) -> Array:
    real = run_float(fixed.layer, [format.real(values) for format, values in zip(fixed.inputs, inputs, strict=True)])
    return _input(fixed, [real])


_KERNELS: dict[Kind, Callable[[FixedLayer, Sequence[Array]], Array]] = {
    **dict.fromkeys(COMBINE, _elementwise),
    Kind.INPUT: _input,
    Kind.CONSTANT: _constant,
    Kind.DENSE: _product,
    Kind.MATMUL: _product,
    Kind.AFFINE: _affine,
    Kind.TABLE: _skipped_table,
    Kind.CONCAT: _concat,
    Kind.GLOBAL_POOL: _global_pool,
    Kind.AVERAGE_POOL: _average_pool,
    Kind.SOFTMAX: _softmax,
    Kind.NORMALIZATION: _normalization,
    Kind.LINEAR_RESIZE: _linear_resize,
    Kind.ARG_EXTREME: _arg_extreme,
    Kind.SCATTER: _scatter,
    Kind.OTHER: _other,
}
