"""The simulator against outputs that were recorded after TI's real calibration, on its reference kernels."""

import io
import json
import tarfile
from functools import cache

import numpy as np
import onnx
import pytest

import tidlcheck
from support.corpus import CORPUS

# A norm's scale comes straight from its range in float, whose last bit hangs on the order of a sum.
NOT_TO_THE_INTEGER = {"LayerNormalization", "InstanceNormalization", "ScatterND"}


@cache
def files():
    with tarfile.open(CORPUS / "fixed-point.tar.xz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def cases():
    for case in map(json.loads, files()["about.jsonl"].splitlines()):
        name = case["file"].removesuffix(".onnx")
        for profile, result in case["results"].items():
            yield pytest.param(name, profile, result, id=f"{name}-{profile}")


def recorded_frames(model):
    """Four to calibrate on and two to run: blotches with noise on top."""
    shape = (6, *(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim))
    rng = np.random.RandomState(0)
    blotches = rng.uniform(-1.6, 1.6, (*shape[:-2], -(-shape[-2] // 4), -(-shape[-1] // 4)))
    drawn = blotches.repeat(4, -2).repeat(4, -1)[..., : shape[-2], : shape[-1]] + rng.uniform(-0.6, 0.6, shape)
    return np.split(drawn.astype(np.float32), [4])


@pytest.mark.parametrize(("name", "profile", "result"), list(cases()))
def test_the_recorded_outputs_are_reproduced(name, profile, result):
    model = onnx.load_model_from_string(files()[f"{name}.onnx"])
    recorded = np.load(io.BytesIO(files()[f"{name}.npz"]))
    calibration, data = recorded_frames(model)

    run = tidlcheck.simulate(model, calibration, data, config=False, ort_optimizer="off", **result["settings"])

    is_exact = NOT_TO_THE_INTEGER.isdisjoint(node.op_type for node in model.graph.node)
    for output in run.outputs:
        assert output.snr == pytest.approx(result["snr"][output.name], abs=0.1 if is_exact else 2)
        if is_exact:
            wanted = recorded[f"{profile}:{output.name}"]
            np.testing.assert_allclose(run.arrays[output.name].reshape(wanted.shape), wanted, rtol=3e-6, atol=1e-30)
