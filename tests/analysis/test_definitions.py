"""A folded constant is what the operator means at the model's own opset."""

import numpy as np
import pytest

from support.extremes import rewritten
from support.models import Net, assert_same_results, ops

VALUES = (np.random.default_rng(0).normal(size=(2, 3, 4, 4)) * 60).astype("float32")
FOLDED = {
    **{op: lambda n, op=op: n(op, VALUES) for op in ("Softmax", "LogSoftmax", "Hardmax", "Softplus")},
    "Softmax over channels": lambda n: n("Softmax", VALUES / 60, axis=1),
    "BatchNormalization": lambda n: n.batch_norm(VALUES, 3),
    "LpNormalization": lambda n: n("LpNormalization", VALUES, p=1, axis=1),
}


def folded(body, opset):
    net = Net(opset)
    net("Mul", body(net), net.input(1))
    model = net.model()
    fixed = rewritten(model, ["fold-constants"])[0]
    assert_same_results(model, fixed)
    return ops(fixed)


@pytest.mark.parametrize("opset", [9, 11, 13, 17])
@pytest.mark.parametrize("case", FOLDED)
def test_each_opset_has_its_meaning(case, opset):
    assert folded(FOLDED[case], opset) == ["Mul"]


@pytest.mark.parametrize(("scale", "is_folded"), [(2.0, True), (0.6, False)])
def test_a_resize_is_folded_only_where_the_reference_is_right(scale, is_folded):
    settings = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    left = folded(lambda n: n("Resize", VALUES, "", [1, 1, scale, scale], **settings), 13)
    assert ("Resize" not in left) == is_folded
