"""Write the sample models beside this script: `python sample_models/make.py`.

One is clean. Three have one fault each, of the kinds that an old PyTorch export brings, and the last has them all.
The weights are random.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIDE = 32


class Network:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def weight(self, name: str, *shape: int, low: float = -0.3, high: float = 0.3) -> str:
        self.weights.append(numpy_helper.from_array(self.rng.uniform(low, high, shape).astype(np.float32), name))
        return name

    def node(self, op: str, name: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def conv(self, name: str, x: str, channels: int, out_channels: int, kernel: int, pad: int, stride: int = 1) -> str:
        weight = self.weight(f"{name}.weight", out_channels, channels, kernel, kernel)
        return self.node("Conv", name, x, weight, kernel_shape=[kernel] * 2, pads=[pad] * 4, strides=[stride] * 2)

    def batch_norm(self, name: str, x: str, channels: int) -> str:
        ranges = {"weight": (0.5, 1.5), "bias": (-0.3, 0.3), "mean": (-0.3, 0.3), "var": (0.5, 1.5)}
        parameters = [self.weight(f"{name}.{key}", channels, low=low, high=high) for key, (low, high) in ranges.items()]
        return self.node("BatchNormalization", name, x, *parameters)

    def prelu(self, name: str, x: str, channels: int, through_unsqueeze: bool) -> str:
        slope = self.weight(f"{name}.weight", channels, *(() if through_unsqueeze else (1, 1)), low=0.05)
        if through_unsqueeze:
            slope = self.node("Unsqueeze", f"{name}.unsqueeze", slope, axes=[1, 2])
        return self.node("PRelu", name, x, slope)

    def pad(self, name: str, x: str, begin: int, end: int) -> str:
        return self.node("Pad", name, x, mode="constant", value=0.0, pads=[0, 0, begin, begin, 0, 0, end, end])


def segmenter(
    unsqueezed_slopes: bool = False, separate_pads: bool = False, shared_bias: bool = False
) -> onnx.ModelProto:
    """A small encoder in the style of ESPNet, which joins a pooled copy of the image to its features."""
    net = Network()
    if separate_pads:
        features = net.conv("stem.conv", net.pad("stem.pad", "image", 0, 1), 3, 8, kernel=3, pad=0, stride=2)
    else:
        features = net.conv("stem.conv", "image", 3, 8, kernel=3, pad=1, stride=2)
    features = net.prelu("stem.act", net.batch_norm("stem.bn", features, 8), 8, unsqueezed_slopes)
    window = {"kernel_shape": [3, 3], "strides": [2, 2]}
    if separate_pads:
        small = net.node("AveragePool", "sample.pool", net.pad("sample.pad", "image", 1, 1), **window)
    else:
        small = net.node("AveragePool", "sample.pool", "image", pads=[1] * 4, count_include_pad=1, **window)
    joined = net.node("Concat", "join", features, small, axis=1)
    joined = net.prelu("join.act", net.batch_norm("join.bn", joined, 11), 11, unsqueezed_slopes)
    net.conv("classifier", joined, 11, 11, kernel=1, pad=0)
    if shared_bias:
        # PyTorch stores equal tensors once, and hands the others on through Identity.
        net.nodes.insert(0, helper.make_node("Identity", ["join.bn.bias"], ["classifier.bias"], "classifier.identity"))
        net.nodes[-1].input.append("classifier.bias")
    net.nodes[-1].output[0] = "scores"
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, SIDE, SIDE])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 11, SIDE // 2, SIDE // 2])
    graph = helper.make_graph(net.nodes, "segmenter", [image], [scores], net.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=4)
    return onnx.shape_inference.infer_shapes(model)


SAMPLES = {
    "clean": {},
    "prelu_unsqueeze": {"unsqueezed_slopes": True},
    "separate_pads": {"separate_pads": True},
    "identity_bias": {"shared_bias": True},
    "segmenter": {"unsqueezed_slopes": True, "separate_pads": True, "shared_bias": True},
}

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for sample, faults in SAMPLES.items():
        onnx.save(segmenter(**faults), folder / f"{sample}.onnx")
        print(folder / f"{sample}.onnx")
