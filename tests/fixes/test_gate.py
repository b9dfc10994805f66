"""A changed model passes only once it is verified, and verifying always ends."""

import os
import signal
import sys
import threading

import numpy as np
import onnx
import pytest

import tidlcheck
from support.models import Net
from tidlcheck.runtimes import onnx as runtime


def needs_a_fix():
    net = Net()
    net.batch_norm(net.conv(net.input(1, 2, 4, 4), 2, 2), 2)
    return net.model()


def gate(model, path, **settings):
    result = tidlcheck.fix(model, **settings)
    tidlcheck.check(result.model)
    result.save(path)
    return result


def test_the_gate_stops_a_changed_model_that_is_unverified(tmp_path, monkeypatch):
    assert gate(needs_a_fix(), tmp_path / "verified.onnx").passes()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert not tidlcheck.fix(needs_a_fix()).passes()
    with pytest.raises(tidlcheck.ModelError, match=r"unverified.*not installed.*require_verified=False"):
        gate(needs_a_fix(), tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()
    assert gate(needs_a_fix(), tmp_path / "out.onnx", require_verified=False).passes()


def test_a_model_whose_nodes_stay_needs_no_verification(tmp_path, monkeypatch):
    net = Net()
    net("Relu", net.conv(net.input("N", 2, 4, 4), 2, 2))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = gate(net.model(), tmp_path / "out.onnx")
    assert (result.applied[0].name, result.changed, result.verified) == ("pin-shapes", False, False)
    assert result.passes()


def ends_on_positive_values_only():
    return onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        doubling (float[1,4] x) => (float[1,4] y) <float limit = {100}, float two = {2}> {
            same = Identity(x)
            least = ReduceMin<keepdims = 0>(same)
            start = Less(least, limit)
            factor = Loop(, start, least) <body = step (int64 i, bool go, float v) => (bool again, float doubled) {
                doubled = Mul(v, two)
                again = Less(doubled, limit)
            }>
            y = Mul(x, factor)
        }
    """)


def test_a_loop_that_never_ends_is_stopped(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(runtime, "LOOP_SECONDS", 0.1)
        result = tidlcheck.fix(ends_on_positive_values_only())
    assert (result.changed, result.verified) == (True, False)
    assert "did not end" in result.verification.reason
    assert tidlcheck.fix(ends_on_positive_values_only(), data=np.array([[1.0, 2, 3, 4]])).verified


def test_ctrl_c_ends_a_run(monkeypatch):
    call_interruptibly = runtime.call_interruptibly
    has_returned = threading.Event()

    def interrupted(call, stop, seconds):
        def signal_and_call():
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                return call()
            finally:
                has_returned.set()

        return call_interruptibly(signal_and_call, stop, seconds)

    monkeypatch.setattr(runtime, "call_interruptibly", interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tidlcheck.fix(ends_on_positive_values_only())
    finally:
        signal.signal(signal.SIGINT, handler)
    assert has_returned.wait(60)
