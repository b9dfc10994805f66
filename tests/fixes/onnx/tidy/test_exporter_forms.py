import numpy as np
import onnx
import pytest

import tidlcheck
from support.fixing import assert_cured, tidied
from support.forms import affine_grid, in_float64, pillars
from support.models import Net, assert_same_results, ops


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 20, reason="AffineGrid came with opset 20")
@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [(1, 3, 4, 5), (2, 1, 3, 2), (1, 2, 2, 3, 4)])
def test_affine_grid(size, align_corners):
    net = Net(20, 9)
    assert "AffineGrid" not in ops(tidied(net.model(affine_grid(net, size, align_corners)), "expand-affine-grid"))


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 20, reason="AffineGrid came with opset 20")
@pytest.mark.parametrize(("size", "align_corners"), [((1, 3, 4, 5), 0), ((2, 1, 3, 2), 1), ((1, 2, 2, 3, 4), 1)])
def test_affine_grid_whose_size_is_an_input(size, align_corners):
    net = Net(20, 9)
    rank = len(size) - 2
    net(
        "AffineGrid",
        net.input(size[0], rank, rank + 1),
        net.input(len(size), dtype="int64"),
        align_corners=align_corners,
    )
    model = net.model()
    frame = {"x0": net.random(size[0], rank, rank + 1), "x1": np.array(size)}
    result = tidlcheck.fix(model, data=[frame])
    assert result.verified
    assert not [skip for skip in result.skipped if skip.kind in ("mismatch", "error")]
    assert result.model.opset_import[0].version == 17
    assert_same_results(model, result.model, frame)


def test_a_range_may_have_a_computed_bound_of_shape_1_but_no_stored_one():
    net = Net()
    x = net.input(1, 2, 3, 4)
    width = net("Slice", net("Shape", x), [3], [4])
    net("Add", x, net("Cast", net("Range", 0, width, 1), to=1))
    assert "Range" not in ops(assert_cured(net.model(), "fold-constants").model)

    net = Net()
    net("Add", net.input(1, 2, 3, 4), net("Cast", net("Range", 0, [4], 1), to=1))
    with pytest.raises(tidlcheck.ModelError, match="Range node 'Range_0' is invalid"):
        tidlcheck.fix(net.model())


def test_indices_are_computed_ahead_of_one_subgraph_with_the_optimiser_off_and_on():
    net = Net()
    fixed = tidlcheck.fix(net.model(pillars(net))).model
    for level in ("off", "on"):
        assert tidlcheck.lint(fixed, ort_optimizer=level).subgraphs == 1


def test_a_mean_and_a_deviation_in_float64():
    net = Net()
    net.conv(in_float64(net, ("Mul", 255), ("Sub", 123.675), ("Div", 58.395)), 3, 4)
    assert_cured(net.model(), "narrow-float64")


@pytest.mark.parametrize(
    ("steps", "then"),
    [
        ([("Add", 100), ("Sub", 100)], "Neg"),
        ([("Add", 257)], "Neg"),
        ([("Mul", 1e60), ("Div", 1e60)], "Neg"),
        ([("Mul", 0.1)], "Floor"),
        ([("Sub", 0.1)], "Reciprocal"),
    ],
)
def test_float64_stays_where_its_digits_count(steps, then):
    net = Net()
    net(then, in_float64(net, *steps))
    assert not tidlcheck.fix(net.model(), select=["narrow-float64"], config=False).changed


def test_a_change_behind_weights_of_zero_is_verified_where_another_branch_joins():
    net = Net()
    x = net.input(1, 4, 6, 6)
    idle = net("Conv", x, 0 * net.random(4, 4, 1, 1), net("Identity", net.random(4)), kernel_shape=[1, 1])
    net("Add", net("Softplus", idle), x)
    result = tidlcheck.fix(net.model(), config=False)
    assert result.changed
    assert result.verified
