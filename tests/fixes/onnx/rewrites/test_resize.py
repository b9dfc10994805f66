import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support.extremes import assert_cured
from support.models import Net, ops
from support.spatial import assert_cured_inside, assert_declined, needs_opset_19, per_axis

COORDINATES = st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
ROUNDINGS = st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
SCALES = per_axis(st.sampled_from([0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0, 8.0]))
PLANES = per_axis(st.integers(4, 9))


def resize(net, shape, *, scales=None, sizes=None, coordinates=None, roi=(), **attrs):
    empty = np.zeros(0, "float32")
    operands = [np.array(scales, "float32")] if sizes is None else [empty if net.opset < 13 else "", list(sizes)]
    region = np.array(roi, "float32")
    return net("Resize", net.input(*shape), region, *operands, coordinate_transformation_mode=coordinates, **attrs)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@given(data=st.data(), plane=PLANES, coordinates=COORDINATES, opset=st.sampled_from([11, 13, 18]))
def test_any_resize(mode, data, plane, coordinates, opset):
    net, lead = Net(opset), data.draw(st.sampled_from([(1, 2), (2, 3)]))
    if data.draw(st.booleans()):
        target = {"scales": [1, 1, *data.draw(SCALES)]}
    else:
        target = {"sizes": [*lead, *data.draw(per_axis(st.integers(1, 20)))]}
    attrs = {"nearest_mode": data.draw(ROUNDINGS)} if mode == "nearest" else {}
    if mode == "cubic":
        attrs = {
            "exclude_outside": data.draw(st.integers(0, 1)),
            "cubic_coeff_a": data.draw(st.sampled_from([-0.5, None])),
        }
    y = resize(net, (*lead, *plane), mode=mode, coordinates=coordinates, **target, **attrs)
    # The runtime rounds a cubic weight of exactly 0 to about 1e-7, which shows beside a mask's huge values.
    assert_cured_inside(data, net, y, without=("masked",) if mode == "cubic" else ())


@given(st.data(), st.sampled_from([7, 9, 10]), st.sampled_from(["nearest", "linear"]), PLANES, SCALES)
def test_early_forms(data, opset, mode, plane, scales):
    assume(opset == 10 or min(scales) >= 1)
    net, scales = Net(opset), [1.0, 1.0, *scales]
    x = net.input(1, 2, *plane)
    if opset == 7:
        assert_cured_inside(data, net, net("Upsample", x, scales=scales, mode=mode))
    else:
        assert_cured_inside(data, net, net("Upsample" if opset == 9 else "Resize", x, scales, mode=mode))


@given(st.data(), st.sampled_from(["linear", "cubic"]), per_axis(st.integers(3, 20)), st.integers(0, 1))
def test_antialias(data, mode, sizes, exclude):
    net = Net(18)
    y = resize(net, (1, 2, 12, 14), sizes=[1, 2, *sizes], mode=mode, antialias=1, exclude_outside=exclude)
    assert_cured_inside(data, net, y)


@pytest.mark.parametrize(
    ("opset", "settings"),
    [
        (11, {"mode": "nearest", "coordinates": "half_pixel", "nearest_mode": "floor", "scales": [1, 1, 3, 3]}),
        (11, {"mode": "nearest", "coordinates": "tf_half_pixel_for_nn", "scales": [1, 2, 2, 2]}),
        pytest.param(
            19,
            {"mode": "linear", "coordinates": "half_pixel_symmetric", "scales": [1, 1, 1.7, 2.3]},
            marks=needs_opset_19,
        ),
        (
            13,
            {
                "mode": "linear",
                "coordinates": "tf_crop_and_resize",
                "sizes": [1, 2, 7, 9],
                "roi": [0, 0, 0.2, 0.1, 1, 1, 0.8, 0.9],
            },
        ),
        (18, {"mode": "linear", "sizes": [9, 20], "axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"}),
    ],
)
def test_rare_settings(opset, settings):
    net = Net(opset)
    resize(net, (1, 2, 5, 6), **settings)
    assert_cured(net.model(), "resize-by-axis")


@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "nearest", "coordinates": "asymmetric", "nearest_mode": "round_prefer_floor"},
        {"mode": "linear", "antialias": 1},
    ],
)
def test_equal_modes_stay_a_resize(settings):
    net = Net(18)
    resize(net, (1, 2, 5, 6), sizes=[1, 2, 10, 12], **settings)
    assert ops(assert_cured(net.model(), "resize-plainly").model) == ["Resize"]


@pytest.mark.parametrize("scale", [2.0, 4.0])
def test_linear_upsample_needs_no_matrix(scale):
    net = Net(9)
    net("Upsample", net.input(1, 3, 6, 7), [1.0, 1.0, scale, scale], mode="linear")
    assert "MatMul" not in ops(assert_cured(net.model(), "resize-as-box-filter").model)


def test_linear_halving_is_a_pool():
    net = Net()
    resize(net, (1, 4, 6, 10), scales=[1, 1, 0.5, 0.5], mode="linear")
    assert ops(assert_cured(net.model(), "resize-as-average").model) == ["AveragePool"]


def test_single_cell_is_expanded():
    net = Net()
    resize(net, (1, 4, 1, 1), sizes=[1, 4, 6, 10], mode="linear", coordinates="align_corners")
    assert ops(assert_cured(net.model(), "resize-by-axis").model) == ["Expand"]


@pytest.mark.parametrize("shape", [(1, 2, 9), (1, 2, 3, 4, 5)])
def test_other_ranks(shape):
    net = Net()
    resize(net, shape, scales=[1, 1] + [2] * (len(shape) - 2), mode="linear")
    assert_cured(net.model(), "resize-by-axis")


def test_huge_matrix_is_declined():
    net = Net()
    resize(net, (1, 1, 2, 3000), scales=[1, 1, 1, 1.5], mode="linear")
    assert_declined(net.model(), "resize-by-axis", "matrix of 13500000 weights")


def test_extrapolation_is_declined():
    net = Net()
    roi = [0, 0, -0.5, 0, 1, 1, 1.5, 1]
    resize(net, (1, 2, 5, 6), sizes=[1, 2, 7, 9], roi=roi, mode="linear", coordinates="tf_crop_and_resize")
    assert_declined(net.model(), "resize-by-axis", "outside the input")
