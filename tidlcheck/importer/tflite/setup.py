"""What is said of a TFLite file as a whole: its soundness, and whether TI's runtime loads it."""

from tidlcheck.analysis.tflite.inference import SIZING_INPUTS
from tidlcheck.findings import finding
from tidlcheck.graph import format_shape
from tidlcheck.graph.tflite import CONVOLUTIONS, File, quantization
from tidlcheck.importer.setup import check_device, check_lists
from tidlcheck.importer.soundness import bad_weights
from tidlcheck.importer.subject import Subject

_WITH_WEIGHTS = (*CONVOLUTIONS, "TRANSPOSE_CONV", "FULLY_CONNECTED", "PRELU")


def check_soundness(subject: Subject) -> None:
    faults = [("invalid-node", node, f"the model is invalid: {fault}") for node, fault in subject.truth.invalid.items()]
    for node in subject.nodes:
        if node.op in _WITH_WEIGHTS and (bad := bad_weights(subject, node)):
            faults.append(("bad-weights", node, bad))
    subject.findings += [finding(name, "fails", node, message, "documented") for name, node, message in faults]
    if not subject.graph.was_sorted:
        message = "the model is invalid: its nodes are not in the order in which they can run"
        subject.findings.append(finding("unsorted-nodes", "fails", None, message, "documented"))


def check_setup(subject: Subject) -> None:
    check_device(subject)
    check_lists(subject)
    _inputs(subject)
    _buffers(subject)
    _quantization(subject)
    if subject.profile.is_osrt:
        _versions(subject)
        _custom_operators(subject)
        _dynamic_tensors(subject)
    else:
        _names(subject)


def _inputs(subject: Subject) -> None:
    for name in subject.graph.inputs:
        dims = subject.graph.stored[name].dims or ()
        if None in dims[1:]:
            taken = format_shape(subject.truth.types[name].dims)
            unless = (
                "the input is resized before the delegate is applied"
                if subject.profile.is_osrt
                else "its config gives the sizes"
            )
            message = f"the input '{name}' is {format_shape(dims)}; unless {unless}, TIDL imports it as {taken}"
            subject.findings.append(finding("dynamic-input", "wrong", None, message, "source", cause=name))


def _buffers(subject: Subject) -> None:
    """`Buffer.offset` is newer than the schema of TI's importer and of its runtime, which see an empty buffer."""
    count = sum(bool(constant.file) for constant in subject.graph.constants.values())
    if not count:
        return
    message = f"{count} of its constants are stored behind the flatbuffer (Buffer.offset), "
    if subject.profile.is_osrt:
        message += f"where TI's TFLite runtime {subject.profile.release.tflite_runtime.version} does not look"
        subject.report_fault("external-data", "fails", None, message, evidence="inferred")
    else:
        subject.report_fault("external-data", "fails", None, f"{message}and the importer crashes on the empty buffers")


def _quantization(subject: Subject) -> None:
    graph, runtime = subject.graph, subject.profile.release.tflite_runtime
    if not any(quantization(graph, node.output) for node in subject.nodes):
        return
    message = "the model is quantised, and TIDL turns its weights back into floats and quantises them again"
    if subject.profile.target.device in runtime.requantizing_devices:
        advice = (
            "Give calibration frames, and expect other bits. Do not ask for scale type 3 or 4: this device lacks them."
        )
    else:
        option = "quantization_scale_type to 3" if subject.profile.is_osrt else "quantizationStyle to 5"
        advice = (
            f"Give calibration frames; or, at 8 bits, keep the model's scales by setting {option}, "
            "with which the delegate leaves SOFTMAX and AVERAGE_POOL_2D to the CPU."
        )
    subject.findings.append(finding("quantized-model", "warning", None, message, "documented", help=advice))


def _versions(subject: Subject) -> None:
    file: File = subject.graph.native
    runtime = subject.profile.release.tflite_runtime
    for op, version in dict.fromkeys(file.versions):
        most = runtime.newest.get(op, 0)
        if op == "CUSTOM" or version <= most:
            continue
        message = f"TI's TFLite runtime {runtime.version} has no {op}"
        if most:
            message += f" of version {version} (the limit is {most})"
        advice = f"Convert with TensorFlow {runtime.version}, or without the feature that needs the newer version."
        subject.findings.append(
            finding(
                "version-too-new",
                "fails",
                None,
                f"{message}, so it cannot load the file",
                runtime.evidence,
                help=advice,
            )
        )


def _custom_operators(subject: Subject) -> None:
    runtime = subject.profile.release.tflite_runtime
    for node in subject.nodes:
        if node.op == "CUSTOM" and node.domain not in runtime.custom:
            message = f"TI's runtime has no kernel for the custom operator '{node.domain}', so it cannot run the file"
            subject.report_fault("unloadable-operator", "fails", node, message)


def _dynamic_tensors(subject: Subject) -> None:
    graph = subject.graph
    for node in subject.nodes:
        sizes = filter(None, map(node.input, SIZING_INPUTS.get(node.op, ())))
        computed = [name for name in sizes if name not in graph.constants]
        # The runtime knows a SHAPE's result before it runs.
        if any(name not in graph.producers or graph.producers[name].op != "SHAPE" for name in computed):
            message = f"its size is computed, as '{computed[0]}'; the runtime then refuses to apply TI's delegate"
            subject.report_fault("dynamic-tensor", "fails", node, message)


def _names(subject: Subject) -> None:
    file: File = subject.graph.native
    graph, taken = subject.graph, set[str]()
    for name in (*graph.inputs, *graph.producers):
        written = file.tensors[name].name if name in file.tensors else name
        if not written or written in taken:
            message = "the importer links tensors by name, and this one's is " + ("repeated" if written else "empty")
            subject.findings.append(finding("unsafe-name", "wrong", graph.producers.get(name), message, "source"))
        taken.add(written)
