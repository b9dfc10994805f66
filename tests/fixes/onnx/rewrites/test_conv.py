import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tidlcheck
from support.extremes import assert_cured
from support.models import Net, assert_same_results, ops
from support.spatial import OPSETS, assert_cured_inside, assert_declined, assume_windows_fit, attribute, per_axis

# Input channels, output channels, groups.
CHANNELS = st.sampled_from([(3, 4, 1), (4, 2, 1), (4, 4, 4), (1, 1, 1), (2, 6, 2), (6, 4, 2), (4, 2, 2)])


def conv_case(data, rank, kernels, sizes):
    inputs, outputs, group = data.draw(CHANNELS)
    kernel, sizes = data.draw(per_axis(kernels, rank)), data.draw(per_axis(sizes, rank))
    strides = data.draw(per_axis(st.sampled_from([1, 1, 2, 2, 3, 4, 5]), rank))
    dilations = data.draw(per_axis(st.sampled_from([1, 1, 1, 2, 3]), rank))
    same = [(k - 1) * d // 2 for k, d in zip(kernel, dilations, strict=True)] * 2
    pads = data.draw(st.just(same) | per_axis(st.integers(0, 4), 2 * rank))
    assume_windows_fit(sizes, kernel, dilations, pads)
    net = Net(data.draw(OPSETS))
    x = net.input(data.draw(st.sampled_from([1, 1, 1, 2])), inputs, *sizes)
    settings = {"group": group, "strides": strides, "dilations": dilations, "pads": pads}
    return net, net.conv(x, inputs, outputs, kernel, bias=data.draw(st.booleans()), **settings)


@given(st.data())
def test_any_conv(data):
    assert_cured_inside(data, *conv_case(data, 2, st.integers(1, 13), st.integers(1, 24)))


@given(st.data())
def test_conv_1d(data):
    assert_cured_inside(data, *conv_case(data, 1, st.integers(1, 70), st.integers(1, 200)))


@given(st.data())
def test_conv_3d(data):
    assert_cured_inside(data, *conv_case(data, 3, st.integers(1, 3), st.integers(2, 7)))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("kernel", [3, 4])
def test_auto_pad_on_sides_of_mixed_parity(auto_pad, kernel):
    net = Net()
    net.conv(net.input(1, 3, 9, 12), 3, 4, kernel, strides=[2, 2], auto_pad=auto_pad)
    assert_cured(net.model())


def test_strided_conv_that_enlarges():
    net = Net()
    net.conv(net.input(1, 2, 5, 4), 2, 3, strides=[2, 2], pads=[4] * 4)
    assert_cured(net.model(), "conv-from-supported")


def test_windows_that_see_only_padding():
    net = Net()
    net.conv(net.input(1, 2, 6, 2), 2, 3, 2, strides=[2, 3], dilations=[1, 3], pads=[0, 1, 0, 1])
    assert_cured(net.model(), "conv-from-supported")


def test_even_stem_becomes_one_conv():
    net = Net()
    net.conv(net.input(1, 3, 16, 16), 3, 8, 6, strides=[2, 2], pads=[2] * 4)
    fixed = assert_cured(net.model(), "conv-from-supported").model
    assert ops(fixed) == ["Conv"]
    assert attribute(fixed, "Conv", "kernel_shape") == [[7, 7]]


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 32), (32, 3)])
def test_large_kernel_unfolds_on_its_narrow_side(inputs, outputs):
    net = Net()
    net.conv(net.input(1, inputs, 16, 16), inputs, outputs, 9)
    fixed = assert_cured(net.model(), "conv-from-supported").model
    assert ops(fixed) == ["Conv", "Conv"]
    assert [value.type.tensor_type.shape.dim[1].dim_value for value in fixed.graph.value_info] == [27]


@pytest.mark.parametrize(("dilation", "bits"), [(65, 8), (40, 16)])
def test_wide_depthwise_pads(dilation, bits):
    net = Net()
    net.conv(net.input(1, 4, 70, 70), 4, 4, group=4, dilations=[dilation] * 2, pads=[dilation] * 4)
    assert_cured(net.model(), "conv-from-supported", bits=bits)


@pytest.mark.parametrize(("width", "settings"), [(12, {"strides": [3, 3]}), (2, {"pads": [3] * 4})])
def test_rules_of_the_small_devices(width, settings):
    net = Net()
    net.conv(net.input(1, 2, 12, width), 2, 3, **settings)

    def conv_findings(report):
        return [found for found in report.findings if found.op == "Conv" and found.severity == "fallback"]

    result = tidlcheck.fix(net.model(), device="am62a", release="11.2")
    assert conv_findings(tidlcheck.lint(net.model(), device="am62a", release="11.2"))
    assert not conv_findings(result.report)
    assert_same_results(net.model(), result.model)


def test_empty_bias_name():
    net = Net()
    net("Conv", net.input(1, 2, 8, 8), net.random(3, 2, 4, 4), "")
    assert_cured(net.model())


def test_deep_volume_is_declined():
    net = Net()
    net.conv(net.input(1, 2, 60, 4, 4), 2, 2, [3, 3, 3])
    assert_declined(net.model(), "conv-from-supported", "20 times the arithmetic")


def deconv(net, shape, outputs, kernel, group=1, **settings):
    weights = net.random(shape[1], outputs // group, *kernel)
    return net("ConvTranspose", net.input(*shape), weights, net.random(outputs), group=group, **settings)


@pytest.mark.parametrize("rank", [1, 2, 3])
@given(data=st.data())
def test_any_deconv(rank, data):
    inputs, outputs, group = data.draw(CHANNELS)
    kernel = data.draw(per_axis(st.integers(1, 9 if rank < 3 else 3), rank))
    sizes = data.draw(per_axis(st.integers(1, 6 if rank < 3 else 3), rank))
    strides = data.draw(per_axis(st.integers(1, 4), rank))
    dilations = data.draw(per_axis(st.sampled_from([1, 1, 1, 2]), rank))
    pads = data.draw(per_axis(st.integers(0, 2), 2 * rank))
    extra = [data.draw(st.integers(0, stride - 1)) for stride in strides]
    reach = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(sizes, strides, kernel, dilations, strict=True)]
    assume(all(reach[axis] > pads[axis] + pads[rank + axis] for axis in range(rank)))
    net = Net(data.draw(OPSETS))
    settings = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": extra}
    shape = (data.draw(st.sampled_from([1, 1, 2])), inputs, *sizes)
    assert_cured_inside(data, net, deconv(net, shape, outputs, kernel, group, kernel_shape=kernel, **settings))


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(3, 2, 1), (3, 2, 2), (5, 4, 1), (4, 2, 2), (2, 2, 1)])
def test_cropped_deconv_stays_a_deconv(kernel, stride, pad):
    net = Net()
    deconv(net, (1, 3, 5, 6), 4, [kernel] * 2, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[pad] * 4)
    fixed = assert_cured(net.model(), "deconv-and-slice", flows=["osrt"]).model
    assert set(ops(fixed)) == {"ConvTranspose", "Slice"}


def test_absent_pads_and_kernel_are_written():
    net = Net()
    deconv(net, (1, 3, 5, 6), 4, [2, 2], strides=[2, 2])
    assert ops(assert_cured(net.model(), "deconv-attributes").model) == ["ConvTranspose"]


def test_grouped_deconv():
    net = Net()
    deconv(net, (1, 8, 5, 6), 8, [4, 4], 2, kernel_shape=[4, 4], strides=[2, 2], pads=[1] * 4)
    assert_cured(net.model(), "deconv-as-conv")


@pytest.mark.parametrize(
    "settings", [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [15, 18]}]
)
def test_deconv_with_implied_pads(settings):
    net = Net()
    deconv(net, (1, 3, 5, 6), 2, [6, 6], kernel_shape=[6, 6], strides=[3, 3], **settings)
    assert_cured(net.model(), "deconv-as-conv")
