"""What the target makes of an ONNX file as a whole, before it looks at any node."""

from tidlcheck.checks.registry import listing
from tidlcheck.findings import Effect
from tidlcheck.graph import UNKNOWN, Dim, format_shape
from tidlcheck.graph.views import window
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.batches import check_batch
from tidlcheck.importer.frontends.deny_lists import check_lists
from tidlcheck.importer.frontends.device import check_device

_RESIZE_WITH_ROI = 11
"""The opset from which Resize has its scales as the third input."""


def check_setup(context: ImportContext, findings: FindingCollector) -> None:
    check_device(context.profile, findings)
    _check_documented_opset(context, findings)
    if context.profile.is_osrt:
        _check_runtime_loads(context, findings)
    else:
        _check_standalone_opset(context, findings)
    _check_inputs(context, findings)
    check_batch(context, findings)
    _check_quantization(context, findings)
    check_lists(context, findings)


def _check_documented_opset(context: ImportContext, findings: FindingCollector) -> None:
    opset = context.graph.opset
    versions = context.profile.release.versions
    if versions.documented_opsets and opset not in versions.documented_opsets:
        message = f"the opset is {opset}; this release is meant for {listing(versions.documented_opsets)}"
        findings.report("unvalidated-opset", "warning", None, message, versions.evidence)


def _check_runtime_loads(context: ImportContext, findings: FindingCollector) -> None:
    graph = context.graph
    versions = context.profile.release.versions
    too_new = []
    if graph.ir_version > versions.max_ir:
        too_new.append(f"IR version {graph.ir_version} (the limit is {versions.max_ir})")
    if graph.opset > versions.max_opset:
        too_new.append(f"opset {graph.opset} (the limit is {versions.max_opset})")
    if too_new:
        message = f"TI's ONNX Runtime {versions.runtime} cannot load a file of {' and '.join(too_new)}"
        findings.report("version-too-new", "fails", None, message, versions.evidence)
    for node in context.nodes:
        if node.domain:
            continue
        for name, value in node.attrs.items():
            if value == () or ((node.op, name) == ("Resize", "axes") and isinstance(value, tuple) and min(value) < 0):
                message = f"its attribute {name} is {list(value)}, with which TI's ONNX Runtime cannot load the file"
                findings.report_fault(faults.UNLOADABLE_ATTRIBUTE, node, message)


def _check_standalone_opset(context: ImportContext, findings: FindingCollector) -> None:
    graph = context.graph
    versions = context.profile.release.versions
    if graph.opset > versions.standalone_opset and not versions.documented_opsets:
        message = f"the opset is {graph.opset}; above {versions.standalone_opset} the importer warns and goes on"
        findings.report_fault(faults.UNVALIDATED_OPSET, None, message)
    first_domain, first_opset = next(iter(graph.opsets.items()))
    if (first_opset < _RESIZE_WITH_ROI) == (graph.opset < _RESIZE_WITH_ROI):
        return
    message = f"the importer takes the opset from the domain '{first_domain}', and reads this Resize's inputs wrongly"
    for node in context.nodes:
        if node.op == "Resize":
            findings.report_fault(faults.UNVALIDATED_OPSET, node, message, effect="fails")


def _check_inputs(context: ImportContext, findings: FindingCollector) -> None:
    graph = context.graph
    for name in graph.inputs:
        stored = graph.stored.get(name, UNKNOWN)
        if stored.shape is not None or not graph.readers(name):
            continue
        if context.profile.is_osrt:
            effect, outcome = _dynamic_input_in_osrt(context, name, stored.dims)
        else:
            effect, outcome = _dynamic_input_standalone(context, stored.dims or ())
        message = f"the input '{name}' is {format_shape(stored.dims)}; {outcome}"
        findings.report("dynamic-input", effect, None, message, "measured", cause=name)


def _dynamic_input_in_osrt(context: ImportContext, name: str, dims: tuple[Dim, ...] | None) -> tuple[Effect, str]:
    outcome = "TIDL offloads no node that a dynamic dim reaches"
    # A literal -1 passes the importer's test for dynamic dims.
    is_literal = dims is not None and all(isinstance(dim, int) for dim in dims)
    if is_literal and all(context.recorded[consumer.output].shape for consumer in context.graph.readers(name)):
        return "unknown", outcome
    return "warning", outcome


def _dynamic_input_standalone(context: ImportContext, dims: tuple[Dim, ...]) -> tuple[Effect, str]:
    outcome = "unless its config gives the sizes, the importer takes the first dynamic dim and all after it as 1"
    if len(dims) == 4 and _outgrows_one_pixel(context, dims):
        return "fails", f"{outcome}, which leaves an empty tensor"
    return "wrong", outcome


def _outgrows_one_pixel(context: ImportContext, dims: tuple[Dim, ...]) -> bool:
    """Whether an image input shrinks to one pixel, on which some window then does not fit."""
    if all(isinstance(dim, int) and dim > 0 for dim in dims[:3]):
        return False
    for node in context.nodes:
        if node.op in ("Conv", "MaxPool", "AveragePool"):
            sliding = window(context.as_read(node))
            if sliding is not None and sliding.extent[0] > 1 + sliding.begin[0] + sliding.end[0]:
                return True
    return False


def _check_quantization(context: ImportContext, findings: FindingCollector) -> None:
    if not context.has_quantizers:
        return
    if context.profile.options.prequantized is None:
        message = "the model has Q/DQ nodes, and is judged as pre-quantised; TIDL needs to be told so"
        findings.report_fault(faults.QUANTIZED_MODEL, None, message, effect="warning")
    elif not context.prequantized and not context.profile.is_osrt:
        message = "without pre-quantised mode the Q/DQ nodes are dropped, with any ReLU or clip that their ranges held"
        findings.report_fault(faults.QUANTIZED_MODEL, None, message, effect="wrong")
