import pytest

from support.cases import assert_declined, ending, source
from support.extremes import assert_cured
from support.models import Net


def sampled(**attrs):
    net = Net()
    # ONNX Runtime loses its way in a grid that is huge or not finite.
    grid = net("Mul", net("Tanh", net.input(1, 6, 6, 2)), 4.0)
    return ending(net, net("GridSample", source(net, (1, 2, 5, 7)), grid, **attrs))


@pytest.mark.parametrize(
    ("mode", "padding"), [("bilinear", "border"), ("nearest", "border"), ("bilinear", "reflection")]
)
@pytest.mark.parametrize("corners", [0, 1])
def test_padding_modes(mode, padding, corners):
    model = sampled(mode=mode, padding_mode=padding, align_corners=corners)
    assert_cured(model, "clamp-grid", flows=["osrt"], without=["nan"])


def test_a_folded_grid_could_pick_the_other_pixel():
    assert_declined(sampled(mode="nearest", padding_mode="reflection"), "clamp-grid", "at a tie")


def test_cubic_is_declined():
    assert_declined(sampled(mode="bicubic", padding_mode="border", align_corners=0), "clamp-grid", "cubic")
