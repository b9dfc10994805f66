"""The operators that are folded without `onnx`'s slow-loading reference, against ONNX Runtime."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.models import Net, run
from support.paths import ROOT
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.formats import read_model

INTS, FLOATS = np.arange(-6, 6).reshape(3, 4), np.linspace(-2.5, 3, 12, dtype="float32").reshape(3, 4)


def assert_folds(op, *operands, opset=17, **attrs):
    net = Net(opset)
    name = net(op, *operands, **attrs)
    model = net.model()
    (expected,), actual = run(model), infer_shapes(read_model(model)).values[name].value()
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=1e-6)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Equal"])
@pytest.mark.parametrize("values", [INTS, FLOATS])
def test_arithmetic(op, values):
    assert_folds(op, values, values[0])


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        *((op, [FLOATS], {}) for op in ("Sqrt", "Ceil", "Floor", "Neg", "Transpose")),
        ("Not", [INTS > 0], {}),
        ("Where", [INTS > 0, FLOATS, FLOATS[0]], {}),
        ("Transpose", [INTS.reshape(3, 2, 2)], {"perm": [1, 2, 0]}),
        ("Expand", [INTS[:, :1], [2, 1, 4]], {}),
        ("ConstantOfShape", [[2, 3]], {}),
        ("ConstantOfShape", [np.zeros(0, "int64")], {}),
        ("ConstantOfShape", [[2]], {"value": onnx.numpy_helper.from_array(np.array([7]))}),
        ("Slice", [INTS], {"opset": 9, "starts": [1], "ends": [-1], "axes": [1]}),
        ("Slice", [INTS, [1, 0], [9, 2]], {}),
    ],
)
def test_the_other_steps_of_a_shape_computation(op, operands, attrs):
    assert_folds(op, *operands, **attrs)


@given(st.integers(-4, 6), st.integers(-6, 6) | st.just(-(2**63) + 1), st.integers(-2, 1), st.sampled_from([1, 2, -1]))
def test_slices(start, end, axis, step):
    assert_folds("Slice", INTS, [start], [end], [axis], [step])


def test_lint_loads_only_what_an_onnx_model_needs():
    sample = ROOT / "sample_models" / "segmenter.onnx"
    code = "import sys; from tidlcheck.cli import main; main(['lint', sys.argv[1]]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code, sample], capture_output=True, text=True).stdout.split()
    unneeded = {"onnx.reference", "onnxruntime", "tabulate", "tidlcheck.checks.tflite", "tidlcheck.render.html", "tqdm"}
    assert "tidlcheck.importer" in loaded and unneeded.isdisjoint(loaded)
