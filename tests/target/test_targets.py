"""Devices, the importer's options, and the explanation of the partition."""

import numpy as np
import pytest

import tidlcheck
from support.linting import PASS, lint, named, outcome
from support.models import Net


def islands(*lengths):
    """Runs of supported nodes, with an unsupported one between each two."""
    net = Net()
    x = net.input(1, 4, 8, 8)
    for index, length in enumerate(lengths):
        x = net("Softplus", x) if index else x
        for _ in range(length):
            x = net("Tanh", x)
    return net


def placements(report):
    return [node.subgraph for node in report.nodes]


def shifted_then_conv(at_input=True, group=1):
    net = Net()
    x = net.input(1, 4, 8, 8)
    net.conv(net("Add", x if at_input else net("Tanh", x), net.random(4, 1, 1)), 4, 4, group=group)
    return net


def quantized():
    net = Net()
    scale, zero = np.float32(0.1), np.int8(0)
    x = net("DequantizeLinear", net("QuantizeLinear", net.input(1, 2, 4, 4), scale, zero), scale, zero)
    weights = net("DequantizeLinear", np.ones((2, 2, 1, 1), "int8"), scale, zero)
    net("Conv", x, weights, kernel_shape=[1, 1])
    return net


@pytest.mark.parametrize(
    ("name", "family"),
    [("TDA4VM", "tda4vm"), ("am68pa", "tda4vm"), ("J721E", "tda4vm"), ("DRA829", "tda4vm"), ("AM68A", "am68a"),
     ("TDA4VL", "am68a"), ("j784s4", "am69a"), ("TDA4VH", "am69a"), ("TDA4VPE", "j742s2"), ("J722S", "am67a")],
)  # fmt: skip
def test_a_device_answers_to_all_its_names(name, family):
    assert lint(islands(1), device=name).target.device == family


def test_a_device_that_the_release_lacks_is_said_to_be_so_and_still_judged():
    report = lint(islands(1, 1), device="am67a", release="11.2")
    assert [found.severity for found in named(report, "unsupported-device")] == ["warning"]
    assert placements(report) == [0, None, 1]
    assert not named(lint(islands(1), device="am69a"), "unsupported-device")


def test_a_device_without_an_accelerator_never_passes():
    assert outcome(islands(1), device="am62") == ("partial", {"unsupported-device"})
    assert outcome(islands(1), device="am62", flow="standalone") == ("fails", {"unsupported-device"})


def test_the_gemm_fault_is_the_tda4vm_s_alone():
    net = Net()
    net("Relu", net("Gemm", net.input(3, 4), net.random(4, 5), net.random(5)))
    assert outcome(net) == ("wrong", {"gemm-activation"})
    assert outcome(net, device="am68a") == PASS


def test_deny_and_allow_lists():
    assert placements(lint(islands(3), deny_nodes=["Tanh_1"])) == [0, None, 1]
    assert placements(lint(islands(3), deny_types="Tanh, Conv")) == [None] * 3
    assert placements(lint(islands(3), allow_nodes=["Tanh_0", "Tanh_1"])) == [0, 0, None]
    with pytest.raises(tidlcheck.SettingsError, match="not both"):
        lint(islands(3), allow_nodes=["a"], deny_types=["Conv"])


def test_an_unnamed_node_is_listed_by_its_output_and_a_name_with_a_space_cannot_be():
    net = Net()
    net("Tanh", net("Tanh", net.input(1, 4), name=""), name="two words")
    report = lint(net, deny_nodes=["t0", "two words"])
    assert placements(report) == [None, 0]
    assert "space" in named(report, "unmatched-option")[0].message


def test_a_fused_pattern_escapes_the_deny_list():
    net = Net()
    split = net("Reshape", net("Tanh", net.input(1, 4, 3, 3)), [1, 2, 2, 3, 3])
    net("Reshape", net("Transpose", split, perm=[0, 2, 1, 3, 4]), [1, 4, 3, 3])
    assert outcome(net, deny_types=["Transpose"]) == PASS


def test_denying_a_node_avoids_its_wrong_result():
    assert outcome(shifted_then_conv(), deny_types=["Add"]) == ("partial", {"denied-node"})


def test_the_smallest_subgraphs_go_when_there_are_too_many():
    assert placements(lint(islands(1, 3, 2), max_num_subgraphs=2)) == [None, None, 0, 0, 0, None, 1, 1]
    assert lint(islands(*[1] * 16)).subgraphs == lint(islands(*[1] * 17)).subgraphs == 16
    assert len(named(lint(islands(*[1] * 17)), "too-many-subgraphs")) == 1
    with pytest.raises(tidlcheck.SettingsError, match="1 to 16"):
        lint(islands(1), max_num_subgraphs=17)


def test_a_large_subgraph_is_cut_into_pieces():
    assert placements(lint(islands(7), max_num_subgraph_nodes=3)) == [0, 0, 0, 1, 1, 1, 2]


@pytest.mark.parametrize(
    ("fold", "at_input", "group", "is_wrong"),
    [(1, False, 1, True), (0, False, 1, False), (2, False, 1, False), (2, True, 1, True), (2, False, 4, True),
     (0, True, 4, False)],
)  # fmt: skip
def test_pre_batchnorm_fold(fold, at_input, group, is_wrong):
    verdict = lint(shifted_then_conv(at_input, group), pre_batchnorm_fold=fold).verdict
    assert verdict == ("wrong" if is_wrong else "accelerated")


def test_quantizers_need_the_prequantized_mode():
    assert "prequantized_model" in named(lint(quantized()), "quantized-model")[0].help
    assert outcome(quantized()) == PASS
    assert not lint(quantized(), prequantized=True).findings
    assert outcome(quantized(), prequantized=False) == ("fails", {"quantized-model"})
    assert outcome(quantized(), prequantized=False, flow="standalone") == ("wrong", {"quantized-model"})


def test_cuts_name_their_nodes_and_what_crosses():
    net = Net()
    net("Tanh", net("Softsign", net("Softplus", net("Tanh", net.input(1, 4, 8, 8)))))
    (cut,) = lint(net).cuts
    assert cut.nodes == ("t1", "t2")
    assert [(tensor.name, tensor.bytes) for tensor in cut.from_accelerator] == [("t0", 1024)]
    assert [tensor.name for tensor in cut.to_accelerator] == ["t2"]


def test_the_best_cure_is_the_one_that_wins_the_most_work():
    net = Net()
    x = net.conv(net("Softplus", net.conv(net.input(1, 2, 10, 10), 2, 2, 3)), 2, 2, 9)
    net("Tanh", x)
    work = lint(net).work
    assert work.multiply_accumulates == 400 * (9 + 81)
    assert work.accelerated_share == pytest.approx(0.1)
    assert [(cure.name, cure.accelerated_share, cure.subgraphs) for cure in work.cures] == [
        ("conv-shape", 1, 2),
    ]
