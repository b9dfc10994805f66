"""The driver's promises, tried with rewrites that are faulty on purpose."""

import sys

import numpy as np
import onnx
import pytest

import tidlcheck
from support.fixing import assert_cured
from support.models import Net, assert_same_results, ops
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.fixes.catalogue import Catalogue
from tidlcheck.fixes.driver import search
from tidlcheck.fixes.onnx import simplify
from tidlcheck.fixes.onnx.backend import OnnxBackend
from tidlcheck.fixes.rewrite import Declined


@pytest.fixture
def only(monkeypatch):
    """Makes the catalogue one rewrite of Softsign, which TIDL lacks, built by `body(builder, x, node)`."""

    def install(body, safety="exact"):
        catalogue = Catalogue(__name__, ["Softsign"])

        @catalogue.rewrite("trial", cures=["unsupported-operator"], ops=["Softsign"], safety=safety, priority=10)
        def trial(match):
            return lambda builder: builder.replace(body(builder, match.node.inputs[0], match.node))

        monkeypatch.setattr(OnnxBackend, "rewrites", lambda self: (trial,))

    return install


def softsigns(count=1):
    net = Net()
    x = net.input(1, 2, 4, 4)
    for index in range(count):
        x = net("Softsign", net.conv(x, 2, 2), name=f"s{index}")
    return net.model()


def right(builder, x, node):
    return builder.op("Div", x, builder.op("Add", builder.op("Abs", x), 1.0))


def silently_wrong_on_tidl(builder, x, node):
    return builder.op("Mul", x, builder.op("Div", 1.0, builder.op("Add", builder.op("Abs", x), 1.0)))


def skips(result):
    return [(skip.name, skip.kind, skip.node) for skip in result.skipped]


def test_uses_are_grouped_and_the_given_model_is_untouched(only):
    only(right)
    model = softsigns(3)
    before = model.SerializeToString()
    result = assert_cured(model, "trial")
    assert [(c.count, c.nodes) for c in result.applied if c.name == "trial"] == [(3, ("s0", "s1", "s2"))]
    assert result.verified
    assert model.SerializeToString() == before
    assert tidlcheck.fix(model, flow="standalone").model.SerializeToString() == result.model.SerializeToString()


@pytest.mark.parametrize(
    ("faulty", "kind"),
    [
        (lambda builder, x, node: builder.op("Tanh", x), "mismatch"),
        (lambda builder, x, node: 1 / 0, "error"),
        (lambda builder, x, node: builder.reshape(x, [1, 32]), "error"),
        (lambda builder, x, node: builder.op("Relu", node.output), "error"),
        (silently_wrong_on_tidl, "worse"),
    ],
)
def test_just_the_guilty_use_is_left_out(only, faulty, kind):
    only(lambda builder, x, node: (faulty if node.name == "s3" else right)(builder, x, node))
    model = softsigns(6)
    result = tidlcheck.fix(model)
    assert skips(result) == [("trial", kind, "s3")]
    assert (ops(result.model).count("Softsign"), result.report.verdict, result.verified) == (1, "partial", True)
    assert_same_results(model, result.model)


def test_a_rewrite_of_a_neighbour_is_rolled_back_at_that_neighbour(monkeypatch):
    catalogue = Catalogue(__name__, ["Softsign"])

    @catalogue.rewrite("trial", cures=["unsupported-operator"], ops=["Softsign"], priority=10)
    def trial(match):
        def build(builder):
            conv = match.graph.producers[match.node.inputs[0]]
            builder.edit.anchor = conv
            builder.update(conv)
            build_with = silently_wrong_on_tidl if match.node.name == "s1" else right
            builder.replace(build_with(builder, conv.output, match.node), node=match.node)

        return build

    monkeypatch.setattr(OnnxBackend, "rewrites", lambda self: (trial,))
    result = tidlcheck.fix(softsigns(3))
    assert [node.name for node in result.model.graph.node if node.op_type == "Softsign"] == ["s1"]
    assert skips(result) == [("trial", "worse", "Conv_2")]


def test_a_loud_failure_is_not_traded_for_a_silent_one(only):
    only(silently_wrong_on_tidl)
    result = tidlcheck.fix(softsigns(), flow="standalone")
    assert result.report.verdict == "fails"
    assert "swapped-operands" in result.skipped[0].reason


def test_a_rewrite_that_is_wrong_everywhere_is_given_up(only):
    only(lambda builder, x, node: builder.op("Tanh", x))
    result = tidlcheck.fix(softsigns(20))
    assert (ops(result.model).count("Softsign"), result.verified) == (20, True)


def test_a_rewrite_that_never_settles_is_given_up(only):
    only(lambda builder, x, node: builder.op("Softsign", builder.barrier(x)))
    result = tidlcheck.fix(softsigns())
    assert (skips(result), ops(result.model)) == ([("trial", "error", None)], ["Conv", "Softsign"])


def test_the_reason_for_declining_is_kept(only):
    def decline(builder, x, node):
        raise Declined("it is too large")

    only(decline)
    assert [(skip.kind, skip.reason) for skip in tidlcheck.fix(softsigns()).skipped] == [
        ("declined", "it is too large")
    ]


def test_an_approximation_needs_consent_and_is_measured(only):
    only(lambda builder, x, node: builder.op("Tanh", x), "unsafe")
    assert tidlcheck.fix(softsigns()).skipped[0].needs == "unsafe"
    result = tidlcheck.fix(softsigns(), unsafe=True)
    assert (result.report.verdict, result.exact) == ("accelerated", False)
    assert 0.1 < result.applied[0].error < 0.5


def test_float16_becomes_float32_only_with_consent():
    net = Net()
    net("Relu", net("Conv", net.input(1, 2, 4, 4, dtype="float16"), net.random(2, 2, 1, 1).astype("float16")))
    assert tidlcheck.fix(net.model()).model.graph.input == net.model().graph.input
    result = tidlcheck.fix(net.model(), unsafe=True)
    assert result.model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    assert result.report.verdict == "accelerated"
    assert 0 < next(change.error for change in result.applied if change.name == "float32") < 2e-3


def test_prelu_to_relu_is_measured():
    net = Net()
    net("PRelu", net.input(1, 2, 8, 8), net("Unsqueeze", [0.5, 0.5], [1, 2]))
    result = tidlcheck.fix(net.model(), prelu_to_relu=True)
    (change,) = (change for change in result.applied if change.safety == "retrain")
    assert (ops(result.model), change.error) == (["Relu"], pytest.approx(0.5, abs=0.05))


def test_select_and_skip(only):
    only(right)
    assert "Softsign" in ops(tidlcheck.fix(softsigns(), skip=["trial"]).model)
    assert "Softsign" in ops(tidlcheck.fix(softsigns(), select="fold-pad,mend-names").model)
    for keywords, message in [
        ({"skip": ["fold-pads"]}, "did you mean 'fold-pad'"),
        ({"skip": ["write-shapes"]}, "cannot be skipped"),
        ({"select": ["float32"]}, "needs `unsafe`"),
    ]:
        with pytest.raises(SettingsError, match=message):
            tidlcheck.fix(softsigns(), **keywords)


def test_a_deny_list_avoids_a_fault_that_stays():
    net = Net()
    net.conv(net("Div", 1.0, net.conv(net.input(1, 2, 4, 4), 2, 2), name="inverse"), 2, 2)
    result = tidlcheck.fix(net.model(), select=["fold-pad"])
    assert (result.report.verdict, result.deny_nodes) == ("wrong", ("inverse",))


def test_a_denied_node_is_not_replaced():
    net = Net()
    net("BatchNormalization", net.conv(net.input(1, 2, 4, 4), 2, 2), *[[1.0, 2.0]] * 4, name="norm")
    assert ops(tidlcheck.fix(net.model(), deny_nodes=["norm"]).model) == ["Conv", "BatchNormalization"]


def test_an_ir_version_that_stays_too_new_is_no_mismatch():
    model = softsigns()
    model.ir_version = 99
    result = tidlcheck.fix(model, skip=["lower-ir-version"])
    assert (result.verified, result.model.ir_version) == (True, 99)


def test_large_growth_is_flagged(only):
    only(lambda builder, x, node: builder.op("MatMul", right(builder, x, node), np.eye(4)))
    result = tidlcheck.fix(softsigns())
    assert (result.multiply_accumulates, result.grew_much) == ((576, 704), True)


def test_without_a_runtime_the_result_is_unverified(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = tidlcheck.fix(softsigns())
    assert not result.verified
    assert "not installed" in result.verification.reason
    assert "pip install onnxruntime" in result.verification.remedy


def test_outputs_of_nan_verify_nothing():
    net = Net()
    net("Sqrt", net("Sub", net("Tanh", net.input(1, 4)), 2.0))
    result = tidlcheck.fix(net.model())
    assert not result.verified
    assert "only NaN" in result.verification.reason


def beyond(builder, x, limit):
    return builder.op("Relu", builder.op("Sub", builder.op("Abs", x), limit))


def test_the_user_s_data_decides(only):
    only(lambda builder, x, node: builder.op("Add", right(builder, x, node), beyond(builder, x, 1e4)))
    assert not tidlcheck.fix(softsigns(), select=["trial"]).skipped
    large = np.full((2, 2, 4, 4), 1e6)
    assert skips(tidlcheck.fix(softsigns(), select=["trial"], data=large)) == [("trial", "mismatch", "s0")]


def test_an_invalid_model_is_refused():
    net = Net()
    net("Conv", net.input(1, 2, 4, 4), net.random(3, 2, 1, 1), net.random(4))
    with pytest.raises(ModelError, match="'Conv_0' is invalid"):
        tidlcheck.fix(net.model())


def test_a_pad_that_tidl_would_merge_wrongly_settles():
    net = Net()
    net.conv(net("Pad", net.input(1, 2, 8, 8), [0, 0, 1, 1, 0, 0, 0, 0]), 2, 4, pads=[0] * 4)
    assert_cured(net.model())


def test_a_long_chain_needs_no_recursion():
    net = Net()
    x = net("Relu", net.input(1, 4))
    for _ in range(3000):
        x = net("Identity", x)
    assert ops(tidlcheck.fix(net.model()).model) == ["Relu"]


def test_simplify_runs_first_and_a_timeout_is_survived(monkeypatch):
    net = Net()
    net("Relu", net("Transpose", net("Transpose", net.input(2, 3))))
    result = tidlcheck.fix(net.model(), simplify=True, select=["mend-names"])
    assert (result.applied[0].name, result.verified, ops(result.model)) == ("simplify", True, ["Relu"])
    monkeypatch.setattr(simplify, "SECONDS", 0.001)
    assert "did not finish" in tidlcheck.fix(net.model(), simplify=True).skipped[0].reason


def test_a_bug_in_a_plan_is_not_hidden_by_lint(monkeypatch):
    @Catalogue(__name__, ["Softsign"]).rewrite("trial", cures=["unsupported-operator"], priority=10)
    def trial(match):
        return {}["missing"]

    monkeypatch.setattr(Catalogue, "answering", lambda self, finding: [trial])
    with pytest.raises(KeyError):
        tidlcheck.lint(softsigns())


def test_a_bug_in_a_build_is_reported_with_its_place(only):
    only(lambda builder, x, node: {}["missing"])
    (skip,) = tidlcheck.fix(softsigns()).skipped
    assert skip.kind == "error"
    assert skip.reason.startswith("KeyError in test_run.py, line ")


@pytest.mark.parametrize(("limit", "value"), [("MAX_TRIALS", 0), ("MAX_WORK", 0), ("MAX_ATTEMPTS", 1)])
def test_a_search_that_runs_out_ends_with_a_safe_result(only, monkeypatch, limit, value):
    only(lambda builder, x, node: (silently_wrong_on_tidl if node.name == "s3" else right)(builder, x, node))
    monkeypatch.setattr(search, limit, value)
    result = tidlcheck.fix(softsigns(6))
    assert (ops(result.model).count("Softsign"), result.report.verdict, result.verified) == (6, "partial", True)
    assert {skip.kind for skip in result.skipped} == {"worse"}


def test_after_too_many_mismatches_the_stages_before_them_are_kept(only, monkeypatch):
    only(lambda builder, x, node: builder.op("Tanh", x))
    monkeypatch.setattr(search, "MAX_MISMATCHES", 1)
    net = Net()
    x = net("Identity", net.conv(net.input(1, 2, 4, 4), 2, 2))
    net("Softsign", net("Softsign", net("Softsign", x)))
    result = tidlcheck.fix(net.model())
    assert (ops(result.model), result.verified) == (["Conv", "Softsign", "Softsign", "Softsign"], True)
    assert "given up" in result.skipped[-1].reason
