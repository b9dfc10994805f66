"""Peak memory of a layer-by-layer comparison against depth: `python benchmarks/layer_memory.py`. Linux only.

Each comparison runs in a process of its own, on residual blocks whose tensors take 1 MB each. The candidate's first
node is wrong, so that every later node is run once more, on equal inputs.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SHAPE, DEPTHS = (1, 16, 128, 128), (100, 400, 1600)


def network(depth: int, gain: float) -> onnx.ModelProto:
    nodes = [helper.make_node("Mul", ["x", "gain"], ["t0"]), helper.make_node("Neg", ["t0"], ["t1"])]
    for at in range(2, depth):
        op, inputs = ("Mean", [f"t{at - 1}", f"t{at - 2}"]) if at % 2 else ("Abs", [f"t{at - 1}"])
        nodes.append(helper.make_node(op, inputs, [f"t{at}"]))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE)] for name in ("x", f"t{depth - 1}")]
    graph = helper.make_graph(nodes, "blocks", *ends, [numpy_helper.from_array(np.array(gain, "float32"), "gain")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def peak_megabytes(folder: Path, depth: int) -> float:
    paths = [folder / "reference.onnx", folder / "candidate.onnx"]
    for path, gain in zip(paths, (1.0, 2.0), strict=True):
        onnx.save(network(depth, gain), path)
    with subprocess.Popen([sys.executable, "-m", "tidlcheck", "verify", *paths], stdout=subprocess.PIPE) as process:
        report = process.stdout.read().decode()
        usage = os.wait4(process.pid, 0)[2]
    if f"passes one on: {depth - 1})" not in report:
        sys.exit(f"not every layer was compared:\n{report}")
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        peaks = [peak_megabytes(Path(scratch), depth) for depth in DEPTHS]
    for depth, peak in zip(DEPTHS, peaks, strict=True):
        print(f"{depth:5} layers, {2 * depth:5} MB of tensors: peak {peak:.0f} MB, {peak / peaks[0]:.2f} of the first")
