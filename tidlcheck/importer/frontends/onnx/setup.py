"""What the target makes of the file as a whole, before it looks at any node."""

from tidlcheck.checks.registry import listing
from tidlcheck.findings import Effect, finding
from tidlcheck.graph import UNKNOWN, Dim, Node, format_shape
from tidlcheck.graph.views import window
from tidlcheck.importer import faults
from tidlcheck.importer.context import ImportContext


def check_setup(context: ImportContext) -> None:
    check_device(context)
    _versions(context)
    _inputs(context)
    _quantization(context)
    check_lists(context)


def check_device(context: ImportContext) -> None:
    profile = context.profile
    title, table = profile.device.title, profile.release.devices
    if not profile.device.accelerator:
        effect: Effect = "partial" if profile.is_osrt else "fails"
        message = f"{title} has no accelerator, so everything runs on the CPU"
        context.findings.append(finding("unsupported-device", effect, None, message, profile.device.evidence))
    elif profile.target.device not in table.supported:
        message = f"release {profile.target.release} does not support {title}; judged by the rules in its importer"
        context.findings.append(finding("unsupported-device", "warning", None, message, table.evidence))


def _versions(context: ImportContext) -> None:
    graph, versions = context.graph, context.profile.release.versions
    limits = (("IR version", graph.ir_version, versions.max_ir), ("opset", graph.opset, versions.max_opset))
    if versions.documented_opsets and graph.opset not in versions.documented_opsets:
        message = f"the opset is {graph.opset}; this release is meant for {listing(versions.documented_opsets)}"
        context.findings.append(finding("unvalidated-opset", "warning", None, message, versions.evidence))
    if context.profile.is_osrt:
        if too_new := [f"{what} {seen} (the limit is {most})" for what, seen, most in limits if seen > most]:
            message = f"TI's ONNX Runtime {versions.runtime} cannot load a file of {' and '.join(too_new)}"
            context.findings.append(finding("version-too-new", "fails", None, message, versions.evidence))
        for node in context.nodes:
            for name, value in node.attrs.items() if not node.domain else ():
                if value == () or ((node.op, name) == ("Resize", "axes") and min(value) < 0):
                    message = (
                        f"its attribute {name} is {list(value)}, with which TI's ONNX Runtime cannot load the file"
                    )
                    context.report_fault(faults.UNLOADABLE_ATTRIBUTE, node, message)
        return
    if graph.opset > versions.standalone_opset and not versions.documented_opsets:
        message = f"the opset is {graph.opset}; above {versions.standalone_opset} the importer warns and goes on"
        context.report_fault(faults.UNVALIDATED_OPSET, None, message)
    domain, taken = next(iter(graph.opsets.items()))
    if (taken < 11) != (graph.opset < 11):
        for node in context.nodes:
            if node.op == "Resize":
                message = (
                    f"the importer takes the opset from the domain '{domain}', and reads this Resize's inputs wrongly"
                )
                context.report_fault(faults.UNVALIDATED_OPSET, node, message, effect="fails")


def _inputs(context: ImportContext) -> None:
    graph = context.graph
    for name in graph.inputs:
        stored = graph.stored.get(name, UNKNOWN)
        if stored.shape is not None or not graph.readers(name):
            continue
        message = f"the input '{name}' is {format_shape(stored.dims)}"
        effect: Effect = "wrong"
        if context.profile.is_osrt:
            # A literal -1 passes the importer's test for open dims.
            literal = stored.dims is not None and all(isinstance(dim, int) for dim in stored.dims)
            effect = (
                "unknown"
                if literal and all(context.recorded[r.output].shape for r in graph.readers(name))
                else "warning"
            )
            message += "; TIDL offloads no node that an open dim reaches"
        else:
            message += (
                "; unless its config gives the sizes, the importer takes the first open dim and all after it as 1"
            )
            if len(stored.dims or ()) == 4 and _outgrows_one_pixel(context, stored.dims or ()):
                effect, message = "fails", f"{message}, which leaves an empty tensor"
        context.findings.append(finding("dynamic-input", effect, None, message, "measured", cause=name))


def _outgrows_one_pixel(context: ImportContext, dims: tuple[Dim, ...]) -> bool:
    """Whether an image input shrinks to one pixel, on which some window then does not fit."""
    if all(isinstance(dim, int) and dim > 0 for dim in dims[:3]):
        return False
    windows = (window(context.as_read(node)) for node in context.nodes if node.op in ("Conv", "MaxPool", "AveragePool"))
    return any(seen is not None and seen.extent[0] > 1 + seen.begin[0] + seen.end[0] for seen in windows)


def _quantization(context: ImportContext) -> None:
    if not context.has_quantizers:
        return
    if context.profile.options.prequantized is None:
        message = "the model has Q/DQ nodes, and is judged as pre-quantised; TIDL needs to be told so"
        context.report_fault(faults.QUANTIZED_MODEL, None, message, effect="warning")
    elif not context.prequantized and not context.profile.is_osrt:
        message = "without pre-quantised mode the Q/DQ nodes are dropped, with any ReLU or clip that their ranges held"
        context.report_fault(faults.QUANTIZED_MODEL, None, message, effect="wrong")


def check_lists(context: ImportContext) -> None:
    options = context.profile.options
    listed = {"deny_types": options.deny_types, "deny_nodes": options.deny_nodes, "allow_nodes": options.allow_nodes}
    for option, names in listed.items():
        if not names:
            continue
        by_type = option == "deny_types"
        present = {name for node in context.nodes for name in (type_names(node) if by_type else (node.label,))}
        unmatched = [name for name in names if name not in present or not is_listable(name)]
        if not context.profile.is_osrt:
            message = f"the stand-alone importer has no {option}; it is not applied"
        elif unmatched:
            message = f"{option} matches nothing with {', '.join(map(repr, unmatched))}"
            message += "" if all(map(is_listable, unmatched)) else "; TIDL cannot list a name with a comma or space"
        else:
            continue
        context.findings.append(finding("unmatched-option", "note", None, message, "source"))


def type_names(node: Node) -> tuple[str, ...]:
    """What a deny list may call the node's operator. TI's list for TFLite takes the builtin's number."""
    return (node.op, str(node.attrs["builtin_code"])) if "builtin_code" in node.attrs else (node.op,)


def is_listable(name: str) -> bool:
    return "," not in name and " " not in name
