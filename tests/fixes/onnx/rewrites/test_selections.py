import numpy as np
import pytest

import tidlcheck
from support.fixing import assert_cured
from support.forms import CHOSEN, ROWS, WIDTH, ranked, selected_anchors
from support.models import Net, ops

OSRT = ("osrt",)


def column(net, best):
    return net("Unsqueeze", best, [-1])


def repeated(net, best):
    return net("Expand", column(net, best), [1, 1, WIDTH])


def by_tuples(net, tokens, best):
    return net("GatherND", tokens, net("Concat", np.zeros((1, CHOSEN, 1), "int64"), column(net, best), axis=-1))


def on_the_last_axis(net, tokens, best):
    indices = net("Tile", net("Unsqueeze", best, [1]), [1, WIDTH, 1])
    return net("GatherElements", net("Transpose", tokens, perm=[0, 2, 1]), indices, axis=-1)


FORMS = {
    "gather": lambda n, x, best: n("GatherElements", x, repeated(n, best), axis=1),
    "take_along_dim": lambda n, x, best: n("GatherElements", x, n("Mod", repeated(n, best), ROWS), axis=1),
    "last axis": on_the_last_axis,
    "indexing": by_tuples,
    "batch_dims": lambda n, x, best: n("GatherND", x, column(n, best), batch_dims=1),
    "table": lambda n, x, best: n("GatherElements", n.random(1, ROWS, WIDTH), repeated(n, best), axis=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_picked_by_a_top_k(form):
    net = Net()
    net("Sin", FORMS[form](net, *ranked(net)))
    assert_cured(net.model(), "select-rows", flows=OSRT)


def test_anchors_picked_by_a_top_k():
    net = Net()
    net("Sin", selected_anchors(net))
    assert_cured(net.model(), "select-from-table", flows=OSRT)


@pytest.mark.parametrize(
    ("batch", "pick"),
    [
        (2, lambda n, x, best: n("GatherElements", x, repeated(n, best), axis=1)),
        (1, lambda n, x, best: n("GatherElements", x, column(n, best), axis=1)),
        (1, lambda n, x, best: n("GatherElements", x, n("Mod", repeated(n, best), ROWS - 1), axis=1)),
        (1, lambda n, x, best: n("GatherElements", x, repeated(n, n("Div", best, 2)), axis=1)),
        (1, lambda n, x, best: n("GatherElements", np.full((1, ROWS, WIDTH), np.inf, "f"), repeated(n, best), axis=1)),
    ],
    ids=["each image its own", "one column", "wrapped", "divided", "infinite table"],
)
def test_other_selections_stay(batch, pick):
    net = Net()
    pick(net, *ranked(net, batch))
    result = tidlcheck.fix(net.model(), select=["select-rows"], config=False)
    assert "GatherElements" in ops(result.model)
    assert {skip.kind for skip in result.skipped} == {"declined"}
