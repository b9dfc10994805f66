"""A folded constant is what the operator means at the model's own opset."""

from unittest.mock import Mock

import numpy as np
import pytest

from support.extremes import rewritten
from support.models import Net, assert_same_results, ops
from tidlcheck.runtimes.errors import CannotRun

VALUES = (np.random.default_rng(0).normal(size=(2, 3, 4, 4)) * 60).astype("float32")
ALIGNED = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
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


BEYOND_THE_REFERENCE = {
    "Resize": lambda n: n("Resize", VALUES, "", [1, 1, 0.6, 0.6], **ALIGNED),
    "AveragePool": lambda n: n("Relu", n("AveragePool", VALUES, kernel_shape=[2, 2], pads=[1, 1, 0, 0])),
    # The weight standardisation of NFNet and BiT.
    "BatchNormalization": lambda n: n(
        "BatchNormalization", VALUES, *(n.random(3) for _ in range(4)), training_mode=1, outputs=3
    )[0],
}


@pytest.mark.parametrize("op", BEYOND_THE_REFERENCE)
def test_what_the_reference_gets_wrong_is_folded_only_by_the_runtime(op, monkeypatch):
    assert folded(BEYOND_THE_REFERENCE[op], 17) == ["Mul"]
    monkeypatch.setattr("tidlcheck.runtimes.session.open_session", Mock(side_effect=CannotRun("none", "install one")))
    assert op in folded(BEYOND_THE_REFERENCE[op], 17)


def test_a_resize_by_a_whole_factor_needs_no_runtime(monkeypatch):
    monkeypatch.setattr("tidlcheck.runtimes.session.open_session", Mock(side_effect=CannotRun("none", "install one")))
    assert folded(lambda n: n("Resize", VALUES, "", [1.0, 1, 2, 2], **ALIGNED), 17) == ["Mul"]
