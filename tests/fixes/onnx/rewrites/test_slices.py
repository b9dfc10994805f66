import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.cases import axes_of, ending, few, opsets, shapes, source
from support.extremes import assert_cured
from support.models import Net, ops


@few
@given(st.lists(st.integers(1, 7), min_size=1, max_size=5), opsets(), st.data())
def test_any_slice(shape, opset, data):
    net = Net(opset)
    axes = data.draw(st.lists(axes_of(shape), min_size=1, unique=True))
    steps = [data.draw(st.sampled_from([1, 2, 3, -1, -2])) if opset >= 10 else 1 for _ in axes]
    starts = [data.draw(st.integers(0, shape[axis] - 1)) for axis in axes]
    ends = [
        data.draw(st.sampled_from([start + 3, 2**62, 2**63 - 1])) if step > 0 else -(2**40)
        for start, step in zip(starts, steps, strict=True)
    ]
    x = source(net, shape)
    cut = (
        net("Slice", x, starts, ends, axes, steps)
        if opset >= 10
        else net("Slice", x, starts=starts, ends=ends, axes=axes)
    )
    assert_cured(ending(net, cut))


def phases(net, x, axes, step, order):
    def cut(x, start, axis):
        return net("Slice", x, [start], [2**63 - 1], [axis], [step])

    return [cut(cut(x, phase % step, axes[0]), phase // step, axes[1]) for phase in order]


@few
@given(st.sampled_from([((2, 3), 1), ((1, 2), 3), ((2, 1), -1), ((1, 2), 0)]), st.integers(2, 3), st.data())
def test_space_to_depth_in_any_order(form, step, data):
    net, (axes, joined) = Net(13), form
    shape = [data.draw(st.integers(2, 3)) * (step if axis in axes else 1) for axis in range(4)]
    order = data.draw(st.permutations(range(step * step)))[: data.draw(st.integers(3, 9))]
    model = ending(net, net("Concat", *phases(net, source(net, shape), axes, step, order), axis=joined))
    assert_cured(model, "space-to-depth")


@pytest.mark.parametrize(
    ("shape", "axes", "joined", "made"),
    [((1, 3, 8, 8), (2, 3), 1, ["Conv"]), ((1, 6, 6, 4), (1, 2), 3, ["Reshape", "Transpose", "Reshape"])],
)
def test_focus_and_patch_merging_take_few_nodes(shape, axes, joined, made):
    net = Net(13)
    model = ending(net, net("Concat", *phases(net, source(net, shape), axes, 2, range(4)), axis=joined))
    assert ops(assert_cured(model, "space-to-depth").model) == ["Sin", *made, "Atan"]


@few
@given(shapes(1, 6), st.sampled_from([[1, 2], [2, 1, 1], [1] * 17, [1, 2] * 17]), opsets(), st.data())
def test_any_split(shape, sizes, opset, data):
    net, axis = Net(opset), data.draw(axes_of(shape))
    x = source(net, [sum(sizes) if index == axis else min(size, 2) for index, size in enumerate(shape)])
    given = ([sizes], None) if opset >= 13 else ([], sizes)
    assert_cured(ending(net, *net("Split", x, *given[0], split=given[1], axis=axis, outputs=len(sizes))))
