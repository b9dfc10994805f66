"""What `lint` says of a detector's post-processing, and whether its commands do what it says."""

import shlex
from functools import partial
from pathlib import Path

import msgspec
import onnx
import pytest

import tidlcheck
from support.detectors import head, pyramid, ssd, suppressed, yolo26, yolov8
from support.models import Net
from support.toolchain import command, saved
from tidlcheck.render.fix import shown_skips
from tidlcheck.render.postprocessing import postprocessing_summary, split_findings


def linted(model, **more):
    return tidlcheck.lint(model, config=False, **more)


def commands_in(text):
    lines = (line for line in text.splitlines() if line.lstrip().startswith("tidlcheck "))
    return [shlex.split(part)[1:] for line in lines for part in line.split("; ")]


@pytest.mark.parametrize("flags", [[], ["--flow", "standalone", "--bits", "16"]])
def test_one_entry_stands_for_the_refusals_and_its_commands_work(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path = saved(ssd(ending=suppressed(drop=0)), Path("my model.onnx"))
    status, out, _ = command(capsys, "lint", path, *flags)
    assert status == 1 and "post-processing" in out and "O301" in out and "NonMaxSuppression" not in out
    assert "NonMaxSuppression" in command(capsys, "lint", path, *flags, "--verbose")[1]
    assert [command(capsys, *words)[0] for words in commands_in(out)] == [0, 0]
    assert Path("job/meta_arch.prototxt").exists() and Path("backbone.tail.onnx").exists()
    assert Path("job/import.cfg").exists() == bool(flags)


@pytest.mark.parametrize(
    ("build", "has_prototxt"), [(partial(yolo26, best=10), True), (partial(yolov8, masks=8), False)]
)
def test_a_prototxt_is_promised_only_where_config_writes_one(build, has_prototxt, tmp_path):
    assert linted(build()).postprocessing.has_prototxt is has_prototxt
    tidlcheck.write_config(build(), tmp_path, config=False)
    assert (tmp_path / "meta_arch.prototxt").exists() is has_prototxt


def test_a_dynamic_input_is_asked_for(tmp_path, capsys):
    model = ssd(ending=suppressed())
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    out = command(capsys, "lint", saved(model, tmp_path / "m.onnx"), "--shape-inference")[1]
    assert "if one fits" in out and "--cut-postprocessing --input-shape image=SHAPE" in out


def classifier():
    net = Net()
    pooled = [net("Flatten", net("GlobalAveragePool", head(net, x, 6))) for x, *_ in pyramid(net)]
    return net.model(net("NonZero", net("Concat", *pooled, axis=1)))


def segmentation():
    net = Net()
    fine, coarse = (head(net, x, 6) for x, *_ in pyramid(net))
    return net.model(net("NonZero", net("Concat", fine, net("Resize", coarse, "", [1.0, 1.0, 2.0, 2.0]), axis=1)))


@pytest.mark.parametrize("build", [classifier, segmentation])
def test_other_networks_with_several_heads_are_no_detectors(build):
    report = linted(build())
    assert "O301" in {found.code for found in report.findings} and report.postprocessing is None


def test_ignored_findings_bring_no_advice():
    model = ssd(ending=suppressed())
    assert linted(model, ignore=[found.code for found in linted(model).findings]).postprocessing is None


def test_fix_gives_no_reasons_for_single_nodes_of_the_post_processing():
    result = tidlcheck.fix(yolo26(best=10), config=False)
    inside = set(result.report.postprocessing.nodes)
    assert inside & {skip.output for skip in result.skipped}
    assert not inside & {skip.output for skip in shown_skips(result)}


def test_the_entry_counts_failures_apart_from_fallbacks():
    report = linted(ssd(ending=suppressed(drop=0)))
    _, refusals = split_findings(report)
    count = len({found.output for found in refusals})
    failure = msgspec.structs.replace(refusals[0], effect="fails")
    summary = postprocessing_summary(report, [failure, *refusals])
    assert f"the import fails on 1 of them, and {count - 1} of them run on the CPU" in summary


def test_a_backbone_with_cures_is_fixed_ahead_of_its_prototxt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = yolo26(best=10)
    first = model.graph.node[0]
    model.graph.node.insert(0, onnx.helper.make_node("Softsign", [first.input[0]], ["soft"]))
    model.graph.node[1].input[0] = "soft"
    path = saved(onnx.shape_inference.infer_shapes(model), Path("m.onnx"))
    fix, config, _ = commands_in(command(capsys, "lint", path)[1])
    assert "Fix the original" in command(capsys, "config", path, "-o", "unfixed")[1]
    command(capsys, *fix)
    status, out, _ = command(capsys, *config)
    assert status == 0 and Path("job/meta_arch.prototxt").exists()
    assert "tidlcheck config" not in out and "on trust" not in out and "Fix the original" not in out


@pytest.mark.parametrize(("release", "has_prototxt"), [("11.2", True), ("11.1", False), ("9.2", False)])
def test_yolo26_gets_a_prototxt_from_the_release_on_which_it_was_measured(release, has_prototxt, tmp_path):
    assert linted(yolo26(best=10), release=release).postprocessing.has_prototxt is has_prototxt
    tidlcheck.write_config(yolo26(best=10), tmp_path, release=release, config=False)
    assert (tmp_path / "meta_arch.prototxt").exists() is has_prototxt
