"""Where `lint` skips work to be quick, it gives the answer that the work would have given."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.models import Net
from tidlcheck.analysis import inference, roles
from tidlcheck.errors import ModelError
from tidlcheck.formats import read_model
from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.graph import Constant, Graph, TensorType
from tidlcheck.target import resolve


@pytest.mark.parametrize("opset", [1, 5, 6, 11, 13, onnx.defs.onnx_opset_version()])
def test_an_activation_has_the_type_that_onnx_infers(monkeypatch, opset):
    types = [TensorType("float32", dims) for dims in ((1, 3, 8), (), ("batch", 3), (None, -1), None)]
    types += [TensorType("int64", (2,)), TensorType(None, (2,))]
    nodes = [make_node(op, ["x", "x"] if op == "PRelu" else ["x"], ["y"]) for op in sorted(inference._SAME_TYPE)]

    def inferred():
        inferrer = inference.Inferrer(Graph((), (), (), {}, {}, opsets={"": opset}))
        return [inferrer.outputs(node, {"x": tensor_type}, {}) for node in nodes for tensor_type in types]

    with_shortcut = inferred()
    monkeypatch.setattr(inference, "_SAME_TYPE", frozenset())
    assert with_shortcut == inferred()


@given(st.lists(st.sampled_from([0, 1, -1, 2, 0.5, 0.25, 0.1, -0.1, 0.3, np.inf, np.nan]), min_size=1, max_size=12))
def test_the_first_weights_say_what_all_would(values):
    weights = Constant.of(np.array(values, np.float32))
    with_shortcut = roles._has_arbitrary_values(weights)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(roles, "_FIRST_FEW", 0)
        assert with_shortcut == roles._has_arbitrary_values(weights)


def test_a_safetensors_file_whose_length_starts_as_onnx_does_is_named(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"\x08\x08" + bytes(6) + b'{"weight": {}}')
    with pytest.raises(ModelError, match="safetensors"):
        read_model(path)


def test_a_users_table_is_read_anew(tmp_path):
    table = tmp_path / "rules.toml"
    for rank in (4, 5):
        table.write_text(f"[limits]\nrank = {rank}\n")
        assert resolve(rules=table).release.limits.rank == rank


def test_no_rewrite_is_imported_unless_a_finding_needs_one(tmp_path):
    net = Net()
    net("Relu", net("Tanh", net.input("batch", 3, 8, 8)))
    onnx.save(net.model(), tmp_path / "model.onnx")
    code = "import sys; from tidlcheck.cli import main; main(['lint', '--isolated', sys.argv[1]]); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code, tmp_path / "model.onnx"], capture_output=True, text=True)
    assert "dynamic-input" in output.stdout
    assert "tidlcheck.fixes.onnx.rewrites." not in output.stdout
    assert "tidlcheck.quantization.lowering" not in output.stdout
