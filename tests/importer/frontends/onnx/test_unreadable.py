"""A node that the rules cannot read is unknown. A bug of our own is not."""

import pytest
from onnx import helper

from support.linting import lint, named, single
from tidlcheck.importer.frontends.onnx import frontend

UNKNOWN_OPSET = 1000


def pool():
    return single("AveragePool", (1, 2, 4, 4), kernel_shape=[2, 2], strides=[2, 2]).model()


def in_another_domain(model):
    model.graph.node[1].domain = "ours"
    model.opset_import.append(helper.make_opsetid("ours", 1))


def at_an_unknown_opset(model):
    model.opset_import[0].version = UNKNOWN_OPSET


@pytest.mark.parametrize("escape_validation", [in_another_domain, at_an_unknown_opset])
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda node: node.ClearField("attribute"), "'kernel_shape' is missing"),
        (lambda node: node.ClearField("input"), "0 inputs"),
        (lambda node: node.attribute.append(helper.make_attribute("axes", 1)), "no attribute 'axes'"),
    ],
)
def test_a_node_without_its_operator_s_form_is_not_judged(escape_validation, spoil, reason):
    model = pool()
    escape_validation(model)
    assert not named(lint(model, flow="standalone"), "not-judged")
    spoil(model.graph.node[1])
    report = lint(model, flow="standalone")
    (finding,) = named(report, "not-judged")
    assert (report.verdict, finding.op) == ("unknown", "AveragePool")
    assert reason in finding.message


def test_what_is_known_of_the_file_is_still_reported():
    model = pool()
    at_an_unknown_opset(model)
    model.graph.node[1].ClearField("attribute")
    assert {finding.name for finding in lint(model).findings} == {"version-too-new", "not-judged"}


@pytest.mark.parametrize("stage", ["check_setup", "run_osrt", "optimize"])
def test_a_bug_in_a_stage_is_not_taken_for_a_verdict(stage, monkeypatch):
    def broken(*_):
        raise KeyError("a slip")

    monkeypatch.setattr(frontend, stage, broken)
    with pytest.raises(KeyError, match="a slip"):
        lint(pool())


@pytest.mark.parametrize(("axis", "is_invalid"), [(3, False), (4, True)])
def test_an_old_slice_along_no_axis_is_invalid(axis, is_invalid):
    net = single("Slice", (1, 2, 4, 4), opset=9, starts=[0], ends=[2], axes=[axis])
    assert bool(named(lint(net, flow="standalone"), "invalid-node")) == is_invalid
