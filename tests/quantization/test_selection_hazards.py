import numpy as np
import pytest

import tidlcheck
from support.fixing import assert_cured
from support.forms import CHOSEN, ROWS, WIDTH, linear, pillars, ranked, row_major
from support.linting import lint, named
from support.models import Net, assert_same_results, ops, random_feeds

OSRT = ("osrt",)


@pytest.mark.parametrize(
    ("ahead", "is_shared", "effects"),
    [("Add", False, []), ("Add", True, ["wrong"]), ("Sigmoid", False, ["wrong"]), (None, False, ["warning"])],
)
def test_the_range_that_a_top_k_forces_on_the_layer_ahead(ahead, is_shared, effects):
    net = Net()
    scores = linear(net, net.input(1, ROWS, WIDTH))
    if ahead == "Add":
        scores = net("Add", scores, net.input(1, ROWS, WIDTH))
    elif ahead:
        scores = net(ahead, scores)
    values, _ = net("TopK", scores, [2], axis=-1, sorted=1, outputs=2)
    model = net.model(values, *([net("Tanh", scores)] if is_shared else []))
    assert [finding.effect for finding in named(lint(model), "top-k-range")] == effects
    if effects:
        assert not named(assert_cured(model, "own-layer-for-top-k", flows=OSRT).report, "top-k-range")


def from_slices(net, coordinates, dtype):
    y, x = (net("Slice", coordinates, [at], [at + 1], [-1]) for at in (0, 1))
    return net("Sub", net("Mul", np.array(4, dtype), y), x)


@pytest.mark.parametrize(("index", "dtype"), [(row_major, "int32"), (row_major, "int64"), (from_slices, "int64")])
def test_pillars_are_placed_in_one_subgraph(index, dtype):
    net = Net()
    model = net.model(pillars(net, index, dtype))
    assert named(lint(model), "scatter-scales")
    assert named(lint(model), "lost-indices")
    # Rows of -1 are padding, and count from the canvas's end.
    feeds = {**random_feeds(model), "x1": np.array([[0, 1], [3, 2], [1, 0], [-1, -1]], dtype)}
    result = tidlcheck.fix(model, config=False)
    assert result.report.verdict == "partial"
    assert result.report.subgraphs == 1
    assert not result.deny_nodes
    assert {"index-as-product", "canvas-with-scale"} <= {fix.name for fix in result.applied}
    assert_same_results(model, result.model, feeds)


def test_a_product_of_coordinates_is_no_weighted_sum():
    def product(net, coordinates, dtype):
        y, x = (net("Slice", coordinates, [at], [at + 1], [1]) for at in (0, 1))
        return net("Add", net("Mul", y, x), x)

    net = Net()
    result = tidlcheck.fix(net.model(pillars(net, product, "int64")), config=False)
    assert "Einsum" not in ops(result.model)
    assert result.report.verdict == "partial"


@pytest.mark.parametrize("planes", [1, 2])
def test_a_top_k_over_several_planes(planes):
    net = Net()
    scores = net.conv(net.input(1, 4, 6, 6), 4, planes)
    model = net.model(net("TopK", scores, [2], axis=-1, sorted=1, outputs=2)[0])
    assert bool(named(lint(model), "top-k-range")) == (planes > 1)
    assert_cured(model, flows=OSRT)


@pytest.mark.parametrize("behind", [None, ("Reshape", [CHOSEN]), ("Cast",)])
def test_indices_cannot_leave_a_subgraph(behind):
    net = Net()
    _, best = ranked(net)
    if behind:
        best = net(behind[0], best, *behind[1:], to=1 if behind[0] == "Cast" else None)
    model = net.model(best)
    assert [finding.effect for finding in named(lint(model), "lost-indices")] == ["wrong"]
    assert tidlcheck.fix(model, config=False).report.verdict == "partial"


def test_indices_serve_inside_a_subgraph_and_as_raw_bytes():
    net = Net()
    tokens, best = ranked(net)
    (finding,) = named(lint(net.model(best), flow="standalone"), "lost-indices")
    assert finding.effect == "warning"
    assert "int32" in finding.message
    rows = net("Gather", tokens, net("Reshape", best, [CHOSEN]), axis=1)
    assert not named(lint(net.model(rows)), "lost-indices")
