"""`log`. The logs are written for these tests, around the fragments that the importer prints."""

import html
import io
import json
import re
import sys

import pytest

import tidlcheck
from support.linting import named
from support.models import Net
from support.toolchain import SUCCESS, command, small
from tidlcheck.findings import codes
from tidlcheck.toolchain.facts import log_facts
from tidlcheck.toolchain.logs.events import pattern

ALONE = "| TIDL Tools Version | 11_02_04_00 |\nTIDL network file : net.bin\n"
OLD = "TIDL Network File : tidl_j7_01_00_00_00/net.bin\n"
DONE = SUCCESS + "\n"
CALIBRATING = "===== [Quantization & Calibration for subgraph_0 Started] =====\n"
FLOAT_PASS = "*** Frame index 1 : Running float import ***\nALL MODEL CHECK PASSED\n"
FIXED_PASS = "*** Frame index 2 : Running fixed point mode for calibration ***\n"
RANDOM = "WARNING: {} Layer {}'s coeff cannot be found(or not match) in coef file\n"
NEUTRAL = "Batch Norm Layer n's coeff cannot be found, Random bias will be generated only for evaluation\n"
LEFT_PAD = "ERROR : [TIDL_PadLayer] should be removed in import process.\n"
DILATED = "WARNING: [TIDL_ConvolutionLayer] Paramater is not validated.\nKernel 3x3 Stride 1x1 dilation 8x8 Pad 8x8\n"
FAILED = "[TIDL Import]  ERROR: it broke - Failed in function: main -- [a.cpp, 1]\n"
REFUSED = (
    "[TIDL Import] [PARSER] ERROR: Layer type not supported by TIDL --- layer type - Slice,"
    "  Node name - s -- [a.cpp, 1]\n"
    "[TIDL Import]  UNSUPPORTED: Allowlisting : Slice layer : one axis only -- [b.cpp, 2]\n"
)


def osrt(offloaded, subgraphs, cpu, *rows):
    table = "| Node | Node Name | Reason |\n-----\n" + "".join(f"| {row} |\n" for row in rows) if rows else ""
    return f"=== [Parsing Started] ===\n| C7x | {offloaded} | {subgraphs} |\n| CPU | {cpu} | x |\n{table}"


def older(subgraphs, offloaded, total):
    return (
        f"Final number of subgraphs created are : {subgraphs}, - Offloaded Nodes - {offloaded}, Total Nodes - {total}\n"
    )


def read(text, **more):
    return tidlcheck.log(text=text, config=False, **more)


CASES = [
    (ALONE + DONE, "accelerated", None),
    (OLD + "** ALL MODEL CHECK PASSED **\n", "accelerated", None),
    (OLD + DILATED + "** 1 WARNINGS 0 ERRORS **\n", "accelerated", "unvalidated-layer"),
    (OLD + "** 0 WARNINGS 10 ERRORS **\n", "fails", "import-error"),
    (ALONE + RANDOM.format("Conv", "c") + DONE, "wrong", "substitute-weights"),
    (ALONE + "TF operator Sub is not suported now, By passing\n" + DONE, "fails", "bypassed-operator"),
    (ALONE + "Couldn't open perfSimTool. Skipping Performance Simulation.\n" + DONE, "fails", "not-compiled"),
    (ALONE + "Couldn't open inData file: a.txt , Skipping\n" + DONE, "fails", "not-calibrated"),
    (ALONE + REFUSED + FAILED, "fails", "refused-node"),
    (ALONE + "[TIDL Import]  ERROR: a new complaint -- [a.cpp, 1]\n" + FAILED, "fails", "import-error"),
    (ALONE + FAILED, "fails", "import-error"),
    (ALONE + "Segmentation fault (core dumped)\n", "fails", "importer-crash"),
    (ALONE, "unknown", "no-outcome"),
    (osrt(9, 1, 0) + DONE, "accelerated", None),
    (
        osrt(9, 1, 0) + "[TIDL Import]  ERROR: Requested constant tensor 1 is not found\n" + DONE,
        "accelerated",
        "computed-parameter",
    ),
    (
        osrt(7, 2, 2, "MaxPool | p | too large", "Shape | s | Layer type not supported by TIDL") + DONE * 2,
        "partial",
        "refused-node",
    ),
    (osrt(7, 2, 2) + DONE, "unknown", "no-outcome"),
    (osrt(7, 2, 2) + DONE + FAILED, "fails", "import-error"),
    (osrt(0, 0, 9), "partial", "cpu-nodes"),
    (osrt(9, 1, 0) + DONE + "Couldn't find corresponding ioBuf tensor\n", "wrong", "lost-output"),
    (ALONE + NEUTRAL + DONE, "unknown", "neutral-scale"),
    (
        "Number of OD backbone nodes = 0\n" + older(1, 9, 9) + "VX_ZONE_ERROR:Enabled\nALL MODEL CHECK PASSED\n",
        "accelerated",
        None,
    ),
    (older(1, 8, 9) + "ALL MODEL CHECK PASSED\n", "partial", "cpu-nodes"),
    ("Number of subgraphs:1 , 8 nodes delegated out of 9 nodes\nALL MODEL CHECK PASSED\n", "partial", "cpu-nodes"),
    (
        "TIDL Meta PipeLine (Proto) File : a\nNumber of OD backbone nodes = 0\n" + older(0, 0, 1),
        "fails",
        "meta-arch-head",
    ),
    ("Could not open a/allowedNode.txt for reading\n" + older(1, 0, 0), "partial", "incomplete-artifacts"),
    ("Provider 'TIDLCompilationProvider' is not in available provider names\n", "fails", "wrong-runtime"),
    ("libvx_tidl_rt.so: cannot open shared object file\n", "fails", "tools-folder"),
    (older(1, 9, 9) + "Traceback (most recent call last):\n  File x\nValueError: bad feed\n", "fails", "import-error"),
    (ALONE + DONE + ALONE + DONE, "accelerated", None),
    (ALONE + DONE + ALONE, "unknown", "no-outcome"),
    (ALONE + ALONE + DONE, "unknown", "no-outcome"),
    (ALONE + REFUSED + ALONE + DONE, "fails", "refused-node"),
    (osrt(9, 1, 0) + DONE + osrt(9, 1, 0), "unknown", "no-outcome"),
    (osrt(9, 1, 0) + osrt(9, 1, 0) + DONE + DONE, "accelerated", None),
    (osrt(7, 1, 2) + DONE + osrt(9, 1, 0) + DONE, "partial", "cpu-nodes"),
    (osrt(2, 1, 0) + CALIBRATING, "unknown", "calibration-hang"),
    (osrt(2, 1, 0) + CALIBRATING + "^C\n", "fails", "calibration-hang"),
    (osrt(2, 1, 0) + CALIBRATING + "Segmentation fault\n", "fails", "importer-crash"),
    (osrt(2, 1, 0) + CALIBRATING + "-- Running Calibration in Float Mode --\n", "unknown", "no-outcome"),
    (osrt(2, 1, 0) + CALIBRATING + DONE, "accelerated", None),
    (osrt(2, 1, 0) + CALIBRATING + "TIDLRT_invoke failed\n" + DONE, "fails", "not-calibrated"),
    (older(1, 9, 9) + FLOAT_PASS, "unknown", "not-calibrated"),
    ("tensor_bits = 32\n" + older(1, 9, 9) + FLOAT_PASS, "accelerated", None),
    (older(1, 9, 9) + FLOAT_PASS + FIXED_PASS, "unknown", "not-calibrated"),
    (older(1, 9, 9) + FLOAT_PASS + FIXED_PASS + "ALL MODEL CHECK PASSED\n", "accelerated", None),
    ("", "unknown", "no-outcome"),
    ("make: ERROR: no rule\nSegmentation fault\n", "unknown", "no-outcome"),
]
PASTES = [
    lambda text: text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: "Hello, this is what I get:\n\n" + re.sub("(?m)^", "> ", text) + "\nThanks!",
    lambda text: html.escape(text).replace("\n", "<br>").replace(" ", "&nbsp;"),
    lambda text: re.sub("(?m)^(.+)$", "\x1b[31m\\1\x1b[0m", text),
    lambda text: re.sub("(?m)^(.+)$", "[35;1m\\1[0m\n", text.replace("'s", "\u2019s").replace("---", "\u2014")),
    lambda text: re.sub("(?m)^(.+)$", "2024-06-24T15:49:19.123Z \\1", text),
]


@pytest.mark.parametrize(("text", "verdict", "first"), CASES)
def test_the_outcome_and_its_first_cause_however_it_was_pasted(text, verdict, first):
    for paste in PASTES:
        report = read(paste(text))
        assert (report.verdict, next((found.name for found in report.findings), None)) == (verdict, first), paste(text)


def test_a_paste_that_lost_its_line_ends():
    text = OLD + RANDOM.format("Conv", "") * 3 + LEFT_PAD + "** 0 WARNINGS 1 ERRORS **"
    assert [found.name for found in read(text.replace("\n", " ")).findings] == [
        "leftover-layer",
        *["substitute-weights"] * 3,
    ]


def test_the_target_and_the_nodes_come_from_the_log():
    report = read(ALONE + REFUSED + FAILED)
    assert (report.target.release, report.target.flow) == ("11.2", "standalone")
    assert [(found.op, found.node, "one axis only" in found.message) for found in report.findings] == [
        ("Slice", "s", True)
    ]
    report = read(osrt(7, 2, 2, "MaxPool | a|b | too large") + DONE * 2)
    assert (report.target.release, report.target.flow, report.subgraphs) == ("unknown", "osrt", 2)
    assert (report.findings[0].node, report.findings[0].message) == ("a|b", "too large")


def old_export():
    """A Pad before a pool whose result is joined to a Conv's, and a PRelu slope through Unsqueeze."""
    net = Net(opset=9)
    x = net.input(1, 3, 32, 32)
    pooled = net("AveragePool", net("Pad", x, pads=[0] * 8, name="pad"), kernel_shape=[1, 1])
    x = net.batch_norm(net("Concat", net.conv(x, 3, 5, name="sound"), pooled, axis=1), 8)
    x = net("PRelu", x, net("Unsqueeze", net.random(8), axes=[1, 2]), name="prelu")
    net.conv(net.conv(x, 8, 8, name="spoilt"), 8, 8, dilations=[8, 8], pads=[8] * 4, name="dilated")
    return net.model()


def test_release_1_0_causes_come_first_and_get_their_nodes():
    text = OLD + RANDOM.format("Batch Norm", "") + RANDOM.format("Conv", "") + "Error Type: TIDL_E_UNSUPPORTED_LAYER\n"
    text += DILATED + LEFT_PAD + "** 0 WARNINGS 1 ERRORS **\n"
    order = ["leftover-layer", "substitute-weights", "substitute-weights", "not-calibrated", "unvalidated-layer"]
    assert [found.name for found in read(text).findings] == order
    report = read(text, model=old_export())
    nodes = {name: [found.node for found in named(report, name)] for name in (*order, "computed-parameter")}
    assert nodes == {
        "leftover-layer": ["pad"],
        "computed-parameter": ["prelu"],
        "substitute-weights": ["BatchNormalization_4", "spoilt"],
        "not-calibrated": [None],
        "unvalidated-layer": ["dilated"],
    }


def test_lint_supplies_a_cause_that_the_log_lacks_and_the_silent_faults():
    net = Net()
    net("Softplus", net.input(1, 3, 8, 8), name="odd")
    report = read(ALONE + "Segmentation fault\n", model=net.model())
    assert [found.node for found in report.findings] == ["odd", None]
    net = Net()
    net.conv(net.batch_norm(net("Tanh", net.input(1, 3, 8, 8)), 3), 3, 4)
    report = read(ALONE + DONE, model=net.model())
    assert (report.verdict, [found.name for found in report.findings]) == ("wrong", ["unlogged-fault"])
    nameless = read("TIDL network file : net.bin\n" + DONE, model=net.model())
    assert nameless.verdict == "wrong" and "names no release" in nameless.findings[0].message
    assert read(osrt(3, 1, 0) + DONE, model=net.model()).verdict == "wrong"
    assert read(
        ALONE + DONE,
        model=net.model(),
        ignore=[tidlcheck.lint(net.model(), flow="standalone", config=False).findings[0].name],
    ).passes()
    assert read(ALONE + DONE, model=small().model()).passes()
    assert [read(ALONE + NEUTRAL + DONE, model=m.model()).verdict for m in (net, small())] == ["wrong", "accelerated"]


def test_every_row_of_the_table_is_usable():
    for row in log_facts().messages:
        assert row.effect == "ignored" or row.finding in codes()
        assert set(re.findall(r"{(\w+)}", row.says)) <= {"line", *pattern(row.match).groupindex}


def test_the_command(tmp_path, capsys, monkeypatch):
    (tmp_path / "saved.log").write_text(ALONE + DONE, encoding="utf-16")
    assert command(capsys, "log", tmp_path / "saved.log")[0] == 0
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((ALONE + FAILED).encode() + b"\xff")))
    status, out, _ = command(capsys, "log", "--format", "json")
    assert (status, json.loads(out)["models"][0]["verdict"]) == (1, "fails")
    (tmp_path / "odd.log").write_text(ALONE + "[TIDL Import] ERROR: \x1b]0;title\x07\n")
    assert "\x1b" not in command(capsys, "log", tmp_path / "odd.log")[1]
    assert command(capsys, "log", tmp_path / "absent.log")[0] == 2
    assert command(capsys, "log", tmp_path / "saved.log", "--model", tmp_path / "odd.log")[0] == 2
