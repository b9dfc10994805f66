"""Every cure, run on extreme values as well: the test of what docs/exactness.md promises.

The rewrites are applied without `fix`'s verification, which would hide a faulty one by dropping it.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnx

from support import fixing, models
from tidlcheck.analysis import ranges
from tidlcheck.analysis.input_shapes import pinned
from tidlcheck.analysis.roles import is_trained_layer, role
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.attempt import make_attempt
from tidlcheck.fixes.driver.selection import FixOptions, choose
from tidlcheck.formats import read_model
from tidlcheck.target.settings import load_settings

FINITE = {
    "zeros": lambda rng, shape: np.zeros(shape),
    "ties": lambda rng, shape: rng.integers(-4, 5, shape) / 2,
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e9,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-9,
    "masked": lambda rng, shape: np.where(rng.random(shape) < 0.3, -1e9, rng.normal(size=shape)),
}


def _with_holes(value):
    def draw(rng, shape):
        values = rng.normal(size=shape)
        values.flat[rng.integers(values.size, size=1 + values.size // 50)] = value
        return values

    return draw


NON_FINITE = {str(value): _with_holes(value) for value in (np.inf, -np.inf, np.nan)}
_ORDERING = {"MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK"}
"""No format says where NaN comes in an order, and runtimes answer by the order in which they compare."""
_AS_GOOD_AS_INFINITE = 1e35


@contextmanager
def finite_inputs():
    """Have the analysis take float inputs for finite, so that a small model need not prove it with a trained layer."""
    of_type = ranges._of_type

    def assumed(dtype):
        return ranges._finite(-np.inf, np.inf) if dtype == "float32" else of_type(dtype)

    with mock.patch.object(ranges, "_of_type", assumed):
        yield


def rewritten(source, select=(), **settings):
    """The model after the steps and rewrites, unverified, and the attempt that made it."""
    graph = pinned(read_model(source), {})[0]
    profiles = load_settings(**{"config": False, **settings}).profiles
    analyses = AnalysisCache(*(profile.for_format(graph.format) for profile in profiles))
    done = make_attempt(graph, analyses, choose(FixOptions(select=select), graph.format), {})
    return backend_for(graph.format).model(backend_for(graph.format).as_written(analyses.with_shapes(done.graph))), done


def assert_exact(source, run, *, original=None, without=(), integers=False, **settings):
    """`run(model, feeds)` gives a list of outputs. Wherever the original's is not NaN, the result's must agree.

    `original` is what `run` takes for the model given, where `source` is a path. `without` names the kinds of input
    on which the runtime's own kernel is no guide. With `integers`, inputs that are not float32 get 0 or 1, which any
    index can be; without, such a model is not run. Returns the names of the fixes in the models that were run.
    """
    graph = pinned(read_model(source), {})[0]
    if not integers and any(graph.stored[name].dtype != "float32" for name in graph.inputs):
        return set()
    with finite_inputs():
        trials = [(rewritten(source, **settings), FINITE)]
    if not any(is_trained_layer(graph, node) for node in graph.nodes):
        kinds = dict(NON_FINITE)
        if any(role(graph, node) in _ORDERING for node in graph.nodes):
            del kinds["nan"]
        trials.append((rewritten(source, **settings), kinds))
    rng = np.random.default_rng(0)
    for (model, _), kinds in trials:
        for kind, draw in kinds.items():
            if kind in without:
                continue
            feeds = {name: _drawn(graph.stored[name], draw, rng) for name in graph.inputs}
            for expected, actual in zip(run(original or source, feeds), run(model, feeds), strict=True):
                _assert_close(np.asarray(expected, float), np.asarray(actual, float), kind)
    return {fix.name for (_, attempt), _ in trials for fix in attempt.fixes}


def _drawn(tensor, draw, rng):
    values = draw(rng, tensor.shape) if tensor.dtype == "float32" else rng.integers(0, 2, tensor.shape)
    return np.asarray(values, tensor.dtype)


def _assert_close(expected, actual, kind):
    # Kernels start a maximum from the lowest float, or clamp to it between layers.
    expected, actual = (np.where(abs(x) > _AS_GOOD_AS_INFINITE, np.copysign(np.inf, x), x) for x in (expected, actual))
    is_defined = ~np.isnan(expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual[is_defined], expected[is_defined], rtol=0, atol=1e-4 * scale + 2e-6, err_msg=kind)


def unbounded(model):
    """Without the Sin and Atan at the ends of the tests' models, which would keep extreme values out or hide them."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    inputs, outputs = ({value.name for value in values} for values in (copy.graph.input, copy.graph.output))
    for node in copy.graph.node:
        if (node.op_type == "Sin" and node.input[0] in inputs) or (
            node.op_type == "Atan" and node.output[0] in outputs
        ):
            node.op_type = "Neg"
    return copy


def assert_cured(model, by=None, *, flows=("osrt", "standalone"), feeds=None, without=(), **settings):
    """As `fixing.assert_cured` for finite inputs, and whatever is applied is exact at extreme values too."""
    with finite_inputs():
        result = fixing.assert_cured(model, by, flows=flows, feeds=feeds, **settings)
    if not settings.pop("unsafe", False):
        targets = {key: value for key, value in settings.items() if key not in ("input_shapes", "data")}
        assert_exact(unbounded(model), models.run, without=without, flow=flows[0], **targets)
    return result


def tidied(model, *steps):
    """As `fixing.tidied`, and the steps are exact at extreme values too."""
    assert_exact(unbounded(model), models.run, select=steps)
    return fixing.tidied(model, *steps)
