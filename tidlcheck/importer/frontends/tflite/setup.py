"""What is said of a TFLite file as a whole: its soundness, and whether TI's runtime loads it."""

from tidlcheck.analysis.tflite.inference import SIZING_INPUTS
from tidlcheck.findings import finding
from tidlcheck.graph import format_shape
from tidlcheck.graph.tflite import CONVOLUTIONS, File, quantization
from tidlcheck.importer import faults
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.onnx.setup import check_device, check_lists
from tidlcheck.importer.frontends.onnx.soundness import bad_weights

_WITH_WEIGHTS = (*CONVOLUTIONS, "TRANSPOSE_CONV", "FULLY_CONNECTED", "PRELU")


def check_soundness(context: ImportContext) -> None:
    faults = [
        ("invalid-node", node, f"the model is invalid: {fault}") for node, fault in context.inferred.invalid.items()
    ]
    for node in context.nodes:
        if node.op in _WITH_WEIGHTS and (bad := bad_weights(context, node)):
            faults.append(("bad-weights", node, bad))
    context.findings += [finding(name, "fails", node, message, "documented") for name, node, message in faults]
    if not context.graph.was_sorted:
        message = "the model is invalid: its nodes are not in the order in which they can run"
        context.findings.append(finding("unsorted-nodes", "fails", None, message, "documented"))


def check_setup(context: ImportContext) -> None:
    check_device(context)
    check_lists(context)
    _inputs(context)
    _buffers(context)
    _quantization(context)
    if context.profile.is_osrt:
        _versions(context)
        _custom_operators(context)
        _dynamic_tensors(context)
    else:
        _names(context)


def _inputs(context: ImportContext) -> None:
    for name in context.graph.inputs:
        dims = context.graph.stored[name].dims or ()
        if None in dims[1:]:
            taken = format_shape(context.inferred.types[name].dims)
            unless = (
                "the input is resized before the delegate is applied"
                if context.profile.is_osrt
                else "its config gives the sizes"
            )
            message = f"the input '{name}' is {format_shape(dims)}; unless {unless}, TIDL imports it as {taken}"
            context.findings.append(finding("dynamic-input", "wrong", None, message, "source", cause=name))


def _buffers(context: ImportContext) -> None:
    """`Buffer.offset` is newer than the schema of TI's importer and of its runtime, which see an empty buffer."""
    count = sum(bool(constant.file) for constant in context.graph.constants.values())
    if not count:
        return
    message = f"{count} of its constants are stored behind the flatbuffer (Buffer.offset), "
    if context.profile.is_osrt:
        message += f"where TI's TFLite runtime {context.profile.release.tflite_runtime.version} does not look"
        context.report_fault(faults.EXTERNAL_DATA, None, message, evidence="inferred", effect="fails")
    else:
        context.report_fault(
            faults.EXTERNAL_DATA, None, f"{message}and the importer crashes on the empty buffers", effect="fails"
        )


def _quantization(context: ImportContext) -> None:
    graph, runtime = context.graph, context.profile.release.tflite_runtime
    if not any(quantization(graph, node.output) for node in context.nodes):
        return
    message = "the model is quantised, and TIDL turns its weights back into floats and quantises them again"
    if context.profile.target.device in runtime.requantizing_devices:
        advice = (
            "Give calibration frames, and expect other bits. Do not ask for scale type 3 or 4: this device lacks them."
        )
    else:
        option = "quantization_scale_type to 3" if context.profile.is_osrt else "quantizationStyle to 5"
        advice = (
            f"Give calibration frames; or, at 8 bits, keep the model's scales by setting {option}, "
            "with which the delegate leaves SOFTMAX and AVERAGE_POOL_2D to the CPU."
        )
    context.findings.append(finding("quantized-model", "warning", None, message, "documented", help=advice))


def _versions(context: ImportContext) -> None:
    file: File = context.graph.native
    runtime = context.profile.release.tflite_runtime
    for op, version in dict.fromkeys(file.versions):
        most = runtime.newest.get(op, 0)
        if op == "CUSTOM" or version <= most:
            continue
        message = f"TI's TFLite runtime {runtime.version} has no {op}"
        if most:
            message += f" of version {version} (the limit is {most})"
        advice = f"Convert with TensorFlow {runtime.version}, or without the feature that needs the newer version."
        context.findings.append(
            finding(
                "version-too-new",
                "fails",
                None,
                f"{message}, so it cannot load the file",
                runtime.evidence,
                help=advice,
            )
        )


def _custom_operators(context: ImportContext) -> None:
    runtime = context.profile.release.tflite_runtime
    for node in context.nodes:
        if node.op == "CUSTOM" and node.domain not in runtime.custom:
            message = f"TI's runtime has no kernel for the custom operator '{node.domain}', so it cannot run the file"
            context.report_fault(faults.UNLOADABLE_OPERATOR, node, message)


def _dynamic_tensors(context: ImportContext) -> None:
    graph = context.graph
    for node in context.nodes:
        sizes = filter(None, map(node.input, SIZING_INPUTS.get(node.op, ())))
        computed = [name for name in sizes if name not in graph.constants]
        # The runtime knows a SHAPE's result before it runs.
        if any(name not in graph.producers or graph.producers[name].op != "SHAPE" for name in computed):
            message = f"its size is computed, as '{computed[0]}'; the runtime then refuses to apply TI's delegate"
            context.report_fault(faults.DYNAMIC_TENSOR, node, message)


def _names(context: ImportContext) -> None:
    file: File = context.graph.native
    graph, taken = context.graph, set[str]()
    for name in (*graph.inputs, *graph.producers):
        written = file.tensors[name].name if name in file.tensors else name
        if not written or written in taken:
            message = "the importer links tensors by name, and this one's is " + ("repeated" if written else "empty")
            context.findings.append(finding("unsafe-name", "wrong", graph.producers.get(name), message, "source"))
        taken.add(written)
