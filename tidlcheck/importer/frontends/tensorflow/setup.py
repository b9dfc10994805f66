"""What the target makes of a TensorFlow model as a whole, and of its file."""

from tidlcheck.graph import format_shape
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.device import check_device


def check_setup(context: ImportContext, findings: FindingCollector) -> None:
    check_device(context.profile, findings)
    _check_file(context, findings)
    _check_inputs_and_outputs(context, findings)
    _check_unread_nodes(context, findings)


def _check_file(context: ImportContext, findings: FindingCollector) -> None:
    file = context.graph.native
    if file.freeze:
        message = "the model has variables, and TIDL reads only frozen graphs"
        advice = f"Freeze it, and then fix frozen.pb: {file.freeze}"
        findings.report_fault(faults.UNFROZEN_MODEL, None, message, evidence="source", help=advice)
    elif file.obstacles:
        message = f"{' and '.join(file.obstacles)}; TIDL reads a plain binary GraphDef"
        findings.report_fault(faults.GRAPH_FORM, None, message)


def _check_inputs_and_outputs(context: ImportContext, findings: FindingCollector) -> None:
    graph = context.graph
    limits = context.profile.release.limits
    for name in graph.inputs:
        if context.inferred.types[name].shape is None:
            shape = format_shape(graph.stored[name].dims)
            message = f"the shape of the input '{name}' is {shape}, so what hangs on sizes was not checked"
            advice = "Set the sizes with tidlcheck fix --input-shape."
            findings.report("dynamic-input", "unknown", None, message, "source", help=advice)
    for side, names, limit in (("inputs", graph.inputs, limits.inputs), ("outputs", graph.outputs, limits.outputs)):
        if len(names) > limit:
            message = f"the model has {len(names)} {side}; the limit is {limit}"
            findings.report("size-limit", "fails", None, message, "source")
    for name in graph.outputs:
        if name in graph.constants:
            message = f"the output '{name}' is a constant, which the importer bypasses"
            findings.report_fault(faults.CONSTANT_NODE, None, message, evidence="source")
    if not graph.inputs:
        message = "the graph has no Placeholder, so the importer finds no input"
        findings.report_fault(faults.CONSTANT_NODE, None, message, evidence="source")


def _check_unread_nodes(context: ImportContext, findings: FindingCollector) -> None:
    """The importer takes every node that nothing reads for an output."""
    graph = context.graph
    read = {name for node in graph.nodes for name in node.inputs}
    for name in graph.inputs:
        if name not in read:
            message = f"nothing reads the input '{name}', so the importer takes it for an output too"
            advice = "Remove that Placeholder."
            findings.report("dead-node", "unknown", None, message, "source", help=advice)
    unread = [name for name in graph.constants if name not in read and name not in graph.producers]
    if unread:
        message = f"nothing reads the constant '{unread[0]}', so the importer takes it for an output and bypasses it"
        findings.report_fault(faults.UNREAD_CONSTANT, None, message)
