"""`profile`: counts against sums worked out here, and the estimate against TI's published latencies."""

import csv
import io
import json
import runpy
import tarfile

import numpy as np
import pytest

import tidlcheck
from support.models import Net
from support.reports import CLEAN, HOSTILE, SAMPLES, SEGMENTER, pooled, run, saved
from tidlcheck.errors import plain
from tidlcheck.target.hardware import hardware

CLASSIFIERS = runpy.run_path(str(SAMPLES.parent / "benchmarks" / "classifiers.py"))["CLASSIFIERS"]
# GMAC and millions of parameters, as their papers and model cards give them.
SIZES = {"mobilenet_v1": (0.57, 4.2), "resnet18": (1.8, 11.7), "mobilenet_v2": (0.3, 3.5), "inception_v3": (5.7, 23.8)}


def profile(model, **settings):
    return tidlcheck.profile(model.model() if isinstance(model, Net) else model, config=False, **settings)


@pytest.mark.parametrize("name", SIZES)
def test_the_range_covers_each_published_latency(name):
    model = CLASSIFIERS[name]()
    for device, published in hardware().published.milliseconds[name].items():
        costs = profile(model, device=device)
        total, estimate = costs.total, costs.total.estimated_ms
        assert (total.multiply_accumulates / 1e9, total.parameters / 1e6) == pytest.approx(SIZES[name], rel=0.01)
        assert (len(costs.subgraphs), costs.cpu, costs.notes) == (1, None, ())
        assert estimate.low <= min(published) and max(published) <= estimate.high
        assert estimate.high < estimate.low * (4.2 if costs.l3_bytes else 7)


def test_layers_subgraphs_and_cuts():
    costs = profile(pooled("pool"))
    conv, plane = costs.layers[0], 4 * 16 * 16
    assert (conv.multiply_accumulates, conv.parameters, conv.activation_bytes) == (4 * plane, 16 + 4, 2 * plane)
    assert [(group.layers, group.parameters) for group in (*costs.subgraphs, costs.cpu)] == [(4, 40), (4, 40), (1, 0)]
    assert costs.total.multiply_accumulates == 4 * 4 * plane
    assert costs.total.estimated_ms.high == pytest.approx(sum(group.estimated_ms.high for group in costs.subgraphs))
    assert costs.cpu.estimated_ms is None and "off the accelerator (1)" in costs.notes[0]
    assert [tensor.bytes for tensor in costs.cuts[0].from_accelerator] == [4 * plane]


def test_shared_and_quantised_weights_count_once():
    net = Net()
    weights = net("DequantizeLinear", np.ones((4, 4, 1, 1), "int8"), np.ones(4, "float32"), axis=0)
    net("Reshape", net("Conv", net("Conv", net.input(1, 4, 8, 8), weights), weights), [1, 4, 64])
    costs = profile(net)
    assert ([layer.parameters for layer in costs.layers], costs.total.parameters) == ([0, 16, 16, 0], 16)


@pytest.mark.parametrize(
    ("rows", "settings", "fits"),
    [
        *((224, {}, "L2"), (225, {}, "L3"), (3968, {}, "L3"), (3969, {}, "DDR")),
        *((112, {"bits": 16}, "L2"), (113, {"bits": 16}, "L3")),
        *(
            (512, {"device": "am62a", "release": "11.2"}, "L3"),
            (513, {"device": "am62a", "release": "11.2"}, "DDR"),
            (1, {"device": "am68a"}, "unknown"),
        ),
    ],
)
def test_activations_against_memory(rows, settings, fits):
    net = Net()
    net.conv(net.input(1, 8, rows, 128), 8, 8, 1)
    assert profile(net, **settings).total.fits == fits


def test_sixteen_bits_take_longer_and_say_that_nothing_backs_them():
    narrow, wide = profile(CLEAN), profile(CLEAN, bits=16)
    assert wide.total.estimated_ms.low > narrow.total.estimated_ms.low and "16 bits" in wide.notes[0]


def open_sized():
    net = Net()
    net.conv(net.input(1, 4, "height", 8), 4, 4)
    return net


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        (SEGMENTER, {}, "the import fails"),
        (CLEAN, {"device": "j742s2"}, "no figures for J742S2"),
        (CLEAN, {"device": "am62"}, "nothing runs on the accelerator"),
        (open_sized(), {}, "A dynamic dim counts as 1"),
    ],
)
def test_no_estimate_where_it_would_be_made_up(model, settings, reason):
    costs = profile(model, **settings)
    assert costs.total.estimated_ms is None and reason in " ".join(costs.notes)


def test_the_other_formats(tmp_path):
    with tarfile.open(SAMPLES.parent / "tests" / "corpus" / "tflite.tar.xz") as archive:
        (tmp_path / "m.tflite").write_bytes(archive.extractfile("activation-hard_swish.tflite").read())
    for model in (tmp_path / "m.tflite", SAMPLES / "converted_from_onnx.pb"):
        total = profile(model).total
        assert total.multiply_accumulates == tidlcheck.lint(model, config=False).work.multiply_accumulates
        assert 0 < total.parameters < total.multiply_accumulates


def test_every_form_calls_it_an_estimate(capsys):
    out = {format: run(capsys, "profile", CLEAN, "--format", format)[1] for format in ("text", "csv", "json")}
    total = next(row for row in csv.DictReader(io.StringIO(out["csv"])) if row["kind"] == "total")
    high = json.loads(out["json"])["models"][0]["total"]["estimated_ms"]["high"]
    assert float(total["estimate_high_ms"]) == pytest.approx(high, rel=0.01)
    assert "Estimated latency" in out["text"] and f"to {high:.2g} ms" in out["text"]


@pytest.mark.parametrize("name", [*HOSTILE, "+1", "-1+1", "@SUM(A1)", " =1", "a;=1+1", "\t=1"])
def test_a_name_stays_text(name, tmp_path, capsys):
    model = saved(pooled(name), tmp_path / "model.onnx")
    assert plain(name).strip() in run(capsys, "profile", model, "--verbose")[1]
    out = run(capsys, "profile", model, "--format=csv")[1]
    cut = next(row for row in csv.DictReader(io.StringIO(out)) if row["kind"] == "cut")
    assert cut["name"].replace("'", "") == plain(name)
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(out), delimiter=delimiter) for cell in row]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_bad_input(tmp_path, capsys):
    net = Net()
    net.conv(net.input(1, 4, 8, 8), 3, 4)
    for arguments, cause in (
        ([saved(net, tmp_path / "m.onnx")], "is invalid"),
        ([CLEAN, "--release=all"], "one release"),
    ):
        status, out, error = run(capsys, "profile", *arguments)
        assert (status, out) == (2, "") and cause in error


def test_it_places_nodes_by_the_options_that_the_model_carries():
    net = Net()
    net("Sigmoid", net.conv(net.input(1, 3, 8, 8), 3, 4), name="gate")
    model = net.model()
    model.metadata_props.add(key="tidlcheck.options", value=json.dumps({"deny_nodes": ["gate"]}))
    assert [layer.placement for layer in profile(model).layers] == ["accelerator", "cpu"]
    assert profile(model, deny_nodes=[]).cpu is None
