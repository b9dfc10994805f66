"""Small frozen graphs, built without TensorFlow, and run with it."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import tidlcheck
from tidlcheck.formats.tensorflow.nodes import make_node
from tidlcheck.formats.tensorflow.schema import GraphDef
from tidlcheck.formats.tensorflow.tensors import constant_to_proto, set_shape, tensor_of
from tidlcheck.graph import Constant


class Frozen:
    """`net(op, *operands, **attrs)` adds a node. Arrays and numbers become float32 Consts, and lists int32 ones."""

    def __init__(self, seed=0):
        self.proto = GraphDef()
        self.proto.versions.producer = 1000
        self.rng = np.random.default_rng(seed)
        self.shapes = {}

    def _name(self, stem):
        return f"{stem}_{len(self.proto.node)}"

    def input(self, *shape):
        name = self._name("input")
        self.proto.node.append(make_node("Placeholder", (), name, dtype="float32").native)
        set_shape(self.proto.node[-1].attr.add(key="shape").value.shape, shape)
        self.shapes[name] = shape
        return name

    def const(self, values, dtype=None):
        dtype = dtype or ("int32" if isinstance(values, list | int) else "float32")
        self.proto.node.append(constant_to_proto(Constant.of(np.asarray(values, dtype)), self._name("const")))
        return self.proto.node[-1].name

    def uniform(self, value, *shape):
        """As TensorFlow stores equal values: once, in `float_val`."""
        name = self.const(np.zeros(shape))
        tensor = tensor_of(self.proto.node[-1])
        tensor.ClearField("tensor_content")
        tensor.float_val.append(value)
        return name

    def weights(self, *shape):
        return self.rng.normal(0, 0.5, shape)

    def __call__(self, op, *operands, name=None, **attrs):
        inputs = [operand if isinstance(operand, str) else self.const(operand) for operand in operands]
        self.proto.node.append(make_node(op, inputs, name or self._name(op), **{"T": "float32", **attrs}).native)
        return self.proto.node[-1].name

    def conv(self, x, depth, filters, kernel=3, stride=1, padding="SAME", op="Conv2D", **attrs):
        weights = self.weights(*np.broadcast_to(kernel, 2), depth, filters)
        return self(op, x, weights, strides=[1, *np.broadcast_to(stride, 2).tolist(), 1], padding=padding, **attrs)

    def depthwise(self, x, depth, kernel=3, stride=1, padding="SAME", multiplier=1, **attrs):
        return self.conv(x, depth, multiplier, kernel, stride, padding, "DepthwiseConv2dNative", **attrs)

    def pool(self, op, x, kernel, stride, padding="VALID"):
        return self(op, x, ksize=[1, kernel, kernel, 1], strides=[1, stride, stride, 1], padding=padding)

    def batch_norm(self, x, channels, op="FusedBatchNorm", **attrs):
        terms = [*self.weights(3, channels), self.rng.uniform(0.5, 2, channels)]
        extra = {} if op == "FusedBatchNorm" else {"U": "float32"}
        return self(op, x, *terms, **{"epsilon": 1e-3, "is_training": False, **extra, **attrs})

    def pad(self, x, before, after):
        return self("Pad", x, [[0, 0], [before, after], [before, after], [0, 0]])

    def data(self):
        return self.proto.SerializeToString()


def on_file(call, model, **settings):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.pb"
        path.write_bytes(model.data() if isinstance(model, Frozen) else model)
        return call(path, config=False, **settings)


def lint(model, **settings):
    return on_file(tidlcheck.lint, model, **settings)


def fix(model, **settings):
    return on_file(tidlcheck.fix, model, **settings)


def run(data, feeds, outputs=None):
    """By TensorFlow alone. Without `outputs`, of every node that nothing reads."""
    tf = pytest.importorskip("tensorflow").compat.v1
    proto = tf.GraphDef.FromString(data)
    read = {name.lstrip("^").partition(":")[0] for node in proto.node for name in node.input}
    outputs = outputs or [node.name for node in proto.node if node.name not in read]
    with tf.Graph().as_default() as graph, tf.Session(graph=graph) as session:
        tf.import_graph_def(proto, name="")
        return session.run({name: f"{name}:0" for name in outputs}, {f"{name}:0": x for name, x in feeds.items()})


def assert_same_results(before, after, shapes):
    feeds = {name: np.random.default_rng(1).uniform(-3, 3, shape).astype("float32") for name, shape in shapes.items()}
    expected, actual = run(before, feeds), run(after, feeds)
    assert expected.keys() == actual.keys()
    for name, values in expected.items():
        assert values.shape == actual[name].shape
        np.testing.assert_allclose(actual[name], values, atol=1e-4 * max(np.abs(values).max(), 1e-3))


def assert_cured(net, by):
    """`fix` makes the graph accelerated by this step or rewrite, with the same results, and then has nothing to do."""
    pytest.importorskip("tensorflow")
    result = fix(net)
    assert result.report.verdict == lint(result.model).verdict == "accelerated", result.report.findings
    # The driver would hide a faulty rewrite by dropping it.
    assert not [skip for skip in result.skipped if skip.kind in ("mismatch", "error")], result.skipped
    assert by in {change.name for change in result.applied}, result.applied
    assert result.verified
    assert_same_results(net.data(), result.model, net.shapes)
    assert not fix(result.model).applied
    return result
