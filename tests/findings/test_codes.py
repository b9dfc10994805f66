"""Every finding code is produced by a test: by a model of the corpus, or by its trigger here.

A trigger is a function of one flag. With True it must give its finding, and with False, the near miss, it must not.
"""

import platform
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from google.protobuf import text_format

import tidlcheck
from support import detectors, graphdefs, snapshots, tflite_models
from support.hazards import HAZARDS
from support.linting import lint
from support.models import Net
from support.toolchain import SUCCESS, saved, small, tools_folder
from tidlcheck.compilation.emulation import check_emulation
from tidlcheck.findings import codes
from tidlcheck.formats import read_model
from tidlcheck.target.settings import load_settings
from tidlcheck.toolchain.config.plan import CompileOptions, make_plan

IMAGE = (1, 4, 8, 8)
CONFIG = 'modelType = 2\ninputNetFile = "model.onnx"\noutputNetFile = net.bin\noutputParamsFile = io_\n'
SCALE, ZERO = np.float32(0.05), np.uint8(128)
TRIGGERS = {}


def trigger(function):
    """The function is named after its finding."""
    TRIGGERS[function.__name__.replace("_", "-")] = function
    return function


def start(*shape, opset=17, ir_version=7):
    net = Net(opset, ir_version)
    return net, net("Tanh", net.input(*(shape or IMAGE)))


def one(op, *operands, shape=IMAGE, opset=11, **attrs):
    net = Net(opset, ir_version=4 if opset < 11 else 7)
    net(op, net.input(*shape), *operands, **attrs)
    return net


def either(on, faulty, sound):
    return faulty if on else sound


# The model and its file


@trigger
def overrun_conv(on):
    net, x = start()
    net.conv(x, 4, 4, 2, pads=[1, 1, 1, 1] if on else [0, 0, 1, 1])
    return lint(net)


@trigger
def shapes_not_stored(on):
    return lint(small().model(shapes=not on))


@trigger
def external_data(on):
    onnx.save(small().model(), "model.onnx", save_as_external_data=on, size_threshold=0)
    return lint("model.onnx")


@trigger
def unsupported_device(on):
    return lint(small(), device=either(on, "am67a", "tda4vm"), release="11.2")


@trigger
def lost_batch(on):
    return lint(one("Relu", shape=(2, 4, 8, 8)), release=either(on, "8.1", "8.2"), flow="osrt")


@trigger
def batch_of_large_maps(on):
    return lint(one("Relu", shape=(2, 1, 448, either(on, 513, 512))), release="8.2")


@trigger
def reported_failure(on):
    return lint(one("Sigmoid"), release=either(on, "8.2", "8.6"))


@trigger
def dead_node(on):
    net, x = start()
    kept, other = net("Exp", x), net("Relu", x)
    return lint(net.model(kept) if on else net.model(kept, other))


@trigger
def unloadable_attribute(on):
    net = one("ReduceMax")
    if on:
        net.nodes[0].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    return lint(net)


@trigger
def not_judged(on):
    model = one("AveragePool", kernel_shape=[2, 2], strides=[2, 2]).model()
    model.graph.node[0].domain = "ours"
    model.opset_import.add(domain="ours", version=1)
    if on:
        del model.graph.node[0].attribute[:]
    return lint(model)


@trigger
def unknown_support(on):
    return lint(one("LeakyRelu", alpha=0.1, opset=9), release=either(on, "1.0", "11.2"))


@trigger
def unloadable_operator(on):
    data = tflite_models.converted("unrelated_custom")
    return tflite_models.lint(data.replace(b"AudioSpectrogram", b"OtherSpectrogram") if on else data)


def frozen():
    net = graphdefs.Frozen()
    return net, net("Relu", net.input(1, 6, 6, 4))


@trigger
def graph_form(on):
    net, _ = frozen()
    return graphdefs.lint(text_format.MessageToString(net.proto).encode() if on else net)


@trigger
def unfrozen_model(on):
    net, x = frozen()
    bias = net.input(4)
    if on:
        net.proto.node[-1].op = "VariableV2"
    net("BiasAdd", x, bias)
    return graphdefs.lint(net)


@trigger
def unread_constant(on):
    net, x = frozen()
    bias = net.const(net.weights(4))
    if not on:
        net("BiasAdd", x, bias)
    return graphdefs.lint(net)


# Operators


@trigger
def clip_range(on):
    return lint(one("Clip", either(on, 1e-3, 0.0), 1.0))


@trigger
def pow_exponent(on):
    return lint(one("Pow", [1.0, 2.0] if on else 2.0, shape=(1, 4, 8, 2)))


@trigger
def value_range(on):
    return lint(one("Pow", either(on, 128.0, 127.0)))


@trigger
def broadcast_overrun(on):
    net, x = start()
    net("Max", x, net.random(*either(on, (1, 1), (1,))))
    return lint(net)


@trigger
def operator_opset(on):
    return lint(one("Slice", [0], [2], [1], opset=either(on, 17, 11)), release="9.2")


@trigger
def pattern_only(on):
    return lint(one("Sqrt"), release=either(on, "10.0", "11.2"))


@trigger
def unvalidated_dilation(on):
    net, dilation = Net(9, 4), either(on, 8, 4)
    net.conv(net.input(1, 2, 32, 32), 2, 2, dilations=[dilation] * 2, pads=[dilation] * 4)
    return lint(net, release="1.0")


@trigger
def operand_signs(on):
    net = Net(11, 7)
    x = net.input(*IMAGE)
    net("MatMul", net("Softmax", x, axis=3) if on else x, net.input(*IMAGE))
    return lint(net, release="9.2")


@trigger
def tied_maxima(on):
    return lint(one("ArgMax", axis=1, keepdims=1), release=either(on, "11_00_06_00", "11_00_08_00"))


@trigger
def ignored_attribute(on):
    net = one("MaxPool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=int(on))
    return lint(net, release="9.2")


@trigger
def unread_slope(on):
    return lint(one("PRelu", np.full((4, 1, 1), 0.2, "float32")), release=either(on, "9.2", "11.2"))


# The partition


@trigger
def denied_node(on):
    return lint(small(), deny_types=[either(on, "Relu", "Tanh")])


@trigger
def unmatched_option(on):
    return lint(small(), deny_nodes=[either(on, "relu_1", "Relu_1")])


@trigger
def subgraph_split(on):
    net, x = start(1, 4)
    for _ in range(either(on, 864, 863)):
        x = net("Tanh", x)
    return lint(net, ort_optimizer="off")


@trigger
def runtime_optimizer(on):
    net, x = start(4, 6)
    net("Tanh", net("Add", net("MatMul", x, net.random(6, 6)), net("Tanh", net.input(4, 6))))
    return lint(net, ort_optimizer=either(on, None, "off"))


@trigger
def no_cpu_kernel(on):
    return lint(one("AveragePool", kernel_shape=[5, 5], opset=either(on, 19, 18)))


# Merges


@trigger
def leftover_pad(on):
    net = Net(9, 4)
    padded = net("Pad", net.input(*IMAGE), pads=[0, 0, 1, 1] * 2)
    net.conv(padded, 4, 4, strides=[either(on, 1, 2)] * 2, pads=[0] * 4)
    return lint(net, release="1.0")


@trigger
def missing_coefficients(on):
    net = Net(9, 4)
    net.conv(net(either(on, "Softplus", "Relu"), net.input(*IMAGE)), 4, 4)
    return lint(net, release="1.0")


@trigger
def split_heads(on):
    return tflite_models.lint(tflite_models.with_sound_anchors(either(on, "ssd-sigmoid-split_heads", "ssd-sigmoid")))


@trigger
def split_output(on):
    net, x = start()
    first, second = net("Split", x, axis=1, outputs=2)
    mean = net("ReduceMean", either(on, second, first), axes=[1], keepdims=1)
    return lint(net.model(mean, net("Exp", either(on, first, second))))


@trigger
def carried_over_crop(on):
    net, x = start()
    cropped = net("Exp", net("Pad", x, [0, 0, -1, 0, 0, 0, 1, 0]))
    net("Pad", cropped, either(on, [0, 0, 0, -1, 0, 0, 0, 1], [0, 0, -2, 0, 0, 0, 0, 1]))
    return lint(net)


@trigger
def batched_blocks(on):
    net, x = start(either(on, 2, 1), 4, 4, 6)
    net("DepthToSpace", net.conv(x, 4, 4), blocksize=2)
    return lint(net, flow="standalone")


@trigger
def shared_weighted_sum(on):
    net, x = start(1, 2, 5, 5)
    total = net("MatMul", net("Mul", x, net.random(5, 5)), np.full((5, 1), either(on, 1, 0.5), "float32"))
    return lint(net.model(total, net("Exp", x)))


@trigger
def patch_without_bias(on):
    net, x = start(1, 3, 8, 8)
    net.conv(x, 3, 4, 4, bias=not on, strides=[4, 4], pads=[0] * 4)
    return lint(net)


@trigger
def batch_of_vectors(on):
    net, x = start(3, 5, 6)
    net("MatMul", net.random(3, either(on, 1, 2), 5), x)
    return lint(net)


@trigger
def moved_input_batch(on):
    net = Net()
    x = net.input(either(on, 2, 1), 3, 4, 4)
    return lint(net.model(net.conv(x, 3, 3), net("Atan", net("Transpose", x, perm=[1, 0, 2, 3]))))


def requantized(net, x):
    return net("DequantizeLinear", net("QuantizeLinear", x, SCALE, ZERO), SCALE, ZERO)


@trigger
def unmerged_quantizer(on):
    net = Net()
    x = net.input(*IMAGE)
    outputs = [requantized(net, net.conv(requantized(net, x), 4, 4)) for _ in range(either(on, 2, 1))]
    return lint(net.model(*outputs), flow="standalone")


@trigger
def copied_dequantizer(on):
    net = Net()
    x = requantized(net, net.input(*IMAGE))
    return lint(net.model(*(requantized(net, net.conv(x, 4, 4)) for _ in range(either(on, 3, 2)))))


@trigger
def replaced_clamp(on):
    net = Net()
    requantized(net, net(either(on, "Relu", "Abs"), requantized(net, net.input(*IMAGE))))
    return lint(net)


@trigger
def integer_input(on):
    net = Net()
    net("Tanh", net("Cast", net.input(*IMAGE, dtype=either(on, "int32", "uint8")), to=1))
    return lint(net)


@trigger
def unlisted_output(on):
    net, x = start()
    first, second = net("Split", x, outputs=2, axis=1)
    return lint(net.model(second, *(net(op, first) for op in ("Tanh", "Sigmoid", "Abs")[: either(on, 3, 2)])))


@trigger
def repeated_output(on):
    net, x = start()
    return lint(net.model(x, net(either(on, "Selu", "Sigmoid"), x)))


@trigger
def shared_input(on):
    net = Net()
    x = net.input(*IMAGE)
    branch = net("Selu", net("Tanh", x))
    net("Add", *either(on, (branch, x), (x, branch)))
    return lint(net)


@trigger
def quantized_clip(on):
    net = Net()
    quantized = net("QuantizeLinear", net.input(*IMAGE), SCALE, ZERO)
    net("DequantizeLinear", net("Clip", quantized, np.uint8(0), np.uint8(either(on, 200, 255))), SCALE, ZERO)
    return lint(net)


# Quantisation


def hazard(build, settings):
    return lambda on: lint(build(on), **settings)


TRIGGERS |= {name: hazard(*case) for name, case in HAZARDS.items()}


@trigger
def slow_import(on):
    """Two initializers, of 592 bytes together. A model at the real limit would take seconds to build."""
    net = Net()
    net.conv(net.input(1, 4, 8, 8), 4, 4)
    with mock.patch("tidlcheck.importer.partition._SLOW_IMPORT_BYTES", either(on, 1183, 1184)):
        return lint(net)


@trigger
def carried_options(on):
    return lint(tidlcheck.fix(HAZARDS["clipped-weights"][0](on), config=False).model)


# An import config


def config_edit(old, new):
    def run(on):
        net = Net()
        net("Relu", net.conv(net.input(1, 3, 16, 24), 3, 4))
        saved(net, "model.onnx")
        text = CONFIG + "numParamBits = 8\ninWidth = 24\ninHeight = 16\ninNumChannels = 3\n"
        text += "outDataNamesList = t1\noutElementType = 0\ninData = model.onnx\n"
        text += "".join(f"{key} = model.onnx\n" for key in ("tidlStatsTool", "perfSimTool", "perfSimConfig"))
        assert old in text
        Path("import.cfg").write_text(text.replace(old, new) if on else text)
        return lint(None, import_config="import.cfg")

    return run


TRIGGERS |= {
    "config-syntax": config_edit("Bits = 8", "Bits = 8.0"),
    "ignored-entry": config_edit("Bits = 8", "Bits=8"),
    "config-value": config_edit("Bits = 8", "Bits = 17"),
    "model-type": config_edit("modelType = 2", "modelType = 3"),
    "config-size": config_edit("inWidth = 24", "inWidth = 25"),
    "config-name": config_edit("List = t1", "List = Relu_1"),
    "missing-file": config_edit("net.bin", "absent/net.bin"),
    "unsafe-path": config_edit("inData = model.onnx", 'inData = "my data.txt"'),
    "forced-output-type": config_edit("outElementType = 0", "outElementType = 1"),
}


# A detector's meta-architecture file


def prototxt_edit(old, new):
    def run(on):
        model, path = detectors.yolo(5), Path("job/meta_arch.prototxt")
        tidlcheck.write_config(model, "job", config=False)
        assert old in path.read_text()
        edited = Path("edited.prototxt")
        edited.write_text(path.read_text().replace(old, new, 1) if on else path.read_text())
        return lint(model, meta_arch=edited)

    return run


TRIGGERS |= {
    "meta-arch-syntax": prototxt_edit("in_width", "in_widht"),
    "meta-arch-head": prototxt_edit('input: "t', 'input: "Conv_'),
    "meta-arch-size": prototxt_edit("num_classes: 4", "num_classes: 5"),
    "meta-arch-outputs": prototxt_edit("output: ", 'output: "more" output: '),
    "meta-arch-boxes": prototxt_edit("CODE_TYPE_YOLO_V5", "CENTER_SIZE_EXP"),
}


@trigger
def replaced_tail(on):
    return tidlcheck.write_config(detectors.yolo(5), "job", detector=either(on, None, "none"), config=False).report


# An importer's log

STARTED = "| TIDL Tools Version | 11_02_04_00 |\nTIDL network file : net.bin\n"
PARSED = "=== [Parsing Started] ===\n| C7x | 2 | 1 |\n| CPU | {} | x |\n"
CLEAN = f"{STARTED}{SUCCESS}\n"


def log_of(text, clean=CLEAN):
    return lambda on: tidlcheck.log(text=either(on, text, clean), config=False)


def log_with(line):
    return log_of(f"{STARTED}{line}\n{SUCCESS}\n")


TRIGGERS |= {
    "import-error": log_of(STARTED + "[TIDL Import]  ERROR: it broke - Failed in function: main -- [a.cpp, 1]\n"),
    "importer-crash": log_of(STARTED + "Segmentation fault (core dumped)\n"),
    "refused-node": log_of(PARSED.format(1) + "| Node | Node Name | Reason |\n-----\n| MaxPool | p | too large |\n"),
    "leftover-layer": log_with("ERROR : [TIDL_PadLayer] should be removed in import process."),
    "broken-graph": log_with("Error in topologically sorting the network"),
    "not-calibrated": log_with("Couldn't open inData file: a.txt , Skipping"),
    "not-compiled": log_with("Couldn't open perfSimTool. Skipping Performance Simulation."),
    "unvalidated-layer": log_with("WARNING: [TIDL_ConvolutionLayer] Paramater is not validated."),
    "quantization-risk": log_with("Weight Scale Clipped"),
    "cpu-nodes": log_of(PARSED.format(1) + SUCCESS, PARSED.format(0) + SUCCESS),
    "no-outcome": log_of(STARTED),
    "bad-option": log_with("ERROR : artifacts_folder is not empty"),
    "release-mismatch": log_with("Verify OpenVX graph failed"),
    "neutral-scale": log_with(
        "Batch Norm Layer n's coeff cannot be found, Random bias will be generated only for evaluation"
    ),
    "calibration-hang": log_of(PARSED.format(0) + "===== [Quantization & Calibration for subgraph_0 Started] =====\n"),
    "board-run": log_of("libtidl_onnxrt_EP loaded\n"),
    "board-error": log_of("IPC: ERROR: no channel\n"),
    "crash-after-import": log_of(CLEAN + "\nfree(): invalid pointer\n"),
    "no-meta-arch": log_with("Running post processing in ARM mode"),
    "lost-output": log_with("Couldn't find corresponding ioBuf tensor"),
}


@trigger
def unlogged_fault(on):
    net, x = start()
    net.conv(net.batch_norm(x, 4), 4, 4, kernel=either(on, 3, 1))
    return tidlcheck.log(text=CLEAN, model=net.model(), config=False)


# The installation, an import and its artefacts


def imported(net, **options):
    if sys.platform != "linux":
        pytest.skip("TI's importer runs on Linux only")
    tools = tools_folder(Path("tools").resolve(), ("say", STARTED), ("write", None), ("say", SUCCESS))
    return tidlcheck.run_import(net.model(), "job", tools=tools, config=False, **options)


@trigger
def unverified_fix(on):
    with mock.patch.dict(sys.modules, {"onnxruntime": None}):
        return imported(one("MaxPool", kernel_shape=[5, 5], pads=[2] * 4), require_verified=on).report


@trigger
def stale_artifacts(on):
    imported(small())
    if on:
        with open("job/import.cfg", "a") as config:
            config.write("numParamBits = 16\n")
    return tidlcheck.doctor(artifacts="job/artifacts", flow="standalone", config=False)


def emulated(change):
    """As if TI's emulation had given the simulation's results, or these changed."""
    model, frames = small().model(), np.random.default_rng(0).normal(size=(2, 1, 3, 16, 24)).astype("float32")
    settings = load_settings(config=False, calibration_iterations=1)
    plan = make_plan(read_model(model), settings.profile, CompileOptions(calibration=[frames]))
    arrays = tidlcheck.simulate(model, frames, calibration_iterations=1, config=False).arrays
    return plan, {0: {name: change(values[0]) for name, values in arrays.items()}}


TRIGGERS |= {
    "emulation-differs": lambda on: check_emulation(*emulated(either(on, np.negative, np.copy)), None),
    "poor-accuracy": lambda on: check_emulation(*emulated(np.copy), either(on, 60, 20)),
}


def installation(**options):
    return tidlcheck.doctor(tools=Path("tools").resolve(), config=False, **options)


def missing_tool(on):
    folder = tools_folder(Path("tools"))
    if on:
        (folder / "ti_cnnperfsim.out").unlink()
    return installation(flow="standalone")


TRIGGERS["tools-folder"] = missing_tool


@trigger
def wrong_runtime(on):
    """The tests have the stock runtime, and the stand-alone importer needs none."""
    return installation(flow=either(on, "osrt", "standalone"))


@trigger
def unfit_processor(on):
    with (
        mock.patch.multiple(platform, system=lambda: "Linux", machine=lambda: either(on, "aarch64", "x86_64")),
        mock.patch.dict("os.environ", TIDL_RT_AVX_REF="0"),
    ):
        return installation()


def artifacts(nodes, has_network=True):
    """One subgraph of so many nodes, against the three of `small`."""
    Path("allowedNode.txt").write_text("".join(f"{number}\n" for number in (1, nodes, *range(nodes))))
    Path("onnxrtMetaData.txt").write_text("0:subGraphName=subgraph_0\n")
    Path("subgraph_0_tidl_io_1.bin").write_text("binary")
    if has_network:
        Path("subgraph_0_tidl_net.bin").write_text("binary")
    return tidlcheck.doctor(artifacts=".", model=small().model(), ort_optimizer="off", config=False)


TRIGGERS |= {
    "incomplete-artifacts": lambda on: artifacts(3, has_network=not on),
    "placement-differs": lambda on: artifacts(either(on, 2, 3)),
}


@pytest.mark.parametrize("on", [True, False], ids=["trigger", "near-miss"])
@pytest.mark.parametrize("name", TRIGGERS)
def test_a_trigger_gives_its_finding_and_its_near_miss_does_not(name, on, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    findings = TRIGGERS[name](on).findings
    assert (name in {finding.name for finding in findings}) == on, [(f.name, f.message) for f in findings]


def test_every_code_is_in_a_snapshot_or_has_a_trigger():
    held = snapshots.codes_held()
    assert [name for name, code in codes().items() if code.code not in held and name not in TRIGGERS] == []
