"""The TFLite reader on sound and unsound files."""

import struct
import subprocess
import sys

import numpy as np
import pytest
import tflite
from hypothesis import given, settings
from hypothesis import strategies as st

from support.paths import ROOT
from support.tflite_models import FLOWS, Net, converted, lint, on_disk, outcome
from tidlcheck.cli import main
from tidlcheck.findings import VERDICTS
from tidlcheck.formats import read_model

PLAIN = converted("conv_plain")


def refusal(data):
    report = lint(data)
    assert report.verdict == "unreadable"
    assert "\n" not in report.findings[0].message
    return report.findings[0].message


def edited(data, change):
    """`change` gets the first subgraph, whose vectors are views of the bytes."""
    copy = bytearray(data)
    change(tflite.Model.GetRootAs(copy, 0).Subgraphs(0))
    return bytes(copy)


def put(vector, index, value):
    vector[index] = value


def test_a_converted_file_is_read_with_its_options_shapes_and_weights():
    graph = read_model(on_disk(converted("conv-k3-s2-d1-valid")))
    node = graph.nodes[1]
    assert (graph.format, node.op) == ("tflite", "CONV_2D")
    assert (node.attrs["padding"], node.attrs["stride_h"]) == ("VALID", 2)
    assert graph.stored[node.output].dims == (1, 5, 4, 8)
    assert graph.constants[node.inputs[1]].value().shape == (8, 3, 3, 8)


def test_an_open_batch_a_custom_operator_and_float16_weights_are_read():
    graph = read_model(on_disk(converted("batched-dynamic-classifier")))
    assert graph.stored[graph.inputs[0]].dims[0] is None
    assert read_model(on_disk(converted("ssd-sigmoid"))).nodes[-1].domain == "TFLite_Detection_PostProcess"
    halves = read_model(on_disk(converted("quantised-float16-convolutions"))).constants.values()
    assert {constant.value().dtype for constant in halves} == {np.dtype("float16")}


@pytest.mark.parametrize("length", [8, 20, 200, len(PLAIN) // 2, len(PLAIN) - 20])
def test_a_truncated_file_is_refused(length):
    assert "truncated" in refusal(PLAIN[:length])


@pytest.mark.parametrize("offset", [len(PLAIN), 2**31, 2**32 - 1])
def test_a_root_outside_the_file_is_refused(offset):
    assert "corrupt" in refusal(struct.pack("<I", offset) + PLAIN[4:])


def test_a_huge_count_is_refused_before_it_is_followed():
    def inflate(main):
        table = main._tab
        struct.pack_into("<I", table.Bytes, table.Vector(table.Offset(4)) - 4, 2**31)

    assert "more than it can hold" in refusal(edited(PLAIN, inflate))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda main: put(main.Operators(0).InputsAsNumpy(), 0, 9999), "tensor 9999"),
        (lambda main: put(main.Operators(0).InputsAsNumpy(), 0, -2), "tensor -2"),
        (lambda main: put(main.Operators(0).InputsAsNumpy(), 0, main.Outputs(0)), "cycle"),
        (lambda main: put(main.Operators(0).OutputsAsNumpy(), 0, main.Outputs(0)), "defined twice"),
        (lambda main: put(main.OutputsAsNumpy(), 0, -1), "outputs are missing"),
        (lambda main: put(main.InputsAsNumpy(), 0, main.Operators(0).Inputs(2)), "nothing makes it"),
        (lambda main: put(main.Tensors(main.Inputs(0)).ShapeAsNumpy(), 1, -5), "impossible shape"),
        (lambda main: put(main.Tensors(main.Operators(0).Inputs(1)).ShapeAsNumpy(), 0, 2**30), "its buffer has"),
    ],
)
def test_bad_wiring_and_sizes_are_refused(change, words):
    assert words in refusal(edited(converted("conv-k3-s2-d1-valid"), change))


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("CONV_2D", [(4, 3, 3, 2), (4,)], {"padding": "SAME", "stride_h": 1, "stride_w": 1}),
        ("CONV_2D", [(4, 3, 3, 3), (5,)], {"padding": "SAME", "stride_h": 1, "stride_w": 1}),
        ("CONV_2D", [(4, 3, 3, 3), (4,)], {"padding": "SAME", "stride_h": 0, "stride_w": 1}),
        ("CONV_2D", [], {"padding": "SAME", "stride_h": 1, "stride_w": 1}),
        ("ADD", [(5,)], {}),
        ("RESHAPE", [(2,)], {}),
        ("CONCATENATION", [(1, 8, 8, 3)], {"axis": 4}),
    ],
)
def test_a_malformed_node_is_never_a_pass(op, operands, attrs):
    net = Net(1, 8, 8, 3)
    net.raw(op, [net.x, *(net.constant(net.weights(*shape)) for shape in operands)], (1, 8, 8, 4), **attrs)
    assert outcome(net) == ("fails", {"invalid-node"})


def test_weights_with_nan_are_never_a_pass():
    net = Net(1, 8, 8, 3)
    net.convolve("CONV_2D", net.x, np.full((4, 1, 1, 3), np.nan, np.float32))
    assert outcome(net) == ("fails", {"bad-weights"})


@settings(max_examples=settings().max_examples * 4)
@given(st.sampled_from(["ssd-sigmoid", "quantised-int8-classifier", "keras-cnn-dynamic", "unknown-split_v"]), st.data())
def test_a_damaged_file_always_gets_a_report(name, data):
    damaged = bytearray(converted(name))
    for _ in range(data.draw(st.integers(1, 3))):
        damaged[data.draw(st.integers(2, len(damaged) // 4 - 1)) * 4] = data.draw(st.sampled_from([0, 1, 2, 5, 255]))
    assert all(lint(bytes(damaged), flow=flow).verdict in VERDICTS for flow in FLOWS)


def test_the_command_lints_and_explains(capsys):
    assert main(["lint", "--isolated", str(on_disk(converted("activation-hard_swish")))]) == 1
    assert "[fix: expand-hard-swish]" in capsys.readouterr().out
    for topic, title in (
        ("SUB", "TFLite SUB"),
        ("Sub", "Sub"),
        ("tflite:sub", "TFLite SUB"),
        ("hard_swish", "TFLite HARD"),
    ):
        assert main(["explain", topic]) == 0
        assert capsys.readouterr().out.startswith(title)


def test_linting_onnx_does_not_load_this_reader_and_linting_tflite_no_runtime():
    script = (
        "import sys, tidlcheck; tidlcheck.lint(sys.argv[1]); assert 'tflite' not in sys.modules\n"
        "assert tidlcheck.lint(sys.argv[2]).nodes; assert not {'ai_edge_litert', 'tensorflow'} & set(sys.modules)"
    )
    onnx_file = str(ROOT / "sample_models" / "clean.onnx")
    assert subprocess.run([sys.executable, "-c", script, onnx_file, on_disk(PLAIN)]).returncode == 0
