"""Small ONNX models for tests, and a way to run them that owes nothing to tidlcheck."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Net:
    """Builds a model node by node. Operands that are not names are stored as initializers."""

    def __init__(self, opset=17, ir_version=8, seed=0):
        self.opset, self.ir_version = opset, ir_version
        self.rng = np.random.default_rng(seed)
        self.inputs, self.nodes, self.initializers = [], [], []

    def input(self, *shape, dtype="float32", name=None):
        name = name or f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def random(self, *shape):
        return self.rng.uniform(-1, 1, shape).astype("float32")

    def constant(self, values):
        """Python floats become float32 and Python ints int64; arrays keep their type."""
        array = np.asarray(values)
        if array.dtype == np.float64 and not isinstance(values, np.ndarray):
            array = array.astype("float32")
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __call__(self, op, *operands, outputs=1, name=None, **attrs):
        """Add a node, and return its output's name, or a list of them."""
        index = len(self.nodes)
        names = [f"t{index}" + (f"_{i}" if i else "") for i in range(outputs)]
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        attrs = {key: value for key, value in attrs.items() if value is not None}
        self.nodes.append(helper.make_node(op, inputs, names, f"{op}_{index}" if name is None else name, **attrs))
        return names[0] if outputs == 1 else names

    def conv(self, x, channels, out_channels, kernel=3, *, group=1, bias=True, **attrs):
        """A Conv with random weights, and unless told otherwise pads of half the kernel."""
        kernel = [kernel] * 2 if isinstance(kernel, int) else list(kernel)
        if "auto_pad" not in attrs:
            attrs.setdefault("pads", [k // 2 for k in kernel] * 2)
        weights = [self.random(out_channels, channels // group, *kernel), *([self.random(out_channels)] * bias)]
        return self("Conv", x, *weights, kernel_shape=kernel, group=group, **attrs)

    def batch_norm(self, x, channels):
        parameters = [self.random(channels) + offset for offset in (2, 0, 0, 2)]
        return self("BatchNormalization", x, *parameters)

    def model(self, *outputs, shapes=True):
        """By default the last node makes the output, and the inner shapes are written into the file."""
        outputs = outputs or self.nodes[-1].output
        graph = helper.make_graph(self.nodes, "test", self.inputs, [], self.initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])
        model.ir_version = self.ir_version
        inferred = onnx.shape_inference.infer_shapes(model).graph
        known = {value.name: value for value in (*inferred.value_info, *inferred.input)}
        for name in outputs:
            model.graph.output.append(
                known.get(name, helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
            )
        if shapes:
            model.graph.value_info.extend(value for value in inferred.value_info if value.name not in outputs)
        return model


def run(model, feeds=None, seed=1):
    """The outputs in ONNX Runtime with its optimiser off, by default on seeded inputs in [-4, 4]."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, random_feeds(model, seed) if feeds is None else feeds)


def random_feeds(model, seed=1):
    rng = np.random.default_rng(seed)
    stored = {tensor.name for tensor in model.graph.initializer}
    return {
        value.name: rng.uniform(-4, 4, [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim]).astype(
            helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        )
        for value in model.graph.input
        if value.name not in stored
    }


def assert_same_results(before, after, feeds=None):
    feeds = random_feeds(after) if feeds is None else feeds
    assert [value.name for value in after.graph.output] == [value.name for value in before.graph.output]
    for expected, actual in zip(run(before, feeds), run(after, feeds), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * scale)


def ops(model):
    return [node.op_type for node in model.graph.node]
