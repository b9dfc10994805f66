"""The checks are shell commands that look for an operator's name in the file."""

import json
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidlcheck
from support.models import Net, ops, run
from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.cli import main
from tidlcheck.edit.cut import Cutter
from tidlcheck.formats import read_model
from tidlcheck.parts.search import shrink
from tidlcheck.parts.selection import part_of

NO_ERF = "! grep -q Erf {}"


def network(planted, blocks=100, batch=1):
    net = Net()
    x = net.input(batch, 2, 4, 4)
    for block in range(blocks):
        branch = net(planted.get(block, "Tanh"), net.conv(x, 2, 2, 1, name=""), name="")
        x = net("Add", x, branch, name="")
    return net.model()


GRAPH = read_model(network({}))
CUTTER = Cutter(GRAPH, infer_any_shapes(GRAPH))


@given(st.integers(0, 293), st.sampled_from([(0,), (0, 1), (0, 1, 2), (0, 3)]))
def test_a_local_fault_in_300_nodes_takes_at_most_25_runs(start, offsets):
    guilty, runs = {GRAPH.nodes[start + offset] for offset in offsets}, set()

    def fails(nodes):
        part = part_of(CUTTER, nodes)
        runs.add(part.nodes)
        return guilty <= set(part.nodes)

    assert set(shrink(GRAPH, fails)) == guilty
    assert len(runs) + 2 <= 25


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network({13: "Erf", 4: "Sign"}, 20), "m.onnx")


def test_the_command_on_300_nodes(capsys):
    onnx.save(network({61: "Erf"}), "big model.onnx")
    assert main(["bisect", "big model.onnx", "--check", f"echo >> runs; {NO_ERF}", "--format", "json"]) == 0
    output, part = capsys.readouterr(), onnx.load("big model.part.onnx")
    onnx.checker.check_model(part, full_check=True)
    assert (ops(part), run(part)[0].shape) == (["Erf"], (1, 2, 4, 4))
    assert json.loads(output.out)["runs"] == output.err.count("\n") == len(Path("runs").read_text()) <= 25
    assert not list(Path().glob("*.json"))


def found(check, **options):
    return [op for op, _ in tidlcheck.bisect("m.onnx", check, **options).part.nodes]


def test_a_fault_of_two_distant_nodes():
    assert found("! (grep -q Erf {} && grep -q Sign '{}')") == ["Sign", "Erf"]


TWO_FAULTS = "if grep -q Erf {}; then %s; elif grep -q Sign {}; then %s; fi"


@pytest.mark.parametrize(
    ("first", "second", "match", "expected"),
    [
        ("exit 3", "exit 4", None, "Erf"),
        ("kill -TERM $$", "exit 1", None, "Erf"),
        ("echo Error: a in {} at $$; exit 1", "echo Error: b; exit 1", None, "Erf"),
        ("echo Error: a; exit 1", "echo Error: b; exit 1", "", "Sign"),
        ("echo By passing", "echo fine", "By pass", "Erf"),
    ],
)
def test_another_failure_does_not_count(first, second, match, expected):
    assert found(TWO_FAULTS % (first, second), match=match) == [expected]


def test_a_hang_is_a_failure_and_all_that_it_started_is_ended():
    onnx.save(network({0: "Erf"}, 1), "m.onnx")
    result = tidlcheck.bisect("m.onnx", f"{NO_ERF} || (sleep 0.8; touch late) & wait", timeout=0.4)
    assert (result.failure.status, [op for op, _ in result.part.nodes]) == (None, ["Erf"])
    time.sleep(0.6)
    assert not Path("late").exists()


def test_an_open_batch_stays_if_it_is_the_cause():
    onnx.save(network({2: "Erf"}, 4, "open_batch"), "m.onnx")
    for check, batch in ((NO_ERF, 1), ("! grep -q open_batch {}", "open_batch")):
        (declared,) = tidlcheck.bisect("m.onnx", check).part.inputs.values()
        assert declared.dims[0] == batch


def test_a_stopped_search_resumes_without_repeating_a_run(capsys):
    whole = tidlcheck.bisect("m.onnx", NO_ERF).runs
    command = ["bisect", "m.onnx", "-o", "out.onnx", "--check", f"echo >> runs; {NO_ERF}"]
    assert main([*command, "--max-runs", "4"]) == 1
    assert "Erf" in ops(onnx.load("out.onnx")) and 1 < len(ops(onnx.load("out.onnx"))) < 60
    assert main(command) == 2
    assert main([*command, "--resume", "--timeout", "9"]) == 2
    assert "have changed" in capsys.readouterr().err
    assert main([*command, "--resume"]) == 0
    assert (ops(onnx.load("out.onnx")), len(Path("runs").read_text())) == (["Erf"], whole)


def test_a_command_that_destroys_its_file_harms_nothing():
    before = Path("m.onnx").read_bytes()
    assert found(f"{NO_ERF}; status=$?; rm {{}}; exit $status") == ["Erf"]
    assert Path("m.onnx").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--check", "false"], "must hold {}"),
        (["--check", "true {}"], "passes on"),
        (["--check", "./absent {}"], "cannot start"),
        (["--check", NO_ERF, "--match", "("], "regular expression"),
        (["--check", NO_ERF, "--match", "never"], "prints nothing that matches"),
        (["--check", NO_ERF, "--timeout", "0"], "--timeout"),
        (["--check", NO_ERF, "--max-runs", "0"], "--max-runs"),
        (["--check", NO_ERF, "--resume"], "cannot resume"),
        (["--check", NO_ERF, "-o", "m.onnx"], "will not overwrite"),
    ],
)
def test_bad_input(capsys, arguments, words):
    assert main(["bisect", "m.onnx", *arguments]) == 2
    assert words in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


def test_a_constant_is_never_cut_off_from_its_reader():
    net = Net()
    x = net("Relu", net.input(1, 2, 4, 4))
    two = net("Constant", value=onnx.numpy_helper.from_array(np.array(2, "float32")))
    onnx.save(net.model(net("Erf", net("Mul", x, two))), "m.onnx")
    assert found("grep -q Erf {} && exit 1; grep -q Constant {} && ! grep -q Mul {} && exit 1; exit 0") == ["Erf"]


def test_notes_on_inner_tensors_are_no_part_of_a_journals_digests():
    tidlcheck.bisect("m.onnx", NO_ERF, "out.onnx", max_runs=3)
    model = onnx.load("m.onnx")
    model.graph.initializer[0].doc_string = "a note"
    onnx.save(model, "m.onnx")
    assert tidlcheck.bisect("m.onnx", NO_ERF, "out.onnx", resume=True, max_runs=1).runs == 4


def test_an_output_that_was_edited_is_not_replaced_on_resuming():
    tidlcheck.bisect("m.onnx", NO_ERF, "out.onnx", max_runs=3)
    Path("out.onnx").write_text("mine")
    with pytest.raises(tidlcheck.ModelError, match="will not overwrite"):
        tidlcheck.bisect("m.onnx", NO_ERF, "out.onnx", resume=True)
    assert tidlcheck.bisect("m.onnx", NO_ERF, "out.onnx", force=True).finished
