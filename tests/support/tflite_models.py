"""Small TFLite files for tests: built here, or from the real converter by way of the corpus."""

import tarfile
import tempfile
from functools import cache
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import tflite

import tidlcheck
from support.linting import in_float
from tidlcheck.analysis.tflite.shapes import infer_shapes
from tidlcheck.edit.base import EditContext
from tidlcheck.edit.tflite import TfliteBuilder
from tidlcheck.formats.tflite.read import read_bytes
from tidlcheck.formats.tflite.write import to_bytes
from tidlcheck.graph import Graph, Node, TensorType
from tidlcheck.graph.tflite import File

FLOWS = ("osrt", "standalone")
_FOLDER = tempfile.TemporaryDirectory()


@cache
def corpus():
    with tarfile.open(Path(__file__).parent.parent / "corpus" / "tflite.tar.xz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def converted(name):
    return corpus()[f"{name}.tflite"]


def with_sound_anchors(name):
    """The recorded files have random anchors, from which the delegate counts too many heads."""
    data = converted(name)
    graph = read_bytes(data)
    anchors = graph.constants[graph.nodes[-1].inputs[2]].value()
    centres = np.concatenate([np.linspace(0, 1, count) for count in (len(anchors) - 5, 5)])
    return data.replace(anchors.tobytes(), np.repeat(centres, 4).astype(np.float32).tobytes())


def on_disk(data):
    """Without a suffix: the format is told by content."""
    path = Path(_FOLDER.name) / "model"
    path.write_bytes(data)
    return path


def _empty_file():
    builder = flatbuffers.Builder(0)
    tflite.SubGraphStart(builder)
    subgraph = tflite.SubGraphEnd(builder)
    builder.PrependUOffsetTRelative(subgraph)
    builder.PrependUint32(1)
    subgraphs = builder.Offset()
    tflite.ModelStart(builder)
    tflite.ModelAddVersion(builder, 3)
    tflite.ModelAddSubgraphs(builder, subgraphs)
    builder.Finish(tflite.ModelEnd(builder), b"TFL3")
    return File(bytes(builder.Output()), {}, ())


class Net(TfliteBuilder):
    """`x` is an inner tensor of both signs, behind a layer that merges with nothing."""

    def __init__(self, *shape):
        self._stored = {"input": TensorType("float32", shape)}
        super().__init__(
            EditContext(Graph((), ("input",), (), {}, {}, format="tflite"), self._stored), Node("n", "", (), ())
        )
        self._rng = np.random.default_rng(0)
        self.x = self.op("LEAKY_RELU", "input", alpha=0.5)

    def weights(self, *shape):
        return self._rng.uniform(-1, 1, shape).astype(np.float32)

    def conv(self, x, kernel, strides=(1, 1), padding="SAME", *, depthwise=False, dilation=1, act="NONE", groups=1):
        channels = self.shape(x)[3]
        shape = (1, *kernel, channels) if depthwise else (4, *kernel, channels // groups)
        options = {"stride_h": strides[0], "stride_w": strides[1], "padding": padding, "fused_activation_function": act}
        options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
        op, bias = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D", self.weights(channels if depthwise else 4)
        return self.convolve(op, x, self.weights(*shape), bias, **options)

    def raw(self, op, inputs, *shapes, dtype="float32", **attrs):
        """A node whose output shapes are given, and not checked."""
        outputs = tuple(self._workshop.fresh_name(op.lower()) for _ in shapes)
        for name, shape in zip(outputs, shapes, strict=True):
            self._types[name] = self.edit.stored[name] = TensorType(dtype, tuple(shape))
        self.edit.added.append(Node("", op, tuple(inputs), outputs, attrs))
        return outputs

    def file(self, *outputs):
        stored, nodes = {**self._stored, **self.edit.stored}, tuple(self.edit.added)
        outputs = outputs or nodes[-1].outputs
        graph = Graph(nodes, ("input",), outputs, self.edit.constants, stored, native=_empty_file(), format="tflite")
        return to_bytes(graph, {**stored, **infer_shapes(graph).types})


def lint(model, **settings):
    return tidlcheck.lint(on_disk(model.file() if isinstance(model, Net) else model), config=False, **settings)


def outcome(model, **settings):
    """The verdict in float, and the names of the findings that bring it about."""
    report = in_float(lint(model, **settings))
    return report.verdict, {found.name for found in report.findings if found.effect not in ("warning", "note")}


def fix(model, **settings):
    return tidlcheck.fix(on_disk(model), config=False, **settings)


def interpreter(data):
    runtime = pytest.importorskip("ai_edge_litert.interpreter")
    kernels = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    loaded = runtime.Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    loaded.allocate_tensors()
    return loaded


def run(data):
    """By LiteRT directly, so that nothing of the product's own verification is trusted."""
    loaded, rng = interpreter(data), np.random.default_rng(1)
    for place in loaded.get_input_details():
        spread = 8 if place["dtype"] == np.float32 else 100
        loaded.set_tensor(place["index"], rng.uniform(-spread, spread, place["shape"]).astype(place["dtype"]))
    loaded.invoke()
    return {place["name"]: loaded.get_tensor(place["index"]) for place in loaded.get_output_details()}


def run_on(data, feeds):
    loaded = interpreter(data)
    for place in loaded.get_input_details():
        loaded.set_tensor(place["index"], feeds[place["name"]])
    loaded.invoke()
    return [loaded.get_tensor(place["index"]) for place in loaded.get_output_details()]


def assert_same_results(before, after):
    expected, actual = run(before), run(after)
    assert list(expected) == list(actual)
    for name, values in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (values.shape, values.dtype)
        np.testing.assert_allclose(actual[name], values, rtol=0, atol=1e-5 * np.abs(values.astype(float)).max())


def assert_cured(model, by=None, flows=FLOWS, **settings):
    """`fix` makes the file accelerated, with the same results, and has nothing to do a second time."""
    data, applied = model.file() if isinstance(model, Net) else model, set()
    for flow in flows:
        result = fix(data, flow=flow, **settings)
        # The driver would hide a faulty rewrite by dropping it.
        assert not [skip for skip in result.skipped if skip.kind in ("mismatch", "error")], result.skipped
        assert outcome(result.model, flow=flow) == ("accelerated", set()), result.skipped
        assert fix(result.model, flow=flow).model == result.model
        assert_same_results(data, result.model)
        assert result.verified
        applied |= {change.name for change in result.applied}
    assert by is None or by in applied, applied
    return result
