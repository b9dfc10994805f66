"""What `lint`, `fix` and `explain` advise is true of the model at hand."""

import numpy as np
import onnx
import pytest

import tidlcheck
from support.models import Net, assert_same_results, ops, run
from tidlcheck.fixes.driver.record import Skip, skips_that_matter
from tidlcheck.render.fix import render_fix
from tidlcheck.render.text import grouped, operators_of, remedy, what_was_seen

OLD = {"device": "am62a", "release": "9.2"}


def named(report, name):
    return next(found for found in report.findings if found.name == name)


def sliced(holder=None):
    """9.2 reads a Slice rightly at opset 13 and below, and GridSample needs 16."""
    net = Net(opset=17, ir_version=10)
    x = net("Slice", net.conv(net.input(1, 4, 8, 8), 4, 4), [0], [2], [1])
    if holder:
        x = net(holder, x, net.input(1, 8, 8, 2))
    net.conv(x, 2, 2)
    return net.model()


def test_a_lower_opset_is_promised_where_it_can_be_reached():
    assert named(tidlcheck.lint(sliced(), **OLD), "operator-opset").fix.name == "lower-opset"
    assert tidlcheck.fix(sliced(), **OLD).report.verdict == "accelerated"


def test_lint_names_what_holds_the_opset():
    found = named(tidlcheck.lint(sliced("GridSample"), **OLD), "operator-opset")
    assert found.fix is None
    assert "GridSample node 'GridSample_2' does not exist at opset 13" in found.help


def test_under_a_held_opset_the_model_loads_and_its_misread_nodes_are_denied():
    result = tidlcheck.fix(sliced("GridSample"), **OLD)
    assert (result.report.verdict, result.model.ir_version, result.verified) == ("partial", 8, True)
    denied = named(tidlcheck.lint(result.model, **OLD), "denied-node")
    assert denied.op == "Slice"
    assert denied.help.startswith("Leave it there")
    assert "denied-node" not in [cure.name for cure in result.report.work.cures]


def test_without_a_cpu_a_held_opset_does_not_turn_a_failure_into_a_wrong_result():
    assert tidlcheck.fix(sliced("GridSample"), flow="standalone", **OLD).report.verdict == "fails"


@pytest.mark.parametrize(
    ("target", "release"),
    [({"device": "am62a"}, "11.2.16"), ({"device": "am68a"}, "11.2"), ({"device": "am62a", "release": "11.2"}, "11.2")],
)
def test_a_device_alone_takes_a_release_that_supports_it(target, release):
    assert tidlcheck.lint(sliced(), **target).target.release == release


@pytest.mark.parametrize(("small", "large"), [((1, 4, 3, 1), (1, 4, 3, 20)), ((1, 1, 3, 1), (1, 2, 3, 5))])
def test_expand_along_the_last_axis_on_an_old_release(small, large):
    net = Net(opset=13)
    net("Relu", net("Expand", net("Sigmoid", net.input(*small)), list(large)))
    result = tidlcheck.fix(net.model(), **OLD)
    assert result.report.verdict == "accelerated"
    assert_same_results(net.model(), result.model)


def between_convs(body):
    net = Net()
    net.conv(body(net, net.conv(net.input(1, 4, 8, 8), 4, 4)), 4, 4)
    return net.model()


def test_most_to_gain_names_a_finding_of_the_report():
    model = between_convs(lambda n, x: n("PRelu", x, n("Identity", n.random(4, 1, 1))))
    report = tidlcheck.lint(model)
    assert report.work.cures
    assert {cure.code for cure in report.work.cures} <= {found.code for found in report.findings}


def test_an_ignored_finding_is_not_the_most_to_gain():
    model = between_convs(lambda n, x: n("Hardmax", x))
    assert [cure.op for cure in tidlcheck.lint(model).work.cures] == ["Hardmax"]
    assert not tidlcheck.lint(model, ignore=["unsupported-operator"]).work.cures


def test_a_cure_that_wins_neither_work_nor_a_subgraph_is_no_gain():
    net = Net()
    net("Hardmax", net.conv(net.input(1, 4, 8, 8), 4, 4))
    assert not tidlcheck.lint(net.model()).work.cures


def test_applied_names_no_operator_that_the_model_lacks():
    model = between_convs(lambda n, x: n("Tanh", x))
    result = tidlcheck.fix(model, **OLD)
    (summary,) = (change.summary for change in result.applied if change.name == "activation-from-older")
    assert summary.startswith("Write Tanh as")
    assert "HardSigmoid" not in summary
    assert "Tanh" not in ops(result.model)


def test_fix_does_not_advise_fix():
    result = tidlcheck.fix(between_convs(lambda n, x: n("Softsign", x)), select=["fold-pad"])
    assert named(result.report, "unsupported-operator").fix is None
    assert "[fix" not in render_fix(result, None)
    assert "'tidlcheck fix'" not in render_fix(result, None)


def test_not_applied_keeps_the_best_reason_for_each_finding_that_remains():
    remaining = tidlcheck.lint(between_convs(lambda n, x: n("Hardmax", x))).findings
    unmatched = Skip("first", "declined", "", "Hardmax_1", "t1")
    taken_back = Skip("second", "worse", "", "Hardmax_1", "t1", was_made=True)
    cured_otherwise = Skip("third", "mismatch", "", "Conv_0", "t0", was_made=True)
    bug = Skip("fourth", "error", "", "Conv_0", "t0")
    assert skips_that_matter([unmatched, taken_back, cured_otherwise, bug], remaining) == [bug, taken_back]


def test_explain_lists_the_rewrites_of_one_format():
    onnx_page, tflite_page = (dict(tidlcheck.explain(topic).paragraphs) for topic in ("O301", "tflite:O301"))
    assert "one-reshape" in onnx_page["Rewrites"]
    assert onnx_page["TFLite rewrites"] == "see 'tidlcheck explain tflite:O301'"
    assert "Rewrites" not in tflite_page
    assert "explain" not in tflite_page["TFLite rewrites"]


def at_opset(opset, op, *operands, shape=(1, 4, 8, 8), **attrs):
    """Without `onnx`'s checks."""
    net = Net()
    output = net(op, net.input(*shape), *operands, **attrs)
    outputs = [onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)]
    graph = onnx.helper.make_graph(net.nodes, "test", net.inputs, outputs, net.initializers)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=8)


@pytest.mark.parametrize(
    ("opset", "op", "operands", "attrs"),
    [
        (60, "ReduceMin", (), {"axes": "x"}),
        (60, "Slice", ([0], [1]), {"axes": 1}),
        (9, "Slice", (), {"starts": [0], "ends": [1], "axes": [99]}),
        (9, "Slice", (), {"starts": [0] * 5, "ends": [1] * 5}),
    ],
)
def test_a_malformed_node_is_invalid(opset, op, operands, attrs):
    assert named(tidlcheck.lint(at_opset(opset, op, *operands, **attrs)), "invalid-node").op == op


@pytest.mark.parametrize(("op", "attrs"), [("Acosh", {"perm": [9, 9]}), ("Celu", {"pads": 1})])
def test_an_attribute_that_a_future_opset_may_add_is_not_rewritten(op, attrs):
    model = at_opset(60, op, **attrs)
    assert named(tidlcheck.lint(model), "unsupported-operator").fix is None
    assert "error" not in {skip.kind for skip in tidlcheck.fix(model).skipped}


@pytest.mark.parametrize("target", [{}, OLD], ids=["default", "old"])
def test_gelu_has_a_cure(target):
    model = at_opset(20, "Gelu")
    assert named(tidlcheck.lint(model, **target), "unsupported-operator").fix.name == "lower-opset"
    assert tidlcheck.fix(model, **target).report.verdict == "accelerated"


needs_opset_29 = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="the installed onnx is too old")


@needs_opset_29
@pytest.mark.parametrize(("shape", "transposed"), [((5,), 0), ((2, 3, 5), 0), ((2, 5, 3), 1)])
def test_a_gemm_of_any_rank_is_valid_at_opset_29_and_is_lowered(shape, transposed):
    rng = np.random.default_rng(0)
    x, weights, bias = (rng.uniform(-1, 1, size).astype("float32") for size in (shape, (7, 5), 7))
    settings = {"shape": shape, "transA": transposed, "transB": 1, "alpha": 2.0, "beta": 0.5}
    assert named(tidlcheck.lint(at_opset(17, "Gemm", weights, bias, **settings)), "invalid-node")
    assert named(tidlcheck.lint(at_opset(29, "Gemm", weights, bias, **settings)), "not-judged")
    fixed = tidlcheck.fix(at_opset(29, "Gemm", weights, bias, **settings)).model
    (result,) = run(fixed, {"x0": x})
    expected = 2 * (x.swapaxes(-1, -2) if transposed else x) @ weights.T + bias / 2
    np.testing.assert_allclose(result, expected, atol=1e-5)


@needs_opset_29
def test_an_opset_is_not_lowered_past_a_change_of_meaning():
    result = tidlcheck.fix(at_opset(28, "Mod", 3.0))
    assert result.model.opset_import[0].version == 28
    assert any("needs opset 28" in skip.reason for skip in result.skipped)


def test_applied_names_the_way_that_was_taken_and_not_its_alternatives():
    model = between_convs(lambda n, x: n("Resize", x, "", [1.0, 1.0, 3.0, 3.0], mode="linear"))
    (summary,) = (change.summary for change in tidlcheck.fix(model).applied if change.name == "resize-by-axis")
    assert summary.startswith("Write Resize as") and "MatMul" in summary


def test_what_fix_cures_is_listed_apart_and_after_what_it_does_not():
    model = between_convs(lambda n, x: n("Det", n("Reshape", n("Softplus", n("Softsign", x)), [1, 4, 4, 4, 2, 2])))
    left, cured = (group for group in grouped(tidlcheck.lint(model).findings) if group[0].code == "O301")
    assert (operators_of(left), operators_of(cured)) == ("1 Det", "1 Softsign, 1 Softplus")
    assert "[fix" not in remedy(left) and remedy(cured).endswith("[fix: expand-activation]")


def test_a_node_that_breaks_two_limits_is_told_both():
    model = between_convs(lambda n, x: n("Resize", x, "", [1.0, 1.0, 3.0, 3.0], mode="cubic"))
    findings = [found for found in tidlcheck.lint(model).findings if found.code == "O318"]
    text = what_was_seen(findings)
    assert len(findings) > 1 and all(found.message in text for found in findings) and "for example" not in text


def test_a_dry_run_does_not_pass_the_untouched_file():
    result = tidlcheck.fix(between_convs(lambda n, x: n("Softsign", x)))
    assert "model, once fixed: accelerated" in render_fix(result, None)
    assert "model: accelerated" in render_fix(result, "out.onnx")


@pytest.mark.parametrize(
    "zeroed",
    [
        lambda n, x: n("LayerNormalization", x, np.zeros(8, "float32"), n.random(8)),
        lambda n, x: n("Mul", np.zeros((4, 1, 1), "float32"), x),
    ],
    ids=["norm", "layer-scale"],
)
def test_a_branch_whose_scale_starts_at_zero_does_not_leave_the_model_unverified(zeroed):
    model = between_convs(lambda n, x: n("Add", x, n("Softsign", zeroed(n, n.conv(x, 4, 4)))))
    assert tidlcheck.fix(model).verified


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 20, reason="the installed onnx is too old")
def test_a_guard_that_never_holds_does_not_leave_the_model_unverified():
    net = Net(opset=20, ir_version=10)
    x = net.conv(net.input(1, 4, 8, 8), 4, 4)
    result = tidlcheck.fix(net.model(net.conv(net("Where", net("IsNaN", x), 0.0, x), 4, 4)))
    assert "IsNaN" in ops(result.model) and result.changed and result.verified


def test_without_stored_shapes_they_are_the_most_to_gain():
    model = between_convs(lambda n, x: n("Hardmax", x))
    del model.graph.value_info[:]
    (cure,) = tidlcheck.lint(model).work.cures
    assert (cure.name, cure.accelerated_share, cure.subgraphs) == ("shapes-not-stored", 1, 2)
