"""`lint` against the recorded verdicts of TI's importer."""

import json
import tarfile
from functools import cache
from pathlib import Path

import onnx
import pytest

from support.linting import lint
from support.recordings import agrees

CORPUS = Path(__file__).parent.parent / "corpus"
OSRT, STANDALONE = "osrt/tda4vm/8", "standalone/tda4vm/8"
OTHER_TARGETS = ("osrt/am62a/8", "osrt/am62a/16", "osrt/tda4vm/16")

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
    "129 outputs overrun a table of 128; that it imported once is no promise": {"graph-many_ends-p008": (STANDALONE,)},
    "not modelled: an Expand of a constant by a variable shape is accepted, and then fails": {
        "op-Expand-expand-k008": (OSRT, *OTHER_TARGETS)
    },
}


@cache
def recordings(name):
    with tarfile.open(CORPUS / f"{name}.tar.xz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    cases = map(json.loads, files["verdicts.jsonl"].splitlines())
    return [(case, onnx.load_model_from_string(files[case["file"]])) for case in cases]


@pytest.mark.parametrize(
    ("name", "profile"),
    [(name, profile) for name in ("probes", "pairs", "lessons", "mixes") for profile in (OSRT, STANDALONE)]
    + [("probes", profile) for profile in OTHER_TARGETS],
)
def test_lint_agrees_with_the_importer(name, profile):
    flow, device, bits = profile.split("/")
    cases = [(case, model) for case, model in recordings(name) if profile in case["results"]]
    as_recorded = {"shape_inference": True, "ort_optimizer": "off"} if flow == "osrt" else {}
    found = {
        Path(case["file"]).stem
        for case, model in cases
        if not agrees(
            case, case["results"][profile], lint(model, flow=flow, device=device, bits=int(bits), **as_recorded)
        )
    }
    listed = {stem for files in DISAGREEMENTS.values() for stem, profiles in files.items() if profile in profiles}
    assert len(cases) > 100
    assert found == (listed if name == "probes" else set())
