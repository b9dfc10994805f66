"""Float TFLite models, whose subgraphs are simulated as ONNX nodes in NCHW."""

import numpy as np
import pytest

import tidlcheck
from support import models as onnx_models
from support.corpus import models
from support.tflite_models import Net, on_disk
from tidlcheck import ModelError
from tidlcheck.formats import read_model
from tidlcheck.frames.inputs import inputs_of
from tidlcheck.quantization.results import Doubt

pytest.importorskip("ai_edge_litert")
FRAMES = np.random.default_rng(0).uniform(-2, 2, (4, 1, 9, 7, 3)).astype(np.float32)


def test_it_gives_the_integers_of_the_same_onnx_model():
    net = Net(1, 9, 7, 3)
    net.conv(net.x, (3, 3), act="RELU6")
    path = on_disk(net.file())
    graph = read_model(path)
    filters, bias = (graph.constants[name].value() for name in graph.nodes[-1].inputs[1:])
    twin = onnx_models.Net()
    x = twin("LeakyRelu", twin.input(1, 3, 9, 7), alpha=0.5)
    twin("Clip", twin("Conv", x, filters.transpose(0, 3, 1, 2), bias, kernel_shape=[3, 3], pads=[1] * 4), 0.0, 6.0)
    settings = {"config": False, "calibration_iterations": 2}

    run = tidlcheck.simulate(path, FRAMES, **settings)

    (wanted,) = tidlcheck.simulate(twin.model(), FRAMES.transpose(0, 1, 4, 2, 3), **settings).arrays.values()
    np.testing.assert_array_equal(run.arrays[graph.outputs[0]], wanted.transpose(0, 1, 3, 4, 2))
    assert run.layers[-1].node_outputs == graph.outputs


def test_the_layers_of_converted_files_compute_what_the_files_do():
    simulated = 0
    for name, path in list(models("tflite").items())[::3]:
        if tidlcheck.lint(path, config=False).verdict not in ("accelerated", "partial"):
            continue
        rng = np.random.default_rng(0)
        try:
            frame = {i.name: rng.uniform(0.1, 2, i.shape).astype(i.dtype) for i in inputs_of(read_model(path))}
            run = tidlcheck.simulate(path, frame, config=False, calibration_iterations=1)
        except (ModelError, tidlcheck.SettingsError):
            continue
        # A padded average differs even in float: TIDL counts the pads at the top and left, and no others.
        if "average_pool" not in name:
            assert Doubt.REPLAY not in {caveat.about for caveat in run.caveats}, name
        simulated += bool(run.layers)
    assert simulated >= 25
