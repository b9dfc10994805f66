import json
import sys

import onnx
import pytest

from support.models import Net, ops
from tidlcheck.cli import main


@pytest.fixture
def fix(tmp_path, monkeypatch, capsys):
    """Runs the command on a small segmentation block, and gives its status and all that it printed."""
    net = Net()
    x = net.conv(net("Pad", net.input("N", 3, "H", "W"), [0, 0, 1, 1] * 2), 3, 4, pads=[0] * 4)
    net("PRelu", net.batch_norm(x, 4), net("Unsqueeze", net.random(4), [1, 2]))
    monkeypatch.chdir(tmp_path)
    onnx.save(net.model(), "in.onnx")

    def run(*flags, shape=("--input-shape", "x0=1,3,8,8")):
        status = main(["fix", "in.onnx", *shape, *flags])
        return status, "".join(capsys.readouterr())

    return run


def test_it_says_what_it_did_verified_and_left(fix):
    status, text = fix("-o", "out.onnx")
    assert (status, ops(onnx.load("out.onnx"))) == (0, ["Conv", "PRelu"])
    assert all(word in text for word in ("fold-pad", "fold-batch-norm", "Verified", "accelerated"))
    assert len(text.splitlines()) < 23


def test_a_dry_run_writes_nothing(fix, tmp_path):
    status, text = fix("-o", "out.onnx", "--dry-run", "--format", "json")
    document = json.loads(text)
    assert (status, document["verified"], document["models"][0]["verdict"]) == (0, True, "accelerated")
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]


def test_what_remains_sets_the_status(fix, tmp_path):
    assert fix("-o", "out.onnx", "--select", "fold-pad")[0] == 1
    assert (tmp_path / "out.onnx").exists()


def test_prelu_to_relu_says_what_it_costs(fix):
    status, text = fix("--dry-run", "--prelu-to-relu")
    assert status == 0
    assert "needs retraining" in text
    assert "moves the outputs by up to" in text


def test_an_unverified_result_fails_unless_the_user_allows_it(fix, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, text = fix("-o", "out.onnx")
    assert (status, "UNVERIFIED" in text, "--no-require-verified" in text) == (1, True, True)
    assert fix("-o", "out.onnx", "--no-require-verified")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"), [((), "-o OUT"), (("-o", "in.onnx"), "overwrite"), (("-o", "out.onnx"), "--input-shape")]
)
def test_what_cannot_run_is_one_line_and_status_2(fix, tmp_path, flags, message):
    status, text = fix(*flags, shape=())
    assert (status, len(text.splitlines()), message in text) == (2, 1, True)
    assert not (tmp_path / "out.onnx").exists()
