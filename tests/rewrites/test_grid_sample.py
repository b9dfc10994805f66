import pytest

from support.cases import assert_declined, ending, source
from support.extremes import assert_cured
from support.models import Net


def sampled(**attrs):
    net = Net()
    return ending(net, net("GridSample", source(net, (1, 2, 5, 7)), net.input(1, 6, 6, 2), **attrs))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", ["border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_padding_modes(mode, padding, corners):
    assert_cured(sampled(mode=mode, padding_mode=padding, align_corners=corners), "clamp-grid", flows=["osrt"])


def test_cubic_is_declined():
    assert_declined(sampled(mode="bicubic", padding_mode="border", align_corners=0), "clamp-grid", "cubic")
