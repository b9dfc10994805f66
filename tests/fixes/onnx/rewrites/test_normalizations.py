import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.cases import axes_of, ending, few, opsets, shapes, source
from support.extremes import assert_cured
from support.models import Net


@few
@given(shapes(2, 5, smallest=2), st.sampled_from(["stored", "fed", "wide"]), st.booleans(), st.data())
def test_any_layer_normalization(shape, kind, has_statistics, data):
    net, axis = Net(), data.draw(axes_of(shape))
    terms = [source(net, shape[axis:]) if kind == "fed" else net.random(*shape[axis:]) for _ in range(2)]
    terms = terms[: 1 + (kind != "wide")]
    outputs = net("LayerNormalization", net.input(*shape), *terms, axis=axis, epsilon=0.01, outputs=3)
    assert_cured(ending(net, *outputs[: 3 if has_statistics else 1]))


@few
@given(shapes(3, 5, smallest=2), st.sampled_from(["Instance", "Batch"]), st.booleans(), opsets())
def test_learnt_and_computed_terms(shape, kind, is_stored, opset):
    net = Net(opset)
    terms = [net.random(shape[1]) + 2 if is_stored else net("Exp", net.input(shape[1])) for _ in range(4)]
    model = ending(net, net(f"{kind}Normalization", net.input(*shape), *terms[: 4 if kind == "Batch" else 2]))
    # ONNX Runtime loses the bias beside a mean of -1e9.
    assert_cured(model, without=["masked"])


def test_group_normalization_before_a_padded_conv():
    net = Net(18)
    x, scale, bias = net.input(2, 6, 4, 4), net.random(3), net.random(3)
    net.conv(net("GroupNormalization", x, scale, bias, num_groups=3), 6, 2)
    assert_cured(net.model())


@few
@given(shapes(2, 4, smallest=2), st.integers(1, 2), opsets(), st.data())
def test_lp_normalization_keeps_zeros(shape, p, opset, data):
    net = Net(opset)
    x = net("Relu", net.input(*shape))
    assert_cured(ending(net, net("LpNormalization", x, axis=data.draw(axes_of(shape)), p=p)), "expand-lp-norm")


@pytest.mark.parametrize("axes", [[0, 2, 3], [0, 1, 2, 3]])
def test_mean_variance_normalization(axes):
    net = Net(13)
    model = ending(net, net("MeanVarianceNormalization", net.input(2, 5, 4, 3), axes=axes))
    # ONNX Runtime leaves out the 1e-9 of the operator's definition.
    assert_cured(model, "expand-mean-variance-norm", without=["tiny"])


@pytest.mark.parametrize(("channels", "size"), [(1, 3), (4, 3), (7, 5)])
def test_lrn(channels, size):
    net = Net(9)
    model = ending(net, net("LRN", net.input(1, channels, 4, 3), size=size, alpha=0.5, beta=0.6, bias=2.0))
    # ONNX Runtime keeps a running sum, which one large square ruins.
    assert_cured(model, "lrn-as-conv", without=["masked"])


@pytest.mark.parametrize(("opset", "axis", "exponent"), [(18, -1, 2.0), (13, 1, 2.0), (18, 1, 2.0), (18, -1, 4.0)])
def test_written_out_layer_norm(opset, axis, exponent):
    net = Net(opset)

    def mean(x):
        return (
            net("ReduceMean", x, [axis], keepdims=1) if opset >= 18 else net("ReduceMean", x, axes=[axis], keepdims=1)
        )

    x = source(net, (1, 5, 3, 4))
    centred = net("Sub", x, mean(x))
    assert_cured(ending(net, net("Div", centred, net("Sqrt", net("Add", mean(net("Pow", centred, exponent)), 1e-3)))))
