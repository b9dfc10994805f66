"""Detectors: the prototxt that `config` writes, `lint --meta-arch`, and `fix --cut-postprocessing`."""

import itertools
import json
import math
import re
from functools import partial

import numpy as np
import onnx
import pytest

import tidlcheck
from support import detectors
from support.detectors import HEIGHT, WIDTH, retinanet, ssd, suppressed, yolo, yolo26, yolov8, yolox
from support.linting import named
from support.models import random_feeds, run
from support.toolchain import command, own, saved, small
from tidlcheck.toolchain.meta_arch.read import parse

# By family: the model, and whether its output has corners, shares of the image, and y first.
DECODING = {
    "yolov3": (partial(yolo, 3), ""),
    "yolov5": (partial(yolo, 5), ""),
    "yolov7": (partial(yolo, 7), ""),
    "yolox": (yolox, ""),
    "yolox-raw": (partial(yolox, 1, squash_first=False), ""),
    "yolov8": (yolov8, ""),
    "yolov8-64-classes": (partial(yolov8, 64), ""),
    "yolo26": (yolo26, "corners"),
    "ssd": (ssd, "corners shares"),
    "ssd-4-classes": (partial(ssd, 4), "corners shares"),
    "ssd-fractions": (partial(ssd, steps=(9.6, 21.7, 40.9, 70.5)), "corners shares"),
    "retinanet": (retinanet, "corners"),
    "efficientdet": (partial(retinanet, scales_first=True, y_first=True), "corners y-first"),
}


def described(model, folder, **more):
    result = tidlcheck.write_config(model, folder, config=False, **more)
    path = folder / "meta_arch.prototxt"
    return result, parse(path.read_bytes())[0] if path.exists() else None


def judged(model, path, **settings):
    return tidlcheck.lint(model, meta_arch=path, config=False, **settings)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def anchors_of(block, level, columns, rows):
    """Sizes, steps, offsets and variances, worked out from the file's fields apart from the product's code."""
    fields, step = block.fields, np.array([WIDTH / columns, HEIGHT / rows])
    if block.kind == "tidl_yolo":
        return (
            list(zip(fields.yolo_param[level].anchor_width, fields.yolo_param[level].anchor_height, strict=True)),
            step,
            0,
            1,
        )
    if block.kind == "tidl_retinanet":
        octaves = fields.anchor_param
        sides = octaves.octave_base_scale * 2 ** (np.arange(octaves.scales_per_octave) / octaves.scales_per_octave)
        if fields.anchorbox_order:
            sizes = [(s * r**0.5, s / r**0.5) for s in sides for r in octaves.aspect_ratio]
        else:
            sizes = [(s / r**0.5, s * r**0.5) for r in octaves.aspect_ratio for s in sides]
        scales = np.array([fields.x_scale, fields.y_scale, fields.width_scale, fields.height_scale])
        return np.array(sizes) * step, step, np.array([fields.x_offset, fields.y_offset]), 1 / scales
    if not fields.prior_box_param:
        return [step], step, 0.5, 1
    prior = fields.prior_box_param[level]
    unit, side = np.array([WIDTH / prior.img_w, HEIGHT / prior.img_h]), prior.min_size[0]
    sizes = [(square, square) for square in (*prior.min_size, *(math.sqrt(side * int(m)) for m in prior.max_size))]
    sizes += [(side * r**0.5, side / r**0.5) for r in prior.aspect_ratio if r != 1]
    return sizes * unit, [prior.step_w, prior.step_h] * unit, prior.offset, np.array(prior.variance)


def boxes_by_the_file(block, heads):
    code, boxes = block.fields.detection_output_param.code_type, []
    for level, head in enumerate(heads):
        sizes, step, offset, variances = anchors_of(block, level, head.shape[3], head.shape[2])
        values = head[0].reshape(len(sizes), -1, *head.shape[2:]).astype(float)
        for anchor, y, x in itertools.product(*map(range, (len(sizes), *head.shape[2:]))):
            t, size, cell = values[anchor, :, y, x], np.array(sizes[anchor]), np.array([x, y]) + offset
            if code == 9:
                weights = np.exp(t.reshape(4, -1))
                sides = t if block.fields.prior_box_param else weights @ np.arange(16) / weights.sum(1)
                boxes.append([*(cell + (sides[2:] - sides[:2]) / 2) * step, *(sides[2:] + sides[:2]) * step])
            elif code in (2, 5):
                t = (t * variances)[[1, 0, 3, 2] if code == 5 else [0, 1, 2, 3]]
                boxes.append([*cell * step + t[:2] * size, *np.exp(t[2:]) * size])
            else:
                move = {4: sigmoid(t[:2]), 6: 2 * sigmoid(t[:2]) - 0.5, 7: t[:2]}[code]
                growth = (2 * sigmoid(t[2:4])) ** 2 if code == 6 else np.exp(t[2:4])
                boxes.append([*(cell + move) * step, *growth * size])
    return np.array(boxes)


@pytest.mark.parametrize("family", DECODING)
def test_decoding_the_heads_by_the_file_gives_the_model_s_own_boxes(family, tmp_path):
    build, form = DECODING[family]
    model = build()
    result, block = described(model, tmp_path)
    assert result.report.verdict == "accelerated"
    assert [f.name for f in result.report.findings if f.code[0] == "D"] == ["replaced-tail"]
    feeds = {name: values / 4 for name, values in random_feeds(model).items()}
    output = run(model, feeds)[0][0]
    expected = (output.T if "v8" in family else output)[:, [1, 0, 3, 2] if "y-first" in form else [0, 1, 2, 3]]
    expected = expected * ([WIDTH, HEIGHT] * 2 if "shares" in form else 1)
    if "corners" in form:
        expected = np.hstack([(expected[:, :2] + expected[:, 2:]) / 2, expected[:, 2:] - expected[:, :2]])
    copy = onnx.load(tmp_path / "tidl_model.onnx")
    copy.graph.output.extend(onnx.ValueInfoProto(name=heads[0]) for heads in block.levels)
    whole, *rest = run(copy, feeds)
    assert np.array_equal(whole[0], output)
    actual = boxes_by_the_file(block, rest[-len(block.levels) :])
    apart = np.abs(actual[:, None] - expected[None]).max(2)
    assert actual.shape == expected.shape and max(apart.min(0).max(), apart.min(1).max()) < 0.05


@pytest.mark.parametrize(
    ("build", "background"),
    [
        (partial(ssd, ending=suppressed(drop=0)), 0),
        (partial(ssd, ending=suppressed(drop=-1)), 4),
        (partial(retinanet, ending=suppressed(best=200)), -1),
    ],
)
def test_the_suppression_is_read_from_the_graph(build, background, tmp_path):
    result, block = described(build(), tmp_path)
    after = block.fields.detection_output_param
    numbers = (after.confidence_threshold, after.nms_param.nms_threshold, after.keep_top_k, after.background_label_id)
    assert numbers == pytest.approx((0.05, 0.6, 50, background))
    assert result.report.passes() and not any("does not hold" in note for note in result.notes)


def test_what_the_graph_does_not_hold_is_asked_for(tmp_path):
    result, block = described(ssd(), tmp_path, iou_threshold=0.5)
    assert block.fields.detection_output_param.nms_param.nms_threshold == 0.5
    assert "--score-threshold 0.3 --max-detections 200 --background 0" in " ".join(result.notes)

    result, block = described(yolo(5, decode=False), tmp_path / "raw")
    assert block is None and "--anchors" in " ".join(result.notes)
    result, block = described(
        yolo(5, decode=False), tmp_path / "raw", detector="yolov5", anchors=detectors.YOLO_ANCHORS
    )
    assert result.report.passes() and list(block.fields.yolo_param[1].anchor_width) == [30, 62, 59]
    with pytest.raises(tidlcheck.SettingsError, match="their channels are 27; 27"):
        described(yolo(5, decode=False), tmp_path, detector="yolov5", anchors=[[(1, 2), (3, 4)]] * 2)
    assert described(yolox(decode=False), tmp_path / "x")[1].coding == "yolox"
    assert described(yolo(5), tmp_path / "none", detector="none")[1] is None


def clipped_anchors():
    return detectors.anchored(lambda level, _: [(20, 20), (25, 25), (50, 11), (9, 30)], 0.5, 3, (1, 1, 1, 1), True)


@pytest.mark.parametrize("build", [partial(yolo, 3, sway=1.2), partial(yolo, 3, extra=4), partial(yolov8, masks=8)])
def test_a_tail_that_tidl_cannot_do_gets_no_prototxt(build, tmp_path):
    result, block = described(build(), tmp_path)
    assert block is None and "--cut-postprocessing" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("build", "form"),
    [
        (partial(retinanet, rounded=True), ""),
        (partial(retinanet, rounded=True, scales_first=True, y_first=True), "y-first"),
        (clipped_anchors, "shares"),
    ],
)
def test_heads_are_rescaled_to_anchors_that_a_file_can_state(build, form, tmp_path):
    model = build()
    result, block = described(model, tmp_path)
    assert result.report.passes() and "rescaled" in " ".join(result.notes)
    feeds = random_feeds(model)
    corners = run(model, feeds)[0][0][:, [1, 0, 3, 2] if form == "y-first" else [0, 1, 2, 3]]
    corners = corners * ([WIDTH, HEIGHT] * 2 if form == "shares" else 1)
    expected = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    copy = onnx.load(tmp_path / "tidl_model.onnx")
    copy.graph.output.extend(onnx.ValueInfoProto(name=heads[0]) for heads in block.levels)
    actual = boxes_by_the_file(block, run(copy, feeds)[2:])
    apart = np.abs(actual[:, None] - expected[None]).max(2)
    assert actual.shape == expected.shape and max(apart.min(0).max(), apart.min(1).max()) < 0.05
    # The file fits the copy alone.
    assert named(judged(model, tmp_path / "meta_arch.prototxt"), "meta-arch-boxes")[0].severity != "note"


def test_rounded_anchors_of_heads_that_cannot_be_rescaled_are_said_to_be_close(tmp_path):
    model = retinanet(rounded=True)
    conv = [node for node in model.graph.node if node.op_type == "Conv"][-1]
    model.graph.node.insert(0, onnx.helper.make_node("Neg", [conv.input[2]], ["computed_bias"]))
    conv.input[2] = "computed_bias"
    result, _ = described(model, tmp_path)
    assert "nearest anchors" in " ".join(result.notes)
    assert [found.severity for found in named(result.report, "meta-arch-boxes")] == ["warning"]


@pytest.mark.parametrize(("best", "expected"), [(10, (1, 10)), (None, (0.45, 200))])
def test_an_nms_free_detector_gets_no_suppression(best, expected, tmp_path):
    after = described(yolo26(best=best), tmp_path)[1].fields.detection_output_param
    assert (after.nms_param.nms_threshold, after.keep_top_k) == pytest.approx(expected)


def as_torchvision_ends(net, boxes, scores):
    """Each class but the first by itself, a limit on the boxes' width, and the suppression inside an If."""
    boxes, scores = net("Squeeze", boxes, [0]), net("Squeeze", scores, [0])
    is_wide = net("Greater", net("Sub", *(net("Gather", boxes, np.array(at), axis=1) for at in (2, 0))), 0.5)
    kept_boxes, kept_scores = [], []
    for label in range(1, 5):
        of_class = net("Gather", scores, np.array(label), axis=1)
        rows = net("Transpose", net("NonZero", net("And", net("Less", 0.02, of_class), is_wide)))
        kept_boxes.append(net("GatherND", boxes, rows))
        kept_scores.append(net("GatherND", of_class, rows))
    boxes = net("Unsqueeze", net("Concat", *kept_boxes, axis=0), [0])
    scores = net("Unsqueeze", net("Concat", *kept_scores, axis=0), [0, 1])
    nodes = [
        onnx.helper.make_node("Constant", [], ["most"], value_ints=[70]),
        onnx.helper.make_node("Constant", [], ["iou"], value_floats=[0.55]),
        onnx.helper.make_node("NonMaxSuppression", [boxes, scores, "most", "iou"], ["kept"]),
    ]
    body = onnx.helper.make_graph(nodes, "nms", [], [onnx.helper.make_tensor_value_info("kept", 7, [None, 3])])
    return [net("If", np.array(True), then_branch=body, else_branch=body)]


def test_thresholds_are_read_from_a_nested_graph_and_only_off_scores(tmp_path):
    after = described(ssd(ending=as_torchvision_ends), tmp_path)[1].fields.detection_output_param
    numbers = (after.confidence_threshold, after.nms_param.nms_threshold, after.keep_top_k, after.background_label_id)
    assert numbers == pytest.approx((0.02, 0.55, 70, 0))


@pytest.mark.parametrize(("factor", "has_prototxt"), [(1, True), (2, False)])
def test_anchors_in_the_pixels_of_a_resized_image_get_no_prototxt(factor, has_prototxt, tmp_path):
    model = retinanet()
    model.graph.node[0].input[0] = "resized"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 3, HEIGHT, WIDTH]), "size"))
    model.graph.node.insert(0, onnx.helper.make_node("Resize", ["image", "", "", "size"], ["resized"]))
    for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.dim_value *= factor
    assert (described(model, tmp_path)[1] is not None) is has_prototxt


def test_the_outputs_are_made_to_fit_the_layer(tmp_path):
    model = retinanet(ending=lambda net, boxes, scores: [net("Concat", boxes, scores, axis=2)])
    result, block = described(model, tmp_path)
    assert result.report.passes() and list(block.fields.output) == ["boxes", "labels"]
    assert json.loads((tmp_path / "options.json").read_text())["object_detection:meta_arch_type"] == 5
    assert own(judged(model, tmp_path / "meta_arch.prototxt")) == {"meta-arch-outputs"}
    assert own(judged(model, tmp_path / "meta_arch.prototxt", flow="standalone")) == set()


def test_odd_names_reach_no_prototxt(tmp_path):
    model = yolo(5, name='my "image", #1')
    for node in model.graph.node:
        node.input[:] = [name.replace("t", 't, "#') if re.fullmatch(r"t\d\w*", name) else name for name in node.input]
        node.output[:] = [name.replace("t", 't, "#') for name in node.output]
    for value in (*model.graph.value_info, *model.graph.output):
        value.name = value.name.replace("t", 't, "#')
    for flow in ("osrt", "standalone"):
        assert described(model, tmp_path, flow=flow)[0].report.verdict == "accelerated"


@pytest.mark.parametrize(
    ("build", "old", "new", "name", "words"),
    [
        (partial(yolo, 5), r'input: "t(\d+)"', r'input: "Conv_\1"', "head", "that is a node"),
        (partial(yolo, 5), "num_classes: 4", "num_classes: 80", "size", "3 x 85 = 255"),
        (partial(yolo, 5), "in_width: 96", "in_width: 64", "size", "the input is 96 x 64"),
        (partial(yolo, 5), r"anchor_width: 16\S*", "anchor_width: 19", "boxes", "anchors or scales"),
        (partial(yolo, 5), "CODE_TYPE_YOLO_V5", "CENTER_SIZE_EXP", "boxes", "code_type"),
        (partial(yolo, 5), "background_label_id: -1", "", "boxes", "drops no class"),
        (partial(yolo, 5), r"anchor_width: 16\S*", "", "syntax", "as many anchor widths"),
        (partial(yolo, 5), "in_width: 96", "", "syntax", "lacks tidl_yolo[0].in_width"),
        (partial(yolo, 5), "in_width", "in_widht", "syntax", "in_widht"),
        (partial(yolo, 5), "keep_top_k: 200", "", "syntax", "keep_top_k"),
        (partial(yolo, 5), "^", "\ufeff", "syntax", "byte order mark"),
        (partial(yolo, 5), "(output: .*)", r"\1 \1", "outputs", "2 output entries"),
        (ssd, "SOFTMAX", "SIGMOID", "boxes", "scores are by sigmoid"),
        (ssd, r"step_w: \S+", "", "syntax", "needs a step"),
        (ssd, "framework: .*", "", "outputs", "this block makes 3"),
        (retinanet, r"x_scale: \S+", "x_scale: 0", "syntax", "above 0"),
        (retinanet, "class_input: .*", "", "syntax", "differ in number"),
    ],
)
def test_faults_in_a_file(build, old, new, name, words, tmp_path):
    model, path = build(), tmp_path / "meta_arch.prototxt"
    described(model, tmp_path)
    path.write_bytes(re.sub(old, new, path.read_text(), count=1).replace("\n", "\r\n").encode())
    report = judged(model, path)
    assert own(report) == {f"meta-arch-{name}"} and not report.passes()
    assert words in named(report, f"meta-arch-{name}")[0].message


def test_heads_that_are_scores_already(tmp_path):
    model, path = yolox(), tmp_path / "meta_arch.prototxt"
    described(model, tmp_path)
    joins = iter(node.output[0] for node in model.graph.node if node.op_type == "Concat")
    path.write_text(re.sub('input: ".*"', lambda _: f'input: "{next(joins)}"', path.read_text()))
    assert "squashes them once more" in named(judged(model, path), "meta-arch-head")[0].message


def test_the_backbone_is_judged_alone_and_the_config_must_name_the_block_s_type(tmp_path, capsys):
    model = saved(ssd(ending=suppressed()), tmp_path / "ssd.onnx")
    described(model, tmp_path, flow="standalone")
    assert command(capsys, "lint", model, "--flow", "standalone")[0] == 1
    assert (
        command(capsys, "lint", model, "--flow", "standalone", "--meta-arch", tmp_path / "meta_arch.prototxt")[0] == 0
    )
    config = tmp_path / "import.cfg"
    assert command(capsys, "lint", "--import-config", config)[0] == 0
    config.write_text(config.read_text().replace("metaArchType = 3", "metaArchType = 6"))
    assert "block needs 3" in command(capsys, "lint", "--import-config", config)[1]


@pytest.mark.parametrize(
    "build", [partial(yolo, 7), yolox, partial(yolov8, masks=8), partial(ssd, ending=suppressed(drop=0))]
)
def test_backbone_and_tail_together_are_the_original(build, tmp_path):
    model = build()
    result = tidlcheck.fix(model, cut_postprocessing=True, config=False)
    result.save(tmp_path / "cut.onnx")
    backbone, tail = onnx.load(tmp_path / "cut.onnx"), onnx.load(tmp_path / "cut.tail.onnx")
    assert result.verified and result.report.verdict == "accelerated" and tail == result.tail
    assert "Reshape" not in {node.op_type for node in backbone.graph.node}
    heads = dict(zip((value.name for value in backbone.graph.output), run(backbone, random_feeds(model)), strict=True))
    assert [value.name for value in tail.graph.output] == [value.name for value in model.graph.output]
    for actual, expected in zip(run(tail, heads), run(model), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_the_cut_command(tmp_path, capsys):
    arguments = ("--cut-postprocessing", "-o", tmp_path / "out.onnx")
    status, out, _ = command(capsys, "fix", saved(small(), tmp_path / "plain.onnx"), *arguments)
    assert status == 0 and "no post-processing" in out and not (tmp_path / "out.tail.onnx").exists()
    status, out, _ = command(capsys, "fix", saved(yolo(5), tmp_path / "yolo.onnx"), *arguments)
    assert status == 0 and "out.tail.onnx" in out
    status, _, error = command(capsys, "fix", saved(yolo(5), tmp_path / "out.tail.onnx"), *arguments)
    assert status == 2 and "will not overwrite" in error
