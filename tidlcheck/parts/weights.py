"""Random values in place of a model's weights."""

import dataclasses
import math

import numpy as np

from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.formats.onnx.tensors import constant_to_proto
from tidlcheck.graph import Array, Constant, Graph
from tidlcheck.graph.tflite import quantization
from tidlcheck.parts.structure import setting_constants

_NUMPY_TYPES = frozenset(
    {"bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"}
)
_FORMULA_NUMBERS = (
    *(255, 1 / 255, 127.5, 1 / 127.5, 1 / 3, 1 / 6, 0.75, 1.5, 0.044715, 1.702),
    *(math.sqrt(2), math.sqrt(0.5), math.sqrt(2 / math.pi), math.pi),
)
"""Of pixel ranges, HardSwish and GELU. Importers match their patterns by these."""
_SMALL_INTEGER = 16
_HUGE = 1e30
"""From here on a number stands for "no limit"."""
_USUAL_ZERO_POINTS = (0, -128, 127, 128, 255)
_COORDINATE_READERS = ("gathernd", "scatternd")


class Drawer:
    """Draws numbers in place of a model's own. Of those only the sign, and the size to a power of two, live on."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._numbers: dict[float, float] = {}
        self._zero_points: dict[tuple[int, int], int] = {}

    def number(self, value: float) -> float:
        """One that says nothing of the model stays. Equal ones stay equal, as the scales of a Q/DQ pair must."""
        if _is_commonplace(value):
            return value
        if value not in self._numbers:
            # Within its own power of two, so that a probability stays below 1.
            _, exponent = math.frexp(value)
            self._numbers[value] = math.copysign(math.ldexp(self._rng.uniform(0.5, 0.99), exponent), value)
        return self._numbers[value]

    def byte(self, value: int, lowest: int) -> int:
        """For a single number of 8 bits, which is mostly a zero point."""
        if value in _USUAL_ZERO_POINTS:
            return value
        if (value, lowest) not in self._zero_points:
            self._zero_points[value, lowest] = lowest + int(self._rng.integers(1, 255))
        return self._zero_points[value, lowest]

    def scalar(self, values: Array) -> Array:
        value = values.item()
        if values.dtype.kind == "f":
            value = self.number(value)
        elif values.dtype.kind != "b" and values.dtype.itemsize == 1:
            value = self.byte(value, np.iinfo(values.dtype).min)
        elif _SMALL_INTEGER < abs(value) < np.iinfo(values.dtype).max:
            value = int(self._integers(values).item())
        return np.full(values.shape, value, values.dtype)

    def array(self, values: Array) -> Array:
        if values.dtype.kind == "f":
            return self._floats(values)
        if values.dtype.kind == "b":
            return np.asarray(self._rng.permutation(values.ravel()).reshape(values.shape))
        if values.dtype.itemsize > 1:
            return self._integers(values)
        limits = np.iinfo(values.dtype)
        return np.asarray(self._rng.integers(limits.min + 1, limits.max + 1, values.shape), values.dtype)

    def _integers(self, values: Array) -> Array:
        """No further from 0 than the old ones, so that indices stay in range; and no 0 among divisors."""
        least, most = int(values.min()), int(values.max())
        low = min(least, 1) if least >= 0 else -_power_of_two_within(-least)
        high = max(most, -1) if most <= 0 else _power_of_two_within(most)
        return np.asarray(self._rng.integers(low, high, values.shape, values.dtype, endpoint=True))

    def _floats(self, values: Array) -> Array:
        finite = values[np.isfinite(values)].astype(np.float64)
        with np.errstate(over="ignore"):
            size = float(np.sqrt(np.mean(finite**2))) if finite.any() else 0.0
        size = 2.0 ** round(np.log2(size)) if 0 < size < _HUGE else 0.01
        if finite.any() and finite.min() >= 0:  # Variances and scales must stay positive.
            drawn = self._rng.uniform(0.5, 1.5, values.shape)
        else:
            drawn = self._rng.normal(0, 1, values.shape)
        limit = np.finfo(values.dtype).max
        return np.asarray(np.clip(drawn * size, -limit, limit), values.dtype)


def _power_of_two_within(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _is_commonplace(value: float) -> bool:
    """Whether a person typed it: a number of one digit, a power of two, or a constant of a well-known formula."""
    size = abs(value)
    if not 0 < size < _HUGE or math.frexp(size)[0] == 0.5:
        return True
    return any(math.isclose(size, known, rel_tol=1e-6) for known in (float(f"{size:.0e}"), *_FORMULA_NUMBERS))


def randomized(graph: Graph, drawer: Drawer) -> tuple[Graph, list[str]]:
    """The graph with new constants, and the names of those that stay as they are. Text is left to the writers."""
    settings = setting_constants(graph)
    sizes = {dim for tensor in graph.stored.values() for dim in tensor.dims or () if isinstance(dim, int)}
    changed: dict[str, Constant] = {}
    kept = []
    for name, constant in graph.constants.items():
        if constant.dtype == "string":
            continue
        values = None if name in settings else _new_values(graph, name, drawer, sizes)
        if values is None or np.array_equal(values, constant.value(), equal_nan=values.dtype.kind == "f"):
            kept.append(name)
        else:
            changed[name] = Constant.of(values)
    nodes = tuple(
        make_node("Constant", (), node.outputs, node.name, value=constant_to_proto(changed[node.output], ""))
        if node.output in changed
        else node
        for node in graph.nodes
    )
    return dataclasses.replace(graph, nodes=nodes, constants={**graph.constants, **changed}), kept


def _new_values(graph: Graph, name: str, drawer: Drawer, sizes: set[int]) -> Array | None:
    """None where the old ones give nothing away."""
    constant = graph.constants[name]
    if constant.size == 0:
        return None
    if constant.dtype not in _NUMPY_TYPES:
        raise ModelError(f"the constant {name!r} is {constant.dtype}, of which no random values can be drawn")
    values = constant.value()
    is_quantized = graph.format == "tflite" and quantization(graph, name) is not None
    if constant.size == 1:
        # The shapes show the sizes anyway.
        return None if not is_quantized and values.item() in sizes else drawer.scalar(values)
    if values.dtype.kind in "iu" and not is_quantized:
        if _is_regular(values):
            return None
        if any(node.op.lower().replace("_", "") in _COORDINATE_READERS for node in graph.readers(name)):
            return np.stack([drawer.array(column) for column in np.moveaxis(values, -1, 0)], axis=-1)
    return drawer.array(values)


def _is_regular(values: Array) -> bool:
    """Zero points that are all the usual one, or indices that count up in even steps from near the start."""
    flat = values.ravel().astype(np.int64)
    steps = np.diff(flat)
    if not steps.any():
        return int(flat[0]) in (1, -1, *_USUAL_ZERO_POINTS)
    is_even = bool((steps == steps[0]).all()) and abs(steps[0]) <= _SMALL_INTEGER
    return is_even and values.dtype.itemsize > 1 and 0 <= flat.min() <= _SMALL_INTEGER
