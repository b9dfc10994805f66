"""`log` on runs, on harmless lines, and on the failures that users report."""

import pytest

import tidlcheck
from support.toolchain import SUCCESS, small

LOADED = "libtidl_onnxrt_EP loaded 0x1\n"
OFFLOADED = "Final number of subgraphs created are : 1, - Offloaded Nodes - {}, Total Nodes - 9\n"
RUN = LOADED + OFFLOADED.format(9)
NOT_CREATED = "TIDL_RT_OVX: ERROR: Verify OpenVX graph failed\n"
PARSED = "| TIDL Tools Version | 11_02_04_00 |\n[Parsing Started]\n| C7x | 9 | {} |\n| CPU | 0 | x |\n"
COMPILED = PARSED.format(1) + SUCCESS + "\n"
FLOAT_PASS = "Frame index 1 : Running float import\n{}\nFrame index 1 : Running float inference\n"
FIXED_PASS = "Frame index 2 : Running fixed point mode for calibration\n{}\n"
CHECKED = "ALL MODEL CHECK PASSED"
NO_PLAN = "WARNING: [TIDL_E_DATAFLOW_INFO_NULL] no memory\n1 WARNINGS 0 ERRORS"


def read(text, **more):
    return tidlcheck.log(text=text, config=False, **more)


def words(finding):
    return f"{finding.message} {finding.help}"


@pytest.mark.parametrize(
    ("text", "verdict"), [(RUN, "accelerated"), (LOADED + OFFLOADED.format(7), "partial"), (LOADED, "unknown")]
)
def test_a_run_is_judged_by_what_it_offloads(text, verdict):
    report = read(text)
    assert (report.verdict, report.findings[-1].name) == (verdict, "board-run")
    assert "calibration frame" not in " ".join(map(words, report.findings))


def test_a_compilation_that_then_runs_is_still_a_compilation():
    assert read(PARSED.format(1) + RUN).verdict == "unknown"
    assert read(COMPILED + RUN).findings == ()


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("IPC: ERROR: no channel to c7x_1\n" + NOT_CREATED, "Reboot"),
        ("ERROR: Unable to open network file /m/_tidl_net.bin", "'/m/_tidl_net.bin'"),
        ("[C7x_1 ] 1 s: Output Transpose is not supported on this device\n" + NOT_CREATED, "--deny-types Softmax"),
        ("MEM: ERROR: Alloc failed with status = 12\n" + NOT_CREATED, "no memory left"),
        ("TIDLRT_invoke failed", "failed as it ran"),
        ("Segmentation fault", "the application crashed"),
        ("TIDL_RT_OVX: ERROR: something new", "something new"),
        (NOT_CREATED, "of another release or device"),
    ],
)
def test_a_failed_run_gets_its_own_cause_and_is_not_sent_to_lint(lines, expected):
    report = read(RUN + lines, model=small().model())
    assert report.verdict == "fails"
    assert expected in words(report.findings[0])
    assert "tidlcheck lint" not in " ".join(map(words, report.findings))


def test_the_float_pass_neither_fails_nor_passes_a_compilation():
    start = OFFLOADED.format(9)
    assert read(start + FLOAT_PASS.format(NO_PLAN) + FIXED_PASS.format(CHECKED)).findings == ()
    assert read(start + FLOAT_PASS.format(CHECKED) + FIXED_PASS.format(NO_PLAN)).verdict == "fails"
    two = start.replace(": 1,", ": 2,") + 2 * FLOAT_PASS.format(CHECKED)
    assert read(two + FIXED_PASS.format(CHECKED)).verdict == "unknown"
    assert read(two + 2 * FIXED_PASS.format(CHECKED)).verdict == "accelerated"


@pytest.mark.parametrize(
    ("text", "verdict", "name"),
    [
        (COMPILED + "free(): invalid pointer\nAborted (core dumped)", "accelerated", "crash-after-import"),
        (COMPILED + "MEM: Deinit ... Done\nSegmentation fault", "accelerated", "crash-after-import"),
        (COMPILED + "Segmentation fault", "unknown", "crash-after-import"),
        (PARSED.format(2) + SUCCESS + "\nfree(): invalid pointer", "fails", "importer-crash"),
        (OFFLOADED.format(9) + FLOAT_PASS.format(CHECKED) + "free(): invalid pointer", "fails", "importer-crash"),
    ],
)
def test_a_crash_is_harmless_only_after_the_last_final_check(text, verdict, name):
    report = read(text)
    assert (report.verdict, report.findings[0].name) == (verdict, name)


@pytest.mark.parametrize(
    ("program", "library", "verdict", "expected"),
    [
        ("tidl_graphVisualiser.out", "libcgraph.so.6", "accelerated", "package graphviz"),
        ("ti_cnnperfsim.out", "libcgraph.so.6", "fails", "package graphviz"),
        ("ti_cnnperfsim.out", "libtiff.so.5", "fails", "of the system"),
        ("ti_cnnperfsim.out", "libvx_tidl_rt.so", "fails", "LD_LIBRARY_PATH"),
    ],
)
def test_a_missing_library_is_sought_where_it_belongs(program, library, verdict, expected):
    line = f"/t/{program}: error while loading shared libraries: {library}: cannot open shared object file\n"
    report = read(line + COMPILED)
    assert report.verdict == verdict and expected in words(report.findings[0])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ERROR: Batch processing is not supported with large feature map case", "batch of 1"),
        ("AttributeError: 'InferenceSession' object has no attribute 'get_TI_benchmark_data'", "not TI's"),
        ("A module that was compiled using NumPy 1.x cannot be run in", "built for NumPy 1"),
        ('Error parsing text-format m: 1:5: Unknown enumeration value of "CODE_TYPE_YOLO_V5"', "came with 8.0"),
        ('Error parsing text-format m: 1:5: Non-repeated field "output" is specified multiple times', "one output"),
        ('Error parsing text-format m: 1:5: Message type "m" has no field named "keypoints"', "know keypoints"),
        ("yolo is meta arch name\nNumber of OD backbone nodes = 0", "the heads"),
    ],
)
def test_reported_failures(line, expected):
    report = read(line)
    assert report.verdict == "fails" and expected in words(report.findings[0])


def test_no_backbone_is_no_fault_without_a_meta_architecture_file():
    assert read("TIDL Meta PipeLine (Proto) File  : \nNumber of OD backbone nodes = 0\n" + COMPILED).findings == ()


def test_a_refusal_names_the_node_and_never_a_source_file():
    assert read("Step != 1 is NOT supported for Slice Operator -- /a/b").findings[0].node == "/a/b"
    (refusal,) = read("ALLOWLISTING : SUB layer : two variables --  file info - check.cpp , f , 2").findings
    assert refusal.node is None and "check.cpp" not in refusal.message


def test_the_user_is_not_sent_to_lint_when_it_has_nothing_to_say():
    crash = PARSED.format(1) + "Segmentation fault"
    assert "tidlcheck lint" in read(crash).findings[0].help
    help = read(crash, model=small().model(), shape_inference=True).findings[0].help
    assert "tidlcheck lint" not in help and "bisect" in help
