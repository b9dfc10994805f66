"""A meta-architecture file against the model: heads, counts, sizes, outputs, and the boxes that its numbers give."""

import dataclasses
import difflib
import math
from collections.abc import Iterator, Sequence

from tidlcheck.analysis.detectors.decoding import box_channels, disagreement
from tidlcheck.analysis.detectors.find import find_detector, image_size
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.findings import Effect, Finding, finding
from tidlcheck.graph import UNKNOWN, Graph, Shape, format_shape
from tidlcheck.toolchain.facts import meta_arch_facts
from tidlcheck.toolchain.meta_arch.express import CLOSE, EXACT
from tidlcheck.toolchain.meta_arch.read import PLANAR_BLOCKS, Block, decoding_of, prior_sizes
from tidlcheck.toolchain.meta_arch.surgery import joined


def _found(name: str, effect: Effect, message: str) -> Finding:
    return finding(f"meta-arch-{name}", effect, None, message, meta_arch_facts().evidence)


def types_for(block: Block) -> list[int]:
    """The values of metaArchType under which TIDL decodes the block as it says."""
    types = [int(number) for number, kind in meta_arch_facts().types.items() if kind.block == block.kind]
    if block.kind == "caffe_ssd":
        return [3] if block.fields.prior_box_param else [8]
    return types if block.coding == "yolov3" else types[::-1]


def output_counts(block: Block) -> dict[int, int]:
    """Behind ONNX Runtime: by type, how many outputs the detection layer makes. Empty where that is not known."""
    facts = meta_arch_facts()
    counts = {number: facts.types[str(number)].outputs for number in types_for(block)}
    has_two = getattr(block.fields, "framework", "") == facts.two_output_framework
    return {number: 2 if has_two else count for number, count in counts.items() if count is not None}


def check_form(block: Block) -> Iterator[Finding]:
    """What needs no model."""
    if block.kind not in PLANAR_BLOCKS:
        yield _found("size", "unknown", f"the sizes in a {block.kind} block are not checked")
        return
    faults = _form_faults(block)
    yield from (_found("syntax", "fails", f"{block.kind}: {fault}") for fault, holds in faults.items() if holds)


def _form_faults(block: Block) -> dict[str, bool]:
    fields, most = block.fields, meta_arch_facts()
    after = fields.detection_output_param
    faults = {
        "it names no head": not block.levels,
        f"it has more than {most.max_heads} heads": len(block.levels) > most.max_heads,
        "it names a head twice": len(set(block.heads)) < len(block.heads),
        "in_width and in_height must be given": not (fields.in_width and fields.in_height),
        "num_classes must be given": not after.num_classes,
        "code_type must be given": not after.HasField("code_type"),
        "keep_top_k sizes the output, and must be 1 or more": after.keep_top_k < 1,
        "nms_param's top_k must be 1 or more": after.nms_param.top_k < 1,
    }
    if block.kind == "tidl_yolo":
        sizes = [(len(head.anchor_width), len(head.anchor_height)) for head in fields.yolo_param]
        faults["each head needs as many anchor widths as heights"] = any(w != h or not w for w, h in sizes)
        return faults
    faults["box_input and class_input differ in number"] = len(fields.box_input) != len(fields.class_input)
    if block.kind == "tidl_retinanet":
        octaves = fields.anchor_param
        numbers = [fields.x_scale, fields.y_scale, fields.width_scale, fields.height_scale, octaves.octave_base_scale]
        numbers += list(octaves.aspect_ratio) or [0]
        faults[f"scales_per_octave must be 1 to {most.max_anchors}"] = (
            not 0 < octaves.scales_per_octave <= most.max_anchors
        )
    else:
        priors = fields.prior_box_param
        is_anchored = bool(priors) or (block.coding or "").startswith("offsets")
        faults["each head needs one prior_box_param"] = is_anchored and len(priors) != len(fields.box_input)
        faults["each prior needs a step"] = not all(p.step or (p.step_w and p.step_h) for p in priors)
        faults["each prior needs a min_size, and max_size for all or none"] = not all(
            p.min_size and len(p.max_size) in (0, len(p.min_size)) for p in priors
        )
        faults["a prior needs four variances"] = any(len(p.variance) not in (0, 4 + 2 * p.num_keypoint) for p in priors)
        numbers = [value for p in priors for value in (*p.min_size, *p.max_size, *p.aspect_ratio)]
    faults["its scales, sizes and ratios must be above 0"] = not all(0 < value < math.inf for value in numbers)
    return faults


def check_heads(block: Block, graph: Graph) -> Iterator[Finding]:
    firsts = [node.output for node in graph.nodes]
    by_name = {node.name: node for node in graph.nodes}
    for name in block.heads:
        if name in firsts:
            continue
        if name in graph.producers:
            hint = "it is not its node's first output"
        elif name in by_name:
            hint = f"that is a node, whose output is '{by_name[name].output}'"
        else:
            near = difflib.get_close_matches(name, firsts, 1, 0.8)
            hint = "the model has no such tensor" + "".join(f"; did you mean '{other}'?" for other in near)
        yield _found("head", "fails", f"the head '{name}' matches nothing: {hint}")


def check_outputs(blocks: Sequence[Block], graph: Graph) -> Iterator[Finding]:
    """Only ONNX Runtime ties the layer's outputs to the model's."""
    for block in (block for block in blocks if block.kind != "tidl_bevformer"):
        names, counts = list(getattr(block.fields, "output", ())), set(output_counts(block).values())
        if len(names) != len(graph.outputs):
            message = f"the file has {len(names)} output entries, and the model {len(graph.outputs)} outputs"
        elif set(names) != graph.output_set:
            message = f"the file's outputs are {', '.join(names)}, and the model's {', '.join(graph.outputs)}"
        elif counts and len(names) not in counts:
            message = f"the model has {len(names)} outputs, and this block makes {max(counts)}; "
            message += f'with framework: "{meta_arch_facts().two_output_framework}" any block makes 2'
        else:
            continue
        yield _found("outputs", "fails", message)


def check_numbers(block: Block, graph: Graph, inferred: InferredShapes) -> list[Finding]:
    """For a planar block of sound form, whose heads exist."""
    shapes = {name: inferred.types.get(name, UNKNOWN).shape for name in block.heads}
    if None in shapes.values():
        return [_found("size", "unknown", "the heads have dynamic shapes, so their sizes are not checked")]
    if flat := [f"'{name}' is {format_shape(shape)}" for name, shape in shapes.items() if len(shape or ()) != 4]:
        return [_found("head", "wrong", f"a head must be a feature map of four dims, and {flat[0]}")]
    order = (1, 2, 3) if graph.format == "onnx" else (3, 1, 2)
    planes = {name: tuple(shape[axis] for axis in order) for name, shape in shapes.items() if shape}
    faults = [
        *_squashed(block, graph),
        *(_found("size", "wrong", text) for text in _sizes(block, graph, inferred, planes)),
    ]
    return faults or list(_boxes(block, graph, inferred, planes))


def _squashed(block: Block, graph: Graph) -> Iterator[Finding]:
    for name in block.heads if block.scores != "identity" else ():
        node = graph.producers[name]
        producers = [graph.producers.get(part) for part in node.inputs] if node.op == "Concat" else [node]
        if any(
            producer is not None and producer.op in ("Sigmoid", "Softmax", "LOGISTIC", "SOFTMAX")
            for producer in producers
        ):
            yield _found("head", "wrong", f"the head '{name}' holds scores already, and TIDL squashes them once more")


def _sizes(block: Block, graph: Graph, inferred: InferredShapes, planes: dict[str, Shape]) -> Iterator[str]:
    fields, most = block.fields, meta_arch_facts()
    after, image = fields.detection_output_param, image_size(graph, inferred)
    if image is not None and image != (fields.in_width, fields.in_height):
        yield f"in_width x in_height is {fields.in_width} x {fields.in_height}; the input is {image[0]} x {image[1]}"
    box = box_channels(block.coding or "offsets") + after.num_keypoint * (2 + after.keypoint_confidence)
    for at, heads in enumerate(block.levels):
        if block.kind == "tidl_yolo":
            anchors, each = len(fields.yolo_param[at].anchor_width), [box + 1 + after.num_classes]
        elif block.kind == "tidl_retinanet":
            anchors = len(fields.anchor_param.aspect_ratio) * fields.anchor_param.scales_per_octave
            each = [box, after.num_classes]
        else:
            anchors = len(prior_sizes(fields.prior_box_param[at])) if fields.prior_box_param else 1
            each = [box, after.num_classes]
        for name, channels in zip(heads, each, strict=True):
            if planes[name][0] != anchors * channels and not after.sub_code_type:
                yield (
                    f"the head '{name}' has {planes[name][0]} channels; {anchors} anchors with "
                    f"{after.num_classes} classes need {anchors} x {channels} = {anchors * channels}"
                )
        if len({planes[name][1:] for name in heads}) > 1:
            yield f"the heads '{heads[0]}' and '{heads[1]}' are paired, and are of different sizes"
        if anchors > most.max_anchors or math.prod(planes[heads[0]][1:]) > most.max_cells:
            yield f"the head '{heads[0]}' has more than TIDL's {most.max_anchors} anchors or {most.max_cells} cells"


def _boxes(block: Block, graph: Graph, inferred: InferredShapes, planes: dict[str, Shape]) -> Iterator[Finding]:
    detector = find_detector(graph, inferred)
    stated = decoding_of(block, {name: (plane[2], plane[1]) for name, plane in planes.items()})
    if detector is None or detector.decoding is None or stated is None:
        message = "no decoding was found in the model, so the anchors are taken on trust"
        help = "Compare them with those that the model was trained with."
        yield finding("meta-arch-boxes", "note", None, message, meta_arch_facts().evidence, help=help)
        return
    own = detector.decoding
    levels = [dataclasses.replace(level, heads=joined(graph, level.heads)) for level in own.levels]
    if {level.heads for level in levels} != set(block.levels):
        expected = "; ".join(" and ".join(level.heads) for level in levels)
        yield _found("head", "wrong", f"the model's own decoding reads other heads: {expected}")
    elif (error := disagreement(dataclasses.replace(own, levels=tuple(levels)), stated)) > 2 * EXACT:
        what = "anchors or scales" if own.coding == stated.coding else "code_type"
        message = f"by the file's {what}, boxes lie up to {error:.1%} of their size from the model's own"
        yield _found("boxes", "warning" if error <= CLOSE else "wrong", message)
    if block.scores != own.scores:
        yield _found("boxes", "wrong", f"the file's scores are by {block.scores}, and the model's by {own.scores}")
    dropped = block.fields.detection_output_param.background_label_id
    if (own.scores == "sigmoid" and dropped >= 0) or own.background not in (None, dropped):
        kept = "no class" if own.background is None else f"class {own.background}"
        yield _found("boxes", "wrong", f"background_label_id is {dropped}, and the model drops {kept}")
