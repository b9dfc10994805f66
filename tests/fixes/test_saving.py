import os

import onnx
import pytest

import tidlcheck
from support.models import Net, assert_same_results
from tidlcheck.errors import ModelError
from tidlcheck.formats.onnx import save


def network():
    net = Net()
    x = net("Add", net.input(1, 16, 8, 8), net("Constant", value=onnx.numpy_helper.from_array(net.random(16, 8, 8))))
    net.batch_norm(net.conv(net.conv(x, 16, 16), 16, 16), 16)
    return net.model()


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "in.onnx"
    onnx.save(network(), str(path), save_as_external_data=True, location="weights.data", convert_attribute=True)
    return path


def test_external_data_is_inlined(source, tmp_path):
    result = tidlcheck.fix(source)
    (tmp_path / "elsewhere").mkdir()
    result.save(tmp_path / "elsewhere/out.onnx")
    assert os.listdir(tmp_path / "elsewhere") == ["out.onnx"]
    assert (result.verified, result.report.verdict) == (True, "accelerated")
    assert_same_results(network(), onnx.load(str(tmp_path / "elsewhere/out.onnx")))


def test_weights_above_the_limit_go_to_a_new_file(source, tmp_path, monkeypatch):
    monkeypatch.setattr(save, "INLINE_LIMIT", 10_000)
    result = tidlcheck.fix(source)
    result.save(tmp_path / "out.onnx")
    assert result.verified
    assert result.report.verdict == tidlcheck.lint(tmp_path / "out.onnx").verdict
    assert (tmp_path / "out.onnx").stat().st_size < 10_000 < (tmp_path / "out.onnx.data").stat().st_size
    assert_same_results(network(), onnx.load(str(tmp_path / "out.onnx")))
    with pytest.raises(ModelError, match="will not overwrite"):
        result.save(tmp_path / "weights")


@pytest.mark.parametrize("name", ["in.onnx", "weights.data"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_input_and_its_data_are_never_overwritten(source, tmp_path, name, link):
    target = tmp_path / name
    if link:
        link(target, target := tmp_path / "link")
    before = target.read_bytes()
    with pytest.raises(ModelError, match="will not overwrite"):
        tidlcheck.fix(source).save(target)
    assert target.read_bytes() == before


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def full(source, target):
        raise OSError(28, "No space left on device")

    result = tidlcheck.fix(network())
    monkeypatch.setattr(os, "replace", full)
    for name, message in [("out.onnx", "No space"), ("absent/out.onnx", "does not exist"), (".", "is a folder")]:
        with pytest.raises(ModelError, match=message):
            result.save(tmp_path / name)
    assert not os.listdir(tmp_path)
