"""Large models for the benchmarks: `synthetic.py deep|heavy|heavy-external SIZE OUT`, in nodes or in megabytes."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

_CHANNELS = 8
_WIDTH = 2048


def _model(nodes: list, weights: list, shape: list[int]) -> onnx.ModelProto:
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name in ("x", nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "synthetic", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def deep(count: int) -> onnx.ModelProto:
    """Residual blocks of ten nodes, each with a Pad and a BatchNormalization to fold. Every tenth has a fault."""
    rng = np.random.default_rng(0)
    nodes, weights = [], []

    def add(op: str, *operands: str | np.ndarray, **attrs: object) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                weights.append(numpy_helper.from_array(operand, f"w{len(weights)}"))
            names.append(operand if isinstance(operand, str) else weights[-1].name)
        nodes.append(helper.make_node(op, names, [f"t{len(nodes)}"], f"{op}_{len(nodes)}", **attrs))
        return nodes[-1].output[0]

    def uniform(low: float, high: float, *shape: int) -> np.ndarray:
        return rng.uniform(low, high, shape).astype("float32")

    x = "x"
    for block in range(count // 10):
        y = add("Pad", x, np.array([0, 0, 1, 1] * 2))
        y = add("Conv", y, uniform(-0.1, 0.1, _CHANNELS, _CHANNELS, 3, 3), kernel_shape=[3, 3])
        y = add("Relu", add("BatchNormalization", y, *(uniform(0.5, 1, _CHANNELS) for _ in range(4))))
        size = 3 if block % 10 else 5
        y = add("MaxPool", y, kernel_shape=[size] * 2, pads=[size // 2] * 4)
        y = add("Conv", y, uniform(-0.1, 0.1, _CHANNELS, _CHANNELS, 1, 1), kernel_shape=[1, 1])
        x = add("Tanh", add("Add", x, add("Mul", y, add("Sigmoid", y))))
    return _model(nodes, weights, [1, _CHANNELS, 8, 8])


def heavy(megabytes: int) -> onnx.ModelProto:
    """1x1 convolutions of 16 MB each."""
    values = np.random.default_rng(0).uniform(-0.04, 0.04, (_WIDTH, _WIDTH, 1, 1)).astype("float32")
    nodes, weights, x = [], [], "x"
    for layer in range(megabytes // 16):
        weights.append(numpy_helper.from_array(np.roll(values, layer), f"w{layer}"))
        nodes.append(helper.make_node("Conv", [x, f"w{layer}"], [f"c{layer}"], f"Conv_{layer}", kernel_shape=[1, 1]))
        nodes.append(helper.make_node("Tanh", [f"c{layer}"], [x := f"t{layer}"], f"Tanh_{layer}"))
    model = _model(nodes, [], [1, _WIDTH, 2, 2])
    while weights:
        model.graph.initializer.add().CopyFrom(weights.pop())
    return model


if __name__ == "__main__":
    kind, size, out = sys.argv[1:]
    made = (deep if kind == "deep" else heavy)(int(size))
    onnx.save(made, out, save_as_external_data=kind == "heavy-external", location=f"{Path(out).name}.data")
