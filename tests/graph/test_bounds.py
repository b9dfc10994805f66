"""tidlcheck's own limits, on both sides, and graphs deeper than Python's stack."""

import inspect
import sys
import tarfile

import numpy as np
import onnx
import pytest
from onnx import helper

import tidlcheck
from support.linting import lint
from support.models import Net
from support.paths import ROOT
from tidlcheck.graph import bounds

FLOAT = onnx.TensorProto.FLOAT


def refusal(model):
    report = lint(model)
    return report.findings[0].message if report.verdict == "unreadable" else None


def chain(op, count):
    net = Net()
    x = net.input(1, 4, 8, 8)
    for _ in range(count):
        x = net(op, x)
    return net


def calling(levels, calls=1):
    """Each function calls the next, and the last is a Relu."""
    model = chain("Relu", 1).model()
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.graph.node[0].op_type, model.graph.node[0].domain = "f0", "local"
    for level in range(levels):
        op, domain, count = (f"f{level + 1}", "local", calls) if level + 1 < levels else ("Relu", "", 1)
        body = [helper.make_node(op, [f"v{at}"], [f"v{at + 1}"], domain=domain) for at in range(count)]
        function = helper.make_function("local", f"f{level}", ["v0"], [f"v{count}"], body, model.opset_import)
        model.functions.append(function)
    return model


def nested(levels):
    net = Net()
    x, condition = net.input(1, 4), net.input(dtype="bool")

    def branch(node):
        return helper.make_graph([node], "branch", [], [helper.make_tensor_value_info(node.output[0], FLOAT, [1, 4])])

    node = helper.make_node("Relu", [x], ["inner"])
    for level in range(levels):
        other = branch(helper.make_node("Tanh", [x], [f"else{level}"]))
        node = helper.make_node("If", [condition], [f"if{level}"], then_branch=branch(node), else_branch=other)
    net.nodes.append(node)
    return net.model()


def test_too_many_nodes_are_refused_before_any_is_read():
    model = chain("Relu", 1).model()
    # Empty nodes, which the reader would refuse for their own sake if it got that far.
    model.graph.MergeFromString(b"\n\0" * bounds.MAX_NODES)
    assert refusal(model) == "the model is too large: it has 250,001 nodes, and tidlcheck's limit is 250,000"


@pytest.mark.parametrize(("limit", "exact", "word"), [("MAX_NODES", 5, "nodes"), ("MAX_TENSORS", 6, "tensors")])
def test_counts_on_both_sides(monkeypatch, limit, exact, word):
    monkeypatch.setattr(bounds, limit, exact)
    assert refusal(chain("Relu", 5)) is None
    assert f"it has {exact + 1} {word}" in refusal(chain("Relu", 6))


@pytest.mark.parametrize(("corpus", "suffix"), [("tflite", ".tflite"), ("tensorflow", ".pb")])
def test_the_other_formats_have_the_same_limit(monkeypatch, tmp_path, corpus, suffix):
    with tarfile.open(ROOT / "tests" / "corpus" / f"{corpus}.tar.xz") as archive:
        member = next(member for member in archive if member.name.endswith(suffix))
        (path := tmp_path / "model").write_bytes(archive.extractfile(member).read())
    assert refusal(path) is None
    monkeypatch.setattr(bounds, "MAX_NODES", 0)
    assert "nodes, and tidlcheck's limit is 0" in refusal(path)


@pytest.mark.parametrize("build", [calling, nested])
def test_nesting_on_both_sides(build):
    assert refusal(build(bounds.MAX_NESTING)) is None
    assert "25 levels of nested graphs" in refusal(build(bounds.MAX_NESTING + 1))


def test_functions_count_once_for_each_call(monkeypatch):
    assert "nodes with its nested graphs and local functions" in refusal(calling(24, calls=8))
    monkeypatch.setattr(bounds, "MAX_NODES", 1 + 2 + 4 + 4)
    assert refusal(calling(3, calls=2)) is None
    monkeypatch.setattr(bounds, "MAX_NODES", 10)
    assert "it has 11 nodes" in refusal(calling(3, calls=2))


def of_rank(rank, how):
    net = Net()
    if how == "declared":
        net("Relu", net.input(*[1] * rank))
    elif how == "inferred":
        net("Relu", net("Unsqueeze", net.input(1), list(range(rank - 1))))
    else:
        net("Relu", net("Expand", net.input(1), net.input(rank, dtype="int64")))
    # Not through `net.model`, whose own shape inference has no limit.
    output = helper.make_tensor_value_info(net.nodes[-1].output[0], FLOAT, None)
    graph = helper.make_graph(net.nodes, "test", net.inputs, [output], net.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.mark.parametrize("how", ["declared", "inferred", "fed"])
def test_rank_on_both_sides(how):
    assert refusal(of_rank(32, how)) is None
    assert "it has 33 dims, and tidlcheck's limit is 32" in refusal(of_rank(33, how))


def test_a_claimed_rank_is_refused_without_being_built():
    assert "1,000,000,000,000 dims" in refusal(of_rank(10**12, "fed"))


def logic(depth, op):
    net = Net()
    x = net.input(1, 4, 8, 8)
    condition = net("Greater", x, 0.0)
    for _ in range(depth):
        condition = net(op, *[condition] * (1 if op == "Not" else 2))
    net("Where", condition, x, net("Tanh", x))
    return net


def roots(depth):
    net = chain("Sigmoid", 1)
    x = "t0"
    for _ in range(depth):
        x = net("Sqrt", x)
    net("Where", net("Greater", net("Log", x), 0.0), "t0", x)
    return net


def shape_arithmetic(depth):
    net = Net()
    x = net.input(1, 4, 8, 8)
    shape = net("Shape", x)
    for _ in range(depth):
        shape = net("Add", shape, np.zeros(4, "int64"))
    net("Relu", net("Reshape", x, shape))
    return net


DEEP = {
    **{op: lambda depth, op=op: chain(op, depth) for op in ("Relu", "Identity", "Transpose", "Softplus")},
    "Not": lambda depth: logic(depth, "Not"),
    "And": lambda depth: logic(depth, "And"),
    "Sqrt": roots,
    "shapes": shape_arithmetic,
}


@pytest.mark.parametrize("kind", DEEP)
def test_nothing_recurses_on_the_depth_of_a_graph(kind):
    tidlcheck.fix(DEEP[kind](2).model(), config=False)  # Importing needs more stack than is left below.
    model, usual = DEEP[kind](150).model(), sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        report, result = lint(model), tidlcheck.fix(model, config=False)
    finally:
        sys.setrecursionlimit(usual)
    assert len(report.nodes) >= 150 and result.verified
    assert not [skip for skip in result.skipped if skip.kind == "error"]


@pytest.mark.parametrize(("depth", "is_cured"), [(63, True), (64, False)])
def test_a_condition_is_rewritten_up_to_64_terms(depth, is_cured):
    # The condition stems from an input, which may hold NaN.
    result = tidlcheck.fix(logic(depth, "Not").model(), config=False, unsafe=True)
    assert result.verified
    assert ("Where" not in {node.op for node in result.report.nodes}) == is_cured
