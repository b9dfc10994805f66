"""What the target makes of a TFLite file as a whole, and whether TI's runtime loads it."""

from tidlcheck.analysis.tflite.inference import SIZING_INPUTS
from tidlcheck.graph import format_shape
from tidlcheck.graph.tflite import File, quantization
from tidlcheck.importer import faults
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.batches import check_batch
from tidlcheck.importer.frontends.deny_lists import check_lists
from tidlcheck.importer.frontends.device import check_device


def check_setup(context: ImportContext, findings: FindingCollector) -> None:
    check_device(context.profile, findings)
    check_lists(context, findings)
    _check_inputs(context, findings)
    check_batch(context, findings)
    _check_buffers(context, findings)
    _check_quantization(context, findings)
    if context.profile.is_osrt:
        _check_versions(context, findings)
        _check_custom_operators(context, findings)
        _check_dynamic_tensors(context, findings)
    else:
        _check_names(context, findings)


def _check_inputs(context: ImportContext, findings: FindingCollector) -> None:
    if context.profile.is_osrt:
        remedy = "the input is resized before the delegate is applied"
    else:
        remedy = "its config gives the sizes"
    for name in context.graph.inputs:
        dims = context.graph.stored[name].dims or ()
        if None in dims[1:]:
            imported = format_shape(context.inferred.types[name].dims)
            message = f"the input '{name}' is {format_shape(dims)}; unless {remedy}, TIDL imports it as {imported}"
            findings.report("dynamic-input", "wrong", None, message, "source", cause=name)


def _check_buffers(context: ImportContext, findings: FindingCollector) -> None:
    """`Buffer.offset` is newer than the schema of TI's importer and of its runtime, which see an empty buffer."""
    count = sum(1 for constant in context.graph.constants.values() if constant.file)
    if not count:
        return
    message = f"{count} of its constants are stored behind the flatbuffer (Buffer.offset), "
    if context.profile.is_osrt:
        message += f"where TI's TFLite runtime {context.profile.release.tflite_runtime.version} does not look"
        findings.report_fault(faults.EXTERNAL_DATA, None, message, effect="fails", evidence="inferred")
    else:
        message += "and the importer crashes on the empty buffers"
        findings.report_fault(faults.EXTERNAL_DATA, None, message, effect="fails")


def _check_quantization(context: ImportContext, findings: FindingCollector) -> None:
    profile = context.profile
    if not any(quantization(context.graph, node.output) for node in context.nodes):
        return
    message = "the model is quantised, and TIDL turns its weights back into floats and quantises them again"
    if profile.target.device in profile.release.tflite_runtime.requantizing_devices:
        advice = (
            "Give calibration frames, and expect other bits. Do not ask for scale type 3 or 4: this device lacks them."
        )
    else:
        option = "quantization_scale_type to 3" if profile.is_osrt else "quantizationStyle to 5"
        advice = (
            f"Give calibration frames; or, at 8 bits, keep the model's scales by setting {option}, "
            "with which the delegate leaves SOFTMAX and AVERAGE_POOL_2D to the CPU."
        )
    findings.report("quantized-model", "warning", None, message, "documented", help=advice)


def _check_versions(context: ImportContext, findings: FindingCollector) -> None:
    file: File = context.graph.native
    runtime = context.profile.release.tflite_runtime
    for op, version in dict.fromkeys(file.versions):
        newest = runtime.newest.get(op, 0)
        if op == "CUSTOM" or version <= newest:
            continue
        message = f"TI's TFLite runtime {runtime.version} has no {op}"
        if newest:
            message += f" of version {version} (the limit is {newest})"
        message += ", so it cannot load the file"
        advice = f"Convert with TensorFlow {runtime.version}, or without the feature that needs the newer version."
        findings.report("version-too-new", "fails", None, message, runtime.evidence, help=advice)


def _check_custom_operators(context: ImportContext, findings: FindingCollector) -> None:
    runtime = context.profile.release.tflite_runtime
    for node in context.nodes:
        if node.op == "CUSTOM" and node.domain not in runtime.custom:
            message = f"TI's runtime has no kernel for the custom operator '{node.domain}', so it cannot run the file"
            findings.report_fault(faults.UNLOADABLE_OPERATOR, node, message)


def _check_dynamic_tensors(context: ImportContext, findings: FindingCollector) -> None:
    graph = context.graph
    for node in context.nodes:
        sizes = [node.input(index) for index in SIZING_INPUTS.get(node.op, ())]
        computed = [name for name in sizes if name and name not in graph.constants]
        # The runtime knows a SHAPE's result before it runs.
        if any(name not in graph.producers or graph.producers[name].op != "SHAPE" for name in computed):
            message = f"its size is computed, as '{computed[0]}'; the runtime then refuses to apply TI's delegate"
            findings.report_fault(faults.DYNAMIC_TENSOR, node, message)


def _check_names(context: ImportContext, findings: FindingCollector) -> None:
    graph = context.graph
    file: File = graph.native
    taken: set[str] = set()
    for name in (*graph.inputs, *graph.producers):
        in_file = file.tensors[name].name if name in file.tensors else name
        if not in_file or in_file in taken:
            flaw = "repeated" if in_file else "empty"
            message = f"the importer links tensors by name, and this one's is {flaw}"
            findings.report("unsafe-name", "wrong", graph.producers.get(name), message, "source")
        taken.add(in_file)
