"""Back-propagation against finite differences, and the whole search over every kind of block."""

import numpy as np
import pytest

import tidlcheck
from support.models import assert_same_results
from support.rescalable import BLOCKS, network
from tidlcheck.fixes.accuracy.gradients import FloatRun
from tidlcheck.formats import read_model
from tidlcheck.linting.settings import checked_settings
from tidlcheck.quantization.simulator import Simulator

FRAMES = np.random.default_rng(0).uniform(-1, 1, (4, 1, 3, 6, 6)).astype("float32")
SMOOTH = ["depthwise", "grouped", "upsampling", "residual", "excite", "shuffle", "split", "silu", "tanh", "prelu"]


@pytest.mark.parametrize("name", SMOOTH)
def test_the_gradient_predicts_a_small_change(name):
    simulator = Simulator(read_model(network([name], head="gemm")), checked_settings({"config": False}).profile)
    (subgraph,) = simulator.program.subgraphs
    change = FRAMES[1] * np.float32(1e-3)
    run, moved = (FloatRun(subgraph, {"x0": frame}) for frame in (FRAMES[0], FRAMES[0] + change))
    gradients = {layer: outer for layer, outer, _ in run.gradients(seed=0)}
    first, last = subgraph.layers[0], subgraph.layers[-1]
    actual = (gradients[last] * (moved.values[last] - run.values[last])).sum()
    assert (gradients[first] * change).sum() == pytest.approx(actual, rel=0.05)


@pytest.mark.parametrize("start", range(0, len(BLOCKS), 3))
def test_every_block_comes_through_the_search_unchanged(start):
    model = network(list(BLOCKS)[start : start + 3])
    result = tidlcheck.fix(model, calibration=FRAMES, min_snr=35, calibration_iterations=1, config=False)
    assert not [skip for skip in result.skipped if skip.kind in ("mismatch", "error")]
    assert result.accuracy.snr_after >= result.accuracy.snr_before - 0.3
    assert_same_results(model, result.model)
