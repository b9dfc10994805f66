"""The meta-architecture file for a detector, or the reason why there is none."""

import dataclasses
from dataclasses import dataclass

from google.protobuf import text_format

from tidlcheck.analysis.detectors.decoding import Decoding
from tidlcheck.analysis.detectors.find import Detector, find_detector
from tidlcheck.analysis.detectors.suppression import NO_OVERLAP_LIMIT
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.errors import Option, SettingsError
from tidlcheck.graph import Graph
from tidlcheck.graph.model import once_per_graph
from tidlcheck.target import Profile
from tidlcheck.toolchain.facts import meta_arch_facts
from tidlcheck.toolchain.meta_arch.assume import DetectorOptions, assumed, family_by_shape
from tidlcheck.toolchain.meta_arch.check import check_form, output_counts, types_for
from tidlcheck.toolchain.meta_arch.express import CLOSE, EXACT, express
from tidlcheck.toolchain.meta_arch.read import Block, file_class
from tidlcheck.toolchain.meta_arch.releases import check_release
from tidlcheck.toolchain.meta_arch.surgery import joined, with_joined, with_outputs, with_rescaled_boxes

_CUT = "'tidlcheck fix --cut-postprocessing' leaves the post-processing to the CPU"
_DEFAULTS = {"score_threshold": 0.3, "iou_threshold": 0.45, "max_detections": 200}


@dataclass(frozen=True)
class MetaArch:
    graph: Graph
    """The model that the file describes."""
    block: Block
    type: int

    @property
    def text(self) -> str:
        root = file_class()(name=self.block.fields.name)
        getattr(root, self.block.kind).append(self.block.fields)
        return str(text_format.MessageToString(root, as_utf8=True))


@once_per_graph
def _detector_in(graph: Graph) -> Detector | None:
    return find_detector(graph, infer_shapes(graph))


def has_prototxt(graph: Graph, profile: Profile) -> bool:
    """Whether `config` writes a file for this model without being told more."""
    return describe(graph, DetectorOptions(), profile, []) is not None


def describe(
    graph: Graph, options: DetectorOptions, profile: Profile, notes: list[str], cut_off: Graph | None = None
) -> MetaArch | None:
    """`notes` gets what was assumed or changed, and what to give. `cut_off` is the second model of a cut."""
    if options.detector == "none":
        detector = None
    elif cut_off is None:
        detector = _detector_in(graph)
    else:
        detector = find_detector(graph, infer_shapes(graph), cut_off)
    if detector is None:
        if options.detector not in (None, "none") or options.anchors:
            raise SettingsError("no detector's heads were found in the model")
        return None
    if (decoding := _decoding(detector, options, notes)) is None:
        return None
    first_note = len(notes)
    graph, decoding = _with_single_heads(graph, decoding, notes)
    block, error, rescaled = _closest_block(graph, decoding)
    block.fields.name = "detector"
    asked = _add_suppression(block, detector, decoding, options)
    fault = next((found.message for found in check_form(block)), None)
    if error > CLOSE or fault:
        notes.append(f"No prototxt: {fault or 'none of its forms gives the anchors of this model'}. {_CUT}.")
        return None
    if error > EXACT:
        notes.append(f"TIDL's nearest anchors put a box up to {error:.1%} of its size from the model's own.")
    notes += asked
    if options.iou_threshold is None and detector.suppression.iou_threshold == NO_OVERLAP_LIMIT:
        notes.append(
            "The graph suppresses no box, so the prototxt's nms_threshold is 1, under which TIDL does not either."
        )
    number = types_for(block)[0]
    if rescaled is not None:
        graph = with_outputs(rescaled, block.heads)
        if profile.is_osrt:
            block.fields.framework = meta_arch_facts().two_output_framework
        notes.append(
            "No prototxt can state this model's anchors, so the copy's last Convs are rescaled to give the same boxes "
            f"from those that it states. The copy has TIDL's two outputs, {' and '.join(graph.outputs)}, "
            "and runs only there."
        )
    elif profile.is_osrt:
        graph, number = _with_fitting_outputs(graph, block, notes)
    block.fields.output.extend(graph.outputs if profile.is_osrt else graph.outputs[:1])
    # Last, as the number of outputs counts too. The notes on the copy of the model then no longer hold.
    if lacking := next(check_release(block, profile), None):
        del notes[first_note:]
        notes.append(f"No prototxt: {lacking.message}. {_CUT}.")
        return None
    return MetaArch(graph, block, number)


def _closest_block(graph: Graph, decoding: Decoding) -> tuple[Block, float, Graph | None]:
    """The block, how far it puts a box from the model's own, and the graph with rescaled heads if it needs that."""
    expressions = express(decoding)
    closest = expressions[0]
    if closest.error > EXACT and decoding.coding.startswith("offsets"):
        best = min(expressions, key=lambda expression: max(expression.error_with_its_anchors, EXACT))
        if best.read_back is not None and best.error_with_its_anchors < closest.error - EXACT:
            rescaled = with_rescaled_boxes(graph, decoding, best.read_back)
            if rescaled is not None:
                return best.block, best.error_with_its_anchors, rescaled
    return closest.block, closest.error, None


def _decoding(detector: Detector, options: DetectorOptions, notes: list[str]) -> Decoding | None:
    if detector.decoding is not None:
        if options.detector or options.anchors:
            notes.append("The prototxt follows the model's own decoding, whatever --detector and --anchors say.")
        return detector.decoding
    family = options.detector or (None if detector.computes else family_by_shape(detector))
    if family is not None:
        notes.append(f"The heads are decoded as those of {family}; the graph holds no decoding to check that against.")
        return assumed(detector, family, options.anchors)
    if options.anchors:
        raise SettingsError(Option("anchors"), " needs ", Option("detector"), ", to say how they are used")
    if detector.computes:
        notes.append(f"No prototxt: if this is a detector, TIDL has no layer for its post-processing. {_CUT}.")
    elif detector.levels:
        notes.append(
            "No prototxt: the heads leave the graph raw. To have TIDL decode them, give --detector and --anchors."
        )
    return None


def _with_single_heads(graph: Graph, decoding: Decoding, notes: list[str]) -> tuple[Graph, Decoding]:
    apart = [level for level in decoding.levels if len(joined(graph, level.heads)) == 3]
    for level in apart:
        graph = with_joined(graph, level.heads, (4, 1, decoding.classes))
    if apart:
        notes.append("TIDL wants each level's raw values in one tensor, so the copy of the model joins them.")
    levels = tuple(dataclasses.replace(level, heads=joined(graph, level.heads)) for level in decoding.levels)
    return graph, dataclasses.replace(decoding, levels=levels)


def _add_suppression(block: Block, detector: Detector, decoding: Decoding, options: DetectorOptions) -> list[str]:
    """Returns the flags for what neither the graph nor the user has said."""
    values, missing = {}, []
    for name, default in _DEFAULTS.items():
        known = [value for source in (options, detector.suppression) if (value := getattr(source, name)) is not None]
        values[name] = known[0] if known else default
        missing += [] if known else [f"--{name.replace('_', '-')} {default}"]
    background = next((b for b in (options.background, decoding.background) if b is not None), None)
    if background is None:
        background = 0 if decoding.scores == "softmax" else -1
        if decoding.scores == "softmax":
            missing.append("--background 0")
    if not -1 <= background < decoding.classes:
        raise SettingsError(
            Option("background"), f" is {background}; the classes are 0 to {decoding.classes - 1}, and -1 is none"
        )
    after = block.fields.detection_output_param
    after.share_location, after.background_label_id = True, background
    after.confidence_threshold, after.nms_param.nms_threshold = values["score_threshold"], values["iou_threshold"]
    after.keep_top_k = after.nms_param.top_k = int(values["max_detections"])
    if not missing:
        return []
    return [f"The graph does not hold these, so set them if they are not right: {' '.join(missing)}"]


def _with_fitting_outputs(graph: Graph, block: Block, notes: list[str]) -> tuple[Graph, int]:
    """The layer makes a fixed number of outputs, and ONNX Runtime wants as many as the model has."""
    count = len(graph.outputs)
    is_raw = not graph.output_set.isdisjoint(block.heads)
    if not is_raw and (fitting := [number for number, made in output_counts(block).items() if made == count]):
        return graph, fitting[0]
    block.fields.framework = meta_arch_facts().two_output_framework
    if is_raw or count != 2:
        graph = with_outputs(graph, block.heads)
        notes.append(
            f"The copy of the model has TIDL's two outputs, {' and '.join(graph.outputs)}, and runs only there."
        )
    return graph, types_for(block)[0]
