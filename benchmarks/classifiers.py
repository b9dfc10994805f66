"""Four classifiers for which TI publishes latencies, rebuilt from their papers with BatchNormalization folded.

Only their shapes matter here, so the weights are zero.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class _Builder:
    def __init__(self, size: int) -> None:
        self._input = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, size, size])
        self._channels = {"x": 3}
        self._nodes, self._weights = [], []

    def op(self, op: str, *operands: str | np.ndarray, channels: int = 0, **attrs: object) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self._weights.append(numpy_helper.from_array(operand.astype("float32"), f"w{len(self._weights)}"))
            names.append(operand if isinstance(operand, str) else self._weights[-1].name)
        output = f"{op}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, names, [output], output, **attrs))
        self._channels[output] = channels or self._channels[names[0]]
        return output

    def conv(self, x, channels, kernel=1, stride=1, *, same=True, depthwise=False, then="Relu") -> str:
        kernel = [kernel] * 2 if isinstance(kernel, int) else list(kernel)
        group = channels if depthwise else 1
        weights = np.zeros((channels, self._channels[x] // group, *kernel), "float32")
        window = {"kernel_shape": kernel, "strides": [stride] * 2, "pads": [size // 2 * same for size in kernel] * 2}
        y = self.op("Conv", x, weights, np.zeros(channels), channels=channels, group=group, **window)
        if then == "Relu6":
            return self.op("Clip", y, np.array(0), np.array(6))
        return self.op(then, y) if then else y

    def depthwise(self, x: str, stride: int) -> str:
        return self.conv(x, self._channels[x], 3, stride, depthwise=True, then="Relu6")

    def pool(self, op: str, x: str, stride: int, pad: int) -> str:
        return self.op(op, x, kernel_shape=[3, 3], strides=[stride] * 2, pads=[pad] * 4)

    def concat(self, *branches: str) -> str:
        return self.op("Concat", *branches, channels=sum(map(self._channels.get, branches)), axis=1)

    def classifier(self, x: str) -> onnx.ModelProto:
        features = self.op("Flatten", self.op("GlobalAveragePool", x))
        y = self.op("Gemm", features, np.zeros((1000, self._channels[x])), np.zeros(1000), transB=1)
        output = helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, [1, 1000])
        graph = helper.make_graph(self._nodes, "classifier", [self._input], [output], self._weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model)


def mobilenet_v1() -> onnx.ModelProto:
    b = _Builder(224)
    x = b.conv("x", 32, 3, 2, then="Relu6")
    for channels, repeats, stride in ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)):
        for at in range(repeats):
            x = b.conv(b.depthwise(x, 1 if at else stride), channels, then="Relu6")
    return b.classifier(x)


def resnet18() -> onnx.ModelProto:
    b = _Builder(224)
    x = b.pool("MaxPool", b.conv("x", 64, 7, 2), 2, 1)
    for channels, stride in ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        y = b.conv(b.conv(x, channels, 3, stride), channels, 3, then=None)
        x = b.op("Relu", b.op("Add", y, x if stride == 1 else b.conv(x, channels, 1, stride, then=None)))
    return b.classifier(x)


def mobilenet_v2() -> onnx.ModelProto:
    b = _Builder(224)
    x = b.conv(b.depthwise(b.conv("x", 32, 3, 2, then="Relu6"), 1), width := 16, then=None)
    for channels, repeats, stride in ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)):
        for at in range(repeats):
            y = b.conv(b.depthwise(b.conv(x, 6 * width, then="Relu6"), 1 if at else stride), channels, then=None)
            x, width = b.op("Add", x, y) if at else y, channels
    return b.classifier(b.conv(x, 1280, then="Relu6"))


def inception_v3() -> onnx.ModelProto:
    b = _Builder(299)

    def chain(x: str, *layers: tuple) -> str:
        for layer in layers:
            x = b.conv(x, *layer)
        return x

    def halved(x: str, channels: int) -> str:
        return b.conv(x, channels, 3, 2, same=False)

    def averaged(x: str, channels: int) -> str:
        return b.conv(b.pool("AveragePool", x, 1, 1), channels)

    def forked(x: str) -> list[str]:
        return [b.conv(x, 384, (1, 3)), b.conv(x, 384, (3, 1))]

    row, column = (1, 7), (7, 1)
    x = b.pool("MaxPool", b.conv(b.conv(halved("x", 32), 32, 3, same=False), 64, 3), 2, 0)
    x = b.pool("MaxPool", b.conv(b.conv(x, 80), 192, 3, same=False), 2, 0)
    for n in (32, 64, 64):
        x = b.concat(b.conv(x, 64), chain(x, (48,), (64, 5)), chain(x, (64,), (96, 3), (96, 3)), averaged(x, n))
    x = b.concat(halved(x, 384), halved(chain(x, (64,), (96, 3)), 96), b.pool("MaxPool", x, 2, 0))
    for n in (128, 160, 160, 192):
        twice = chain(x, (n,), (n, column), (n, row), (n, column), (192, row))
        x = b.concat(b.conv(x, 192), chain(x, (n,), (n, row), (192, column)), twice, averaged(x, 192))
    long = halved(chain(x, (192,), (192, row), (192, column)), 192)
    x = b.concat(halved(b.conv(x, 192), 320), long, b.pool("MaxPool", x, 2, 0))
    for _ in range(2):
        x = b.concat(b.conv(x, 320), *forked(b.conv(x, 384)), *forked(chain(x, (448,), (384, 3))), averaged(x, 192))
    return b.classifier(x)


CLASSIFIERS = {build.__name__: build for build in (mobilenet_v1, resnet18, mobilenet_v2, inception_v3)}
