"""`config` on a model whose post-processing was cut off."""

import json
from functools import partial

import numpy as np
import onnx
import pytest

import tidlcheck
from support.detectors import retinanet, suppressed, yolo, yolov8
from support.models import random_feeds, run
from tidlcheck.toolchain.meta_arch.read import parse


@pytest.fixture(scope="module")
def cut():
    return tidlcheck.fix(yolov8(), cut_postprocessing=True, config=False)


def configured(path, **more):
    folder = path.parent / "job"
    result = tidlcheck.write_config(path, folder, config=False, **more)
    return folder, " ".join(result.notes)


def chained(first, second, feeds):
    heads = dict(zip((value.name for value in first.graph.output), run(first, feeds), strict=True))
    return run(second, heads)


@pytest.mark.parametrize("flow", ["osrt", "standalone"])
def test_the_job_has_the_second_model_and_no_prototxt(cut, flow, tmp_path):
    cut.save(tmp_path / "cut.onnx")
    folder, _ = configured(tmp_path / "cut.onnx", flow=flow)
    assert not (folder / "meta_arch.prototxt").exists()
    assert onnx.load(folder / "tidl_model.tail.onnx").graph == cut.tail.graph
    if flow == "osrt":
        assert json.loads((folder / "job.json").read_text())["postprocessing"] == "tidl_model.tail.onnx"


def test_the_two_models_of_the_job_fit_where_names_had_to_change(tmp_path):
    model = yolov8()
    heads = {node.output[0] for node in model.graph.node if node.op_type == "Conv"}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"a, {name}" if name in heads else name for name in names]
    del model.graph.value_info[:]
    tidlcheck.fix(model, cut_postprocessing=True, select=["fold-constants"], config=False).save(tmp_path / "cut.onnx")
    folder, notes = configured(tmp_path / "cut.onnx")
    assert "new names" in notes
    first, second = onnx.load(folder / "tidl_model.onnx"), onnx.load(folder / "tidl_model.tail.onnx")
    feeds = random_feeds(model)
    np.testing.assert_allclose(chained(first, second, feeds)[0], run(model, feeds)[0], rtol=1e-3, atol=1e-3)


def test_the_second_model_is_found_by_its_mark_and_another_is_not_taken(cut, tmp_path):
    cut.save(tmp_path / "cut.onnx")
    (tmp_path / "cut.onnx").rename(tmp_path / "renamed.onnx")
    folder, _ = configured(tmp_path / "renamed.onnx")
    assert (folder / "tidl_model.tail.onnx").exists()

    other = onnx.load(tmp_path / "cut.tail.onnx")
    other.metadata_props[-1].value = "of another export"
    onnx.save(other, tmp_path / "cut.tail.onnx")
    folder, notes = configured(tmp_path / "renamed.onnx")
    assert "lacks the second model" in notes
    assert not (folder / "tidl_model.tail.onnx").exists() and not (folder / "meta_arch.prototxt").exists()

    (tmp_path / "renamed.tail.onnx").write_bytes(b"broken")
    with pytest.raises(tidlcheck.ModelError, match=r"renamed\.tail\.onnx, cannot be read"):
        configured(tmp_path / "renamed.onnx")


def test_a_pair_without_marks_is_known_by_its_names(cut, tmp_path):
    for model, name in ((cut.model, "cut.onnx"), (cut.tail, "cut.tail.onnx")):
        onnx.save(onnx.helper.make_model(model.graph, opset_imports=model.opset_import), tmp_path / name)
    folder, _ = configured(tmp_path / "cut.onnx")
    assert (folder / "tidl_model.tail.onnx").exists() and not (folder / "meta_arch.prototxt").exists()

    onnx.save(yolov8(), tmp_path / "cut.onnx")
    folder, _ = configured(tmp_path / "cut.onnx")
    assert not (folder / "tidl_model.tail.onnx").exists() and (folder / "meta_arch.prototxt").exists()


def test_a_prototxt_over_a_cut_must_be_asked_for_and_has_its_thresholds(tmp_path):
    tidlcheck.fix(retinanet(ending=suppressed()), cut_postprocessing=True, config=False).save(tmp_path / "cut.onnx")
    with pytest.raises(tidlcheck.SettingsError, match="was cut off"):
        configured(tmp_path / "cut.onnx", score_threshold=0.5)
    sides = [4 * 2 ** (at / 3) for at in range(3)]
    anchors = [[(stride * s / r**0.5, stride * s * r**0.5) for r in (0.5, 1, 2) for s in sides] for stride in (8, 16)]
    folder, _ = configured(tmp_path / "cut.onnx", detector="retinanet", anchors=anchors)
    after = parse((folder / "meta_arch.prototxt").read_bytes())[0].fields.detection_output_param
    assert (after.confidence_threshold, after.nms_param.nms_threshold) == pytest.approx((0.05, 0.6))
    assert not (folder / "tidl_model.tail.onnx").exists()


@pytest.mark.parametrize(("build", "family"), [(partial(yolo, 5), "yolov5"), (yolov8, "yolov8")])
def test_a_prototxt_over_a_cut_is_read_off_the_second_model(build, family, tmp_path):
    tidlcheck.fix(build(), cut_postprocessing=True, config=False).save(tmp_path / "cut.onnx")
    folder, _ = configured(tmp_path / "cut.onnx", detector=family)
    tidlcheck.write_config(build(), tmp_path / "whole", config=False)
    (of_cut,), (of_whole,) = (parse((job / "meta_arch.prototxt").read_bytes()) for job in (folder, tmp_path / "whole"))
    for block in (of_cut, of_whole):
        block.fields.ClearField("output")
        block.fields.ClearField("framework")
    assert of_cut.fields == of_whole.fields


def test_a_prototxt_voids_the_carried_names_of_what_it_replaces(tmp_path):
    model = yolov8()
    first, last = model.graph.node[0], model.graph.node[-1]
    options = {"deny_nodes": [last.name], "outputs_16bit": [first.output[0], last.output[0]]}
    model.metadata_props.add(key="tidlcheck.options", value=json.dumps(options))
    result = tidlcheck.write_config(model, tmp_path, config=False)
    written = (tmp_path / "options.json").read_text()
    assert "unmatched-option" not in {found.name for found in result.report.findings}
    assert "deny_list" not in written and f'"{first.output[0]}"' in written
