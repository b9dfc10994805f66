"""Findings that point to the user's PyTorch code."""

import json
from pathlib import Path

import onnx
import pytest

import tidlcheck
from support.models import Net
from support.toolchain import command, saved
from tidlcheck.findings import Source
from tidlcheck.formats.messages import declare

TORCH = "/opt/venv/lib/python3.11/site-packages/torch"
NOTES = declare("test_sources", {"Entry": "1 key bytes, 2 value bytes", "Notes": "9 entries *Entry"}, {})["Notes"]


def trace(*frames):
    """As PyTorch 2.13's default exporter writes it: outermost first."""
    return "\n  ".join(f'File "{file}", line {line}, in forward\n    y = self.pool(x)' for file, line in frames)


def annotate(node, **metadata):
    notes = NOTES()
    for key, value in metadata.items():
        notes.entries.add(key=f"pkg.torch.onnx.{key}".encode(), value=value.encode(errors="surrogateescape"))
    node.MergeFromString(notes.SerializeToString())


def pooling(name="node_max_pool2d", doc_string="", **metadata):
    net = Net()
    model = net.model(net("MaxPool", net.input(1, 4, 16, 16), kernel_shape=[5, 5], pads=[2] * 4))
    node = model.graph.node[-1]
    node.name, node.doc_string = name, doc_string
    annotate(node, **metadata)
    return model


def exported(file="/home/ann/project/nets/model.py", line=9, module="blocks.0.pool"):
    frames = [(file, 17), (f"{TORCH}/nn/modules/container.py", 253), (file, line), (f"{TORCH}/nn/modules/pool.py", 2)]
    return pooling(name_scopes=f"['', 'blocks', '{module}', 'max_pool2d']", stack_trace=trace(*frames))


def source(model):
    (found,) = [found for found in tidlcheck.lint(model, config=False).findings if found.code == "O307"]
    return found.source


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nets").mkdir()
    for name in ("model.py", "nets/model.py"):
        Path(name).touch()


def sarif_result(capsys, model):
    out = command(capsys, "lint", saved(model, Path("m.onnx")), "--format=sarif")[1]
    (result,) = json.loads(out)["runs"][0]["results"]
    return result


LEGACY = f"{TORCH}/nn/functional.py(837): _max_pool2d\n{{}}{TORCH}/jit/_trace.py(131): wrapper\n/p/ex.py(4): <module>\n"


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (exported(), Source("blocks.0.pool", "/home/ann/project/nets/model.py", 9)),
        (exported("/usr/lib/python3/dist-packages/timm/a.py"), Source("blocks.0.pool")),
        (exported(r"C:\env\Lib\site-packages\timm\a.py"), Source("blocks.0.pool")),
        (exported("/src/pytorch/torch/nn/a.py"), Source("blocks.0.pool")),
        (exported("/home/ann/torch/net.py"), Source("blocks.0.pool", "/home/ann/torch/net.py", 9)),
        (exported("<eval_with_key>.3"), Source("blocks.0.pool")),
        (pooling(name_scopes="['', 'max_pool2d']", stack_trace=trace(("a.py", 3))), Source(None, "a.py", 3)),
        (pooling("/model.23/cv2.0/cv2.0.1/pool/MaxPool_1"), Source("model.23.cv2.0.1.pool")),
        (pooling("/blocks/blocks.0/pool/MaxPool_1/MaxPool"), Source("blocks.0.pool")),
        (pooling("/a/MaxPool", LEGACY.format("/p/net.py(9): forward\n")), Source("a", "/p/net.py", 9)),
        (pooling("/a/MaxPool", LEGACY.format("")), Source("a")),
        (pooling("/MaxPool"), None),
        (pooling("model/pool/MaxPool"), None),
        (pooling(name_scopes="[[[\udcff", stack_trace=trace(("a.py", "9" * 5000))), None),
    ],
    ids=lambda value: "",
)
def test_the_place_is_the_innermost_of_the_user_s_own(model, expected):
    assert source(model) == expected


def test_each_format_has_the_place(project, capsys):
    path = saved(exported(), Path("m.onnx"))
    out = {name: command(capsys, "lint", path, f"--format={name}")[1] for name in ("text", "json", "github")}
    assert "    at nets/model.py:9, in module blocks.0.pool\n" in out["text"]
    assert json.loads(out["json"])["models"][0]["findings"][0]["source"]["line"] == 9
    assert "::error file=nets/model.py,line=9," in out["github"]
    location = sarif_result(capsys, exported(r"D:\work\nets\model.py"))["locations"][0]["physicalLocation"]
    assert location == {"artifactLocation": {"uri": "nets/model.py"}, "region": {"startLine": 9}}


def test_the_page_has_the_place():
    pytest.importorskip("pygraphviz")
    assert "model.py:9, in module blocks.0.pool" in tidlcheck.html_report(exported(), config=False)


@pytest.mark.parametrize("file", ["/home/ann/absent.py", "../outside.py", "nets/../../outside.py", "a\0.py"])
def test_a_file_that_is_not_in_the_working_folder_is_no_location(file, tmp_path, monkeypatch, capsys):
    (tmp_path / "outside.py").touch()
    (tmp_path / "project" / "nets").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    assert (
        sarif_result(capsys, exported(file))["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "m.onnx"
    )


def test_a_place_stays_text(project, capsys):
    path = saved(exported("/a/\x1b[2J.py", module="a\n::error::x\x1b"), Path("m.onnx"))
    for name in ("text", "github", "markdown"):
        out = command(capsys, "lint", path, f"--format={name}")[1]
        assert "::error::x" in out and "\x1b" not in out and "\n::error::x" not in out


def test_fingerprints_and_baselines_do_not_depend_on_the_place(project, capsys):
    fingerprints = [sarif_result(capsys, model)["partialFingerprints"] for model in (pooling(), exported(line=30))]
    assert fingerprints[0] == fingerprints[1] and "primaryLocationLineHash" in fingerprints[0]
    command(capsys, "lint", saved(pooling(), Path("m.onnx")), "--write-baseline", "base.json")
    assert command(capsys, "lint", saved(exported(), Path("m.onnx")), "--baseline", "base.json")[0] == 0


def test_every_node_that_fix_makes_has_the_place_and_scrubbing_removes_it(project):
    fixed = tidlcheck.fix(exported(), config=False).model
    pools = [node for node in fixed.graph.node if node.op_type == "MaxPool"]
    assert len(pools) == 2 and all(node.SerializeToString().count(b"name_scopes") == 1 for node in pools)
    onnx.save(fixed, "fixed.onnx")
    tidlcheck.extract("fixed.onnx", scrub=True).save("part.onnx")
    assert b"/home/ann" not in Path("part.onnx").read_bytes() and b"blocks" not in Path("part.onnx").read_bytes()


def test_a_finding_on_the_file_is_not_put_on_the_user_s_line(tmp_path):
    net = Net()
    model = net.model(net.conv(net.input(1, 4, 16, 16), 4, 4))
    model.graph.node[-1].name = "/stem/Conv"
    onnx.save(model, str(tmp_path / "m.onnx"), save_as_external_data=True, size_threshold=0)
    (found,) = tidlcheck.lint(tmp_path / "m.onnx", config=False).findings
    assert (found.name, found.node, found.source) == ("external-data", "/stem/Conv", None)


@pytest.mark.parametrize(
    ("consumer", "line", "expected"),
    [
        ("blocks.0.qkv", 9, Source("blocks.0.qkv", "a.py", 9)),
        ("blocks.0.proj", 12, Source("blocks.0")),
        ("head", 12, None),
    ],
)
def test_a_node_of_the_exporter_s_optimiser_gets_what_its_neighbours_share(consumer, line, expected):
    net = Net()
    model = net.model(net("Tanh", net("MaxPool", net("Tanh", net.input(1, 4, 16, 16)), kernel_shape=[5, 5])))
    before, pool, after = model.graph.node
    pool.name = "node_MaxPool_290"
    annotate(before, name_scopes="['', 'blocks.0.qkv', 'tanh']", stack_trace=trace(("a.py", 9)))
    annotate(after, name_scopes=f"['', '{consumer}', 'tanh']", stack_trace=trace(("a.py", line)))
    assert source(model) == expected
