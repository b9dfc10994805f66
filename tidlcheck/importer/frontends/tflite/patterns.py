"""Runs of TFLite nodes that TIDL replaces by one layer."""

from collections.abc import Sequence

import numpy as np

from tidlcheck.graph import Constant, Node
from tidlcheck.graph.tflite import CONVOLUTIONS
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext

_UPSAMPLING = ("PACK", "PACK", "RESHAPE")
_ANCHOR_SLACK = 1e-4


def upsamplings(context: ImportContext) -> list[Sequence[Node]]:
    """The delegate takes any three such nodes in a row for a nearest-neighbour resize."""
    nodes = context.nodes
    runs = (nodes[index : index + len(_UPSAMPLING)] for index, node in enumerate(nodes) if node.op == "PACK")
    return [run for run in runs if tuple(node.op for node in run) == _UPSAMPLING]


def check_upsampling(context: ImportContext, findings: FindingCollector, run: Sequence[Node]) -> None:
    first, second, last = map(context.site, run)
    shape = first.shape() or ()
    factor = len(first.node.inputs)
    is_resize = (
        len(shape) == 4
        and len(set(first.node.inputs)) == 1
        and second.node.inputs == (first.node.output,) * factor
        and last.node.input(0) == second.node.output
        and (first.attr("axis"), second.attr("axis")) in ((3, 2), (2, 4))
        and last.out_shape() == (shape[0], shape[1] * factor, shape[2] * factor, shape[3])
    )
    if not is_resize:
        message = f"TIDL takes it and the next two nodes for an upsampling by {factor}, which they are not"
        findings.report_fault(faults.FALSE_PATTERN, first.node, message, evidence="source")


def check_dilations(context: ImportContext, findings: FindingCollector, nodes: Sequence[Node]) -> None:
    """SPACE_TO_BATCH_ND and the two layers after it become a dilated convolution, whatever those two are."""
    graph = context.graph
    members = set(nodes)
    folded: set[Node] = set()
    for node in nodes:
        middle = graph.sole_reader(node.output) if node.op == "SPACE_TO_BATCH_ND" else None
        last = None if middle is None else graph.sole_reader(middle.output)
        if middle is not None and last is not None and middle in members and last in members:
            folded.update((node, last))
            message = f"TIDL takes it, {middle.op} and {last.op} for a dilated convolution"
            if middle.op in CONVOLUTIONS and last.op == "BATCH_TO_SPACE_ND":
                message += ", whose output had the wrong size in every recording"
            findings.report_fault(faults.FALSE_PATTERN, node, message, evidence="source")
        if node.op in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND") and node not in folded:
            message = "TIDL accepts it, but has a layer for it only as part of a dilated convolution"
            findings.report_fault(faults.PATTERN_CRASH, node, message, evidence="source")


def detection_heads(context: ImportContext) -> tuple[list[Node], list[Node]] | None:
    """The convolutions that feed an SSD's post-processing, and the nodes that TIDL's detection layer replaces."""
    graph = context.graph
    custom = [node for node in context.nodes if node.op == "CUSTOM"]
    if len(custom) != 1:
        return None
    detector = custom[0]
    anchors = graph.constants.get(detector.input(2))
    if len(detector.outputs) != 4 or anchors is None:
        return None
    replaced = [detector]

    def step_back(tensors: Sequence[str], *ops: str, optional: bool = False) -> list[str]:
        """The variable inputs of the tensors' producers, if all of those are of these operators."""
        producers = [node for name in tensors if (node := graph.producers.get(name)) and node.op in ops]
        if len(producers) < len(tensors):
            return list(tensors) if optional else []
        replaced.extend(producers)
        return [name for node in producers for name in node.reads if name not in graph.constants]

    boxes = step_back(detector.inputs[:1], "RESHAPE", optional=True)
    boxes = step_back(boxes, "CONCATENATION")
    boxes = step_back(boxes, "RESHAPE")

    scores = step_back(detector.inputs[1:2], "LOGISTIC", "SOFTMAX")
    divider = graph.producers.get(scores[0]) if scores else None
    if divider and divider.op == "DIV" and context.site(divider).dtype(1) == "float32":
        scores = step_back(scores, "DIV") if context.site(divider).scalar(1) == 1 else []
    scores = step_back(scores, "CONCATENATION")
    scores = step_back(scores, "RESHAPE")

    heads = [node for name in boxes + scores if (node := graph.producers.get(name)) and node.op == "CONV_2D"]
    count = _heads_in_anchors(anchors)
    if count is not None and len(boxes) == len(scores) == count and len(heads) == 2 * count:
        return heads, replaced
    return None


def _heads_in_anchors(anchors: Constant) -> int | None:
    """The delegate sees a new head wherever both coordinates of an anchor's centre fall back."""
    if anchors.dtype != "float32" or anchors.size % 4:
        return None
    centres = anchors.value().reshape(-1, 4)[:, :2]
    with np.errstate(all="ignore"):
        return 1 + int((centres[1:] + _ANCHOR_SLACK < centres[:-1]).all(axis=1).sum())
