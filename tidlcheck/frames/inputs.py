"""What the loader needs to know of a model's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tidlcheck.errors import SettingsError
from tidlcheck.frames.preprocessing import channel_axis
from tidlcheck.graph import UNKNOWN, Graph, Shape, format_shape
from tidlcheck.graph.tflite import quantization

_MAX_CHANNELS_LAST = 4


@dataclass(frozen=True)
class Input:
    """One input of a model."""

    name: str
    shape: Shape
    dtype: str
    channels_last: bool = False
    """The habit of the model's format. It decides only where the shape does not."""
    quantization: tuple[float, float] | None = None
    """Scale and zero point, if its integers stand for real values."""
    original_name: str | None = None
    """What the user calls it, if it has been renamed."""

    @property
    def label(self) -> str:
        return self.original_name or self.name

    @property
    def is_float(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    @property
    def channel_axis(self) -> int | None:
        """None unless the input is laid out like an image, of any number of channels."""
        if len(self.shape) != 4:
            return channel_axis(self.shape, self.channels_last)
        first, last = self.shape[1], self.shape[3]
        if first <= _MAX_CHANNELS_LAST < last:
            return 1
        if last <= _MAX_CHANNELS_LAST < first:
            return 3
        return channel_axis(self.shape, self.channels_last) or (3 if self.channels_last else 1)

    @property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    def __str__(self) -> str:
        return f"the input {self.label!r}"

    def describe(self) -> str:
        return f"{self.dtype} {format_shape(self.shape)}"


def inputs_of(graph: Graph, original_names: Mapping[str, str] | None = None) -> list[Input]:
    inputs = []
    for name in graph.inputs:
        declared = graph.stored.get(name, UNKNOWN)
        is_number = declared.dtype in np.sctypeDict and np.dtype(declared.dtype).kind in "fiub"
        if declared.shape is None or declared.dtype is None or not is_number:
            raise SettingsError(f"the input {name!r} is not a tensor of fixed shape and of a type that NumPy has")
        is_integer = np.dtype(declared.dtype).kind in "iu"
        inputs.append(
            Input(
                name=name,
                shape=declared.shape,
                dtype=declared.dtype,
                channels_last=graph.format != "onnx",
                quantization=_quantization(graph, name) if is_integer else None,
                original_name=(original_names or {}).get(name),
            )
        )
    return inputs


def _quantization(graph: Graph, name: str) -> tuple[float, float] | None:
    """TFLite stores it with the tensor. In ONNX it is that of the DequantizeLinear nodes that read the input."""
    if graph.format == "tflite":
        stored = quantization(graph, name)
        if stored is None or stored.scales.size != 1 or not stored.scales[0] > 0:
            return None
        return float(stored.scales[0]), float(stored.zero_points[:1].sum())
    pairs = set()
    for node in graph.readers(name):
        if node.op != "DequantizeLinear" or node.input(0) != name:
            return None
        operands = [graph.constants.get(operand) for operand in node.inputs[1:] if operand]
        values = [constant.value() for constant in operands if constant is not None]
        if not values or len(values) < len(operands) or any(value.size != 1 for value in values):
            return None
        zero_point = float(values[1].item()) if len(values) > 1 else 0.0
        pairs.add((float(values[0].item()), zero_point))
    if len(pairs) != 1:
        return None
    scale, zero_point = pairs.pop()
    return (scale, zero_point) if scale > 0 else None
