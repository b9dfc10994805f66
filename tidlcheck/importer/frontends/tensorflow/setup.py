"""What is wrong with a TensorFlow model as a whole, or with its file."""

from tidlcheck.findings import Effect, finding
from tidlcheck.graph import format_shape
from tidlcheck.importer import faults
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.soundness import bad_weights

_WITH_WEIGHTS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "BiasAdd", "FusedBatchNorm", "FusedBatchNormV3")


def check_soundness(context: ImportContext) -> None:
    for node, fault in context.inferred.invalid.items():
        context.findings.append(finding("invalid-node", "fails", node, f"the model is invalid: {fault}", "documented"))
    for node in context.nodes:
        if node.op in _WITH_WEIGHTS and (bad := bad_weights(context, node)):
            context.findings.append(finding("bad-weights", "fails", node, bad, "documented"))


def check_file(context: ImportContext) -> None:
    graph, limits = context.graph, context.profile.release.limits
    source = graph.native

    def report(name: str, effect: Effect, message: str, help: str | None = None) -> None:
        context.findings.append(finding(name, effect, None, message, "source", help=help))

    if source.freeze:
        message = "the model has variables, and TIDL reads only frozen graphs"
        context.report_fault(
            faults.UNFROZEN_MODEL, None, message, help=f"Freeze it, and then fix frozen.pb: {source.freeze}"
        )
    elif source.obstacles:
        message = f"{' and '.join(source.obstacles)}; TIDL reads a plain binary GraphDef"
        context.report_fault(faults.GRAPH_FORM, None, message)
    for name in graph.inputs:
        if context.inferred.types[name].shape is None:
            shape = format_shape(graph.stored[name].dims)
            message = f"the shape of the input '{name}' is {shape}, so what hangs on sizes was not checked"
            report("dynamic-input", "unknown", message, "Set the sizes with tidlcheck fix --input-shape.")
    for what, names, most in (("inputs", graph.inputs, limits.inputs), ("outputs", graph.outputs, limits.outputs)):
        if len(names) > most:
            report("size-limit", "fails", f"the model has {len(names)} {what}; the limit is {most}")
    for name in (name for name in graph.outputs if name in graph.constants):
        report("constant-node", "fails", f"the output '{name}' is a constant, which the importer bypasses")
    if not graph.inputs:
        report("constant-node", "fails", "the graph has no Placeholder, so the importer finds no input")
    read = {name for node in graph.nodes for name in node.inputs}
    for name in (name for name in graph.inputs if name not in read):
        message = f"nothing reads the input '{name}', so the importer takes it for an output too"
        report("dead-node", "unknown", message, "Remove that Placeholder.")
    if unread := [name for name in graph.constants if name not in read and name not in graph.producers]:
        message = f"nothing reads the constant '{unread[0]}', so the importer takes it for an output and bypasses it"
        context.report_fault(faults.UNREAD_CONSTANT, None, message)
