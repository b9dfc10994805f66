"""A user's limit holds for the rewrites, whatever its row is called."""

import pytest

import tidlcheck
from support.fixing import assert_cured
from support.models import Net, ops


def table(tmp_path, op, check, limits, row="ours"):
    path = tmp_path / "ours.toml"
    path.write_text(
        f'format = 1\n[onnx.{op}.rules.{row}]\ncheck = "{check}"\nstage = "constraint"\nlimits = {limits}\n'
        'evidence = "reported"\nsource = "our board"\n'
    )
    return path


def concat_of(count):
    net = Net()
    x = net.input(1, 2, 4, 4)
    net("Concat", *(net.conv(x, 2, 2) for _ in range(count)), axis=1)
    return net.model()


def conv_of(kernel):
    net = Net()
    net("Conv", net.input(1, 2, 12, 12), net.random(3, 2, kernel, kernel), kernel_shape=[kernel] * 2, pads=[0] * 4)
    return net.model()


def kernels(model):
    return {tuple(a.ints) for node in model.graph.node for a in node.attribute if a.name == "kernel_shape"}


@pytest.mark.parametrize("row", ["count", "ours"])
def test_a_lower_count(tmp_path, row):
    rules = table(tmp_path, "Concat", "input-count", "{ most = 3 }", row)
    assert not tidlcheck.fix(concat_of(3), rules=rules).changed
    fixed = assert_cured(concat_of(7), "plain-concats", rules=rules).model
    assert max(len(node.input) for node in fixed.graph.node if node.op_type == "Concat") == 3


def test_a_smaller_plane(tmp_path):
    net = Net()
    net("GlobalAveragePool", net.conv(net.input(1, 2, 16, 16), 2, 2))
    rules = table(tmp_path, "GlobalAveragePool", "global-pool-size", "{ cells = 64, rank = 4 }")
    assert tidlcheck.lint(net.model(), rules=rules).verdict == "partial"
    assert_cured(net.model(), rules=rules)


def test_fewer_kernels(tmp_path):
    forms = "{ patch_from = 0, forms = [{ kernels = [[1, 1], [3, 3]], stride = 1, dilated = true }] }"
    rules = table(tmp_path, "Conv", "conv-form", forms)
    assert kernels(assert_cured(conv_of(5), "conv-from-supported", rules=rules).model) == {(3, 3)}


@pytest.mark.parametrize(
    ("model", "op", "check", "limits"),
    [
        (concat_of(3), "Concat", "input-count", "{ most = 1 }"),
        (conv_of(5), "Conv", "conv-form", "{ patch_from = 0, forms = [{ kernels = [[1, 1]], stride = 1 }] }"),
    ],
    ids=["count", "kernels"],
)
def test_a_limit_that_no_rewrite_can_meet_leaves_the_model_alone(tmp_path, model, op, check, limits):
    result = tidlcheck.fix(model, rules=table(tmp_path, op, check, limits))
    assert ops(result.model) == ops(model)
    assert {skip.kind for skip in result.skipped} == {"declined"}


def test_a_rewrite_into_an_operator_that_the_user_forbids_is_rolled_back(tmp_path):
    net = Net()
    net("Softsign", net.conv(net.input(1, 2, 4, 4), 2, 2))
    assert {"Div", "Pow"}.intersection(ops(tidlcheck.fix(net.model()).model))
    rules = tmp_path / "ours.toml"
    rules.write_text("format = 1\n[onnx]\nDiv.supported = false\nPow.supported = false\n")
    assert ops(tidlcheck.fix(net.model(), rules=rules).model) == ["Conv", "Softsign"]
