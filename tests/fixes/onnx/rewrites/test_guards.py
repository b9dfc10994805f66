import numpy as np
import pytest

import tidlcheck
from support.fixing import assert_cured
from support.forms import ROWS, guarded_attention
from support.models import Net, assert_same_results, ops

CAUSAL = np.tril(np.ones((ROWS, ROWS), bool))
FIRST_ROW_HIDDEN = np.tril(np.ones((ROWS, ROWS), bool), -1)
LOWEST = np.finfo("float32").min


def added(*masks, hidden=-np.inf):
    def mask(net, scores):
        for visible in masks:
            scores = net("Add", scores, np.where(visible, 0, hidden).astype("float32"))
        return scores

    return mask


def fixed(model):
    return tidlcheck.fix(model, select=["drop-idle-guard"], config=False)


def test_attention_without_a_mask():
    assert_cured(guarded_attention(), "drop-idle-guard")


@pytest.mark.parametrize(
    "mask",
    [added(CAUSAL), added(FIRST_ROW_HIDDEN, hidden=LOWEST), lambda net, x: net("Where", CAUSAL, x, -np.inf)],
    ids=["causal", "finite", "filled"],
)
def test_a_mask_that_leaves_a_score_in_each_row(mask):
    model = guarded_attention(mask)
    result = fixed(model)
    assert "IsNaN" not in ops(result.model)
    assert_same_results(model, result.model)


@pytest.mark.parametrize(
    "model",
    [
        guarded_attention(added(FIRST_ROW_HIDDEN)),
        guarded_attention(added(np.arange(ROWS) > 0), axis=1),
        guarded_attention(added(CAUSAL, ~CAUSAL)),
        guarded_attention(added(FIRST_ROW_HIDDEN, FIRST_ROW_HIDDEN, hidden=LOWEST)),
        guarded_attention(added(CAUSAL, hidden=np.inf)),
        guarded_attention(lambda net, x: net("Add", x, net.input(ROWS, ROWS))),
        guarded_attention(lambda net, x: net("Where", net.input(ROWS, ROWS, dtype="bool"), x, -np.inf)),
        guarded_attention(trained=False),
    ],
    ids=["row", "column", "two masks", "overflow", "infinity", "fed mask", "fed condition", "fed scores"],
)
def test_the_guard_stays_where_nan_can_occur(model):
    assert "IsNaN" in ops(fixed(model).model)


def test_the_guard_of_any_other_layer_stays():
    net = Net()
    x = net.conv(net.input(1, 4, 6, 6), 4, 4)
    net("Where", net("IsNaN", x), 0.0, x)
    assert [skip.needs for skip in fixed(net.model()).skipped] == ["unsafe"]


def test_a_test_for_infinities_behind_a_sigmoid():
    net = Net()
    x = net("Sigmoid", net.input(1, 4, 6, 6))
    net("Tanh", net("Where", net("And", net("IsInf", x), net("Greater", x, 0.0)), 1.0, x))
    assert_cured(net.model(), "drop-idle-guard")
