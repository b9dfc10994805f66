"""What the tests of the spatial rewrites share."""

import onnxruntime
import pytest
from hypothesis import assume
from hypothesis import strategies as st

import tidlcheck
from support.extremes import assert_cured
from support.models import assert_same_results

# ONNX Runtime 1.15 loads opset 19 but has few kernels for it.
_RUNS_OPSET_19 = not onnxruntime.__version__.startswith("1.15.")
needs_opset_19 = pytest.mark.skipif(not _RUNS_OPSET_19, reason="this ONNX Runtime lacks the kernels of opset 19")
OPSETS = st.sampled_from([7, 9, 10, 11, 13, 17, 18] + [19] * _RUNS_OPSET_19)


def per_axis(values, rank=2):
    """One value for each spatial axis: as often all equal as not."""
    return values.map(lambda value: [value] * rank) | st.lists(values, min_size=rank, max_size=rank)


def assume_windows_fit(sizes, kernel, dilations, pads):
    rank = len(sizes)
    assume(all(sizes[a] + pads[a] + pads[rank + a] > (kernel[a] - 1) * dilations[a] for a in range(rank)))


def assert_cured_inside(data, net, x, without=()):
    """In a drawn flow. A Tanh behind the node keeps a layer to offload, even where the node does nothing."""
    net("Tanh", net("Mul", x, 0.01))
    assert_cured(net.model(), flows=[data.draw(st.sampled_from(["osrt", "standalone"]))], without=without)


def assert_declined(model, by, reason, feeds=None):
    """`fix` leaves the node, keeps the results, and says why."""
    result = tidlcheck.fix(model)
    assert result.report.verdict != "accelerated"
    assert any(skip.name == by and reason in skip.reason for skip in result.skipped), result.skipped
    assert_same_results(model, result.model, feeds)


def attribute(model, op, name):
    """The values of an attribute of ints on every node of one type."""
    nodes = [node for node in model.graph.node if node.op_type == op]
    return [list(entry.ints) for node in nodes for entry in node.attribute if entry.name == name]
