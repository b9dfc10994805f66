"""`lint` against the recorded verdicts of TI's importer, and against the snapshots of its own findings."""

import zlib

import onnx
import pytest

from support import snapshots
from support.corpus import ARCHIVES, models, recordings
from support.linting import in_float, lint
from support.recordings import agrees

OSRT, STANDALONE = "osrt/tda4vm/8", "standalone/tda4vm/8"
OTHER_TARGETS = ("osrt/am62a/8", "osrt/am62a/16", "osrt/tda4vm/16")

# An older `onnx` cannot tell whether this node is valid, so lint calls it unknown there.
NEED_OPSET_20 = ("op-GridSample-grid_sample-p001",)
# Each must go on disagreeing, so that this list cannot outlive its reasons.
DISAGREEMENTS = {
    "valid, though recorded among the broken: zero weights, zero variance, a float16 grid": {
        "broken-parameter-p034": (OSRT, STANDALONE, *OTHER_TARGETS),
        "broken-parameter-p047": (OSRT, STANDALONE, *OTHER_TARGETS),
        "broken-operand-p004": (OSRT, *OTHER_TARGETS),
    },
    "TIDL computes something else, which the recording's one input did not show": {
        "constants-routed-p078": (STANDALONE,),
        "constants-routed-p080": (STANDALONE,),
        "op-LayerNormalization-layer_norm-k000": (STANDALONE,),
        "op-PRelu-prelu-k011": (STANDALONE,),
        "op-PRelu-prelu-p000": (STANDALONE,),
        "op-Pad-pad-r009": (STANDALONE,),
    },
    "TIDL adds uninitialised memory as a bias, which held nothing when it was recorded": {
        "op-Conv-conv2d-p118": (STANDALONE,)
    },
    "TIDL loses the epsilon, which is too small to have shown on the recording's input": {
        "S15-miss-norm-mul-square": (OSRT, STANDALONE)
    },
    "an Add of int32 inputs gives zeros, which the recording's one input did not show": {
        "partition-random_dag-r089": (OSRT,)
    },
    "it compiles, but inference loses the outputs whose names hold commas": {"graph-names-p013": (OSRT,)},
    "a subgraph of Q/DQ nodes alone; the two of these that were tried at 8 bits failed": {
        "op-DequantizeLinear-quantization-p000": (OSRT,),
        "op-DequantizeLinear-quantization-p003": (OSRT,),
        "op-QuantizeLinear-quantization-k000": (OSRT,),
        "op-QuantizeLinear-quantization-k001": (OSRT,),
        "op-QuantizeLinear-quantization-r000": (OSRT,),
        "pattern-qdq-k004": (OSRT,),
        "pattern-qdq-k005": (OSRT,),
    },
    "129 outputs overrun a table of 128; that it imported once is no promise": {"graph-many_ends-p008": (STANDALONE,)},
    "not modelled: an Expand of a constant by a variable shape is accepted, and then fails": {
        "op-Expand-expand-k008": (OSRT, *OTHER_TARGETS)
    },
}

RECORDED = [
    *((archive, OSRT) for archive in ARCHIVES if archive != "tensorflow"),
    *((archive, STANDALONE) for archive in ARCHIVES),
    *(("probes", profile) for profile in OTHER_TARGETS),
]

# Nothing is recorded for these, so their snapshots show sameness only. Each has the archives that it can read.
SAMPLES = {
    "optimizer-on": (ARCHIVES[:4], {"shape_inference": True, "ort_optimizer": "on"}),
    "release-9.2": (ARCHIVES[:5], {"release": "9.2"}),
    "release-1.0": (ARCHIVES, {"release": "1.0"}),
}


def snapshot_name(archive, profile):
    return f"{archive}-{profile.replace('/', '-')}"


def is_right(archive, name, recorded, report):
    report = in_float(report)
    if archive == "tensorflow" and recorded["verdict"] == "undefined":
        return report.verdict in ("unknown", "fails")
    return agrees({"family": name.partition("-")[0]}, recorded, report)


@pytest.mark.parametrize(("archive", "profile"), RECORDED)
def test_lint_agrees_with_the_importer_and_the_snapshot(archive, profile):
    flow, device, bits = profile.split("/")
    settings = {"flow": flow, "device": device, "release": "11.2", "bits": int(bits)}
    if flow == "osrt" and archive != "tflite":
        settings |= {"shape_inference": True, "ort_optimizer": "off"}
    if device != "tda4vm":
        # It would be on every line of the snapshot.
        settings["ignore"] = ["unsupported-device"]
    recorded = recordings(archive)[profile]
    left_out = NEED_OPSET_20 if onnx.defs.onnx_opset_version() < 20 else ()
    reports = {name: lint(models(archive)[name], **settings) for name in recorded if name not in left_out}
    assert len(reports) > 100

    disagreeing = {name for name, report in reports.items() if not is_right(archive, name, recorded[name], report)}
    listed = {name for names in DISAGREEMENTS.values() for name, profiles in names.items() if profile in profiles}
    base = snapshot_name(archive, OSRT) if profile in OTHER_TARGETS else None
    try:
        assert disagreeing == listed & set(reports)
    finally:
        # Its diff shows why a verdict has changed.
        snapshots.assert_matches(snapshot_name(archive, profile), reports, base, left_out)


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_keeps_its_findings(sample):
    archives, settings = SAMPLES[sample]
    reports = {}
    for archive in archives:
        for name, model in models(archive).items():
            # By name, so that a new model does not change which others are drawn.
            if zlib.crc32(name.encode()) % 8 == 0:
                reports[f"{archive}/{name}"] = lint(model, **settings)
    assert len(reports) > 100
    snapshots.assert_matches(f"sample-{sample}", reports)


def test_every_model_has_a_recording_and_every_snapshot_a_test():
    for archive in ARCHIVES:
        assert {name for recorded in recordings(archive).values() for name in recorded} == set(models(archive))
    known = {name for archive in ARCHIVES for name in models(archive)}
    assert {name for names in DISAGREEMENTS.values() for name in names} <= known
    tested = {snapshot_name(*case) for case in RECORDED} | {f"sample-{sample}" for sample in SAMPLES}
    assert {path.stem for path in snapshots.FOLDER.glob("*.tsv")} == tested
