"""What the page holds, without a browser."""

import json
import re
import sys
from itertools import combinations

import pytest

import tidlcheck
from support.models import Net
from support.reports import CLEAN, SAMPLES, SEGMENTER, pooled, run
from tidlcheck.render.html import drawing, layout


def data_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])


def view_of(model, **settings):
    page = tidlcheck.html_report(model.model() if isinstance(model, Net) else model, config=False, **settings)
    return data_of(page)["views"][0]


def dense():
    net = Net()
    features = [net.input(1, 1, 4, 4)]
    for _ in range(30):
        features.append(net.conv(net("Concat", *features, axis=1), len(features), 1, 1))
    return net


@pytest.mark.parametrize("model", [pooled("a", "b", blocks=15), dense(), SEGMENTER, SAMPLES / "converted_from_onnx.pb"])
def test_every_box_has_a_place_of_its_own_and_every_edge_a_way(model):
    view = view_of(model)
    boxes, bands = view["boxes"], view["bands"]
    band_of = [band for band in bands for _ in band["places"]]
    assert [band["first"] + at for band in bands for at in range(len(band["places"]))] == list(range(len(boxes)))
    for band in bands:
        for (x, y), (other_x, other_y) in combinations(band["places"], 2):
            assert abs(x - other_x) >= layout.BOX_WIDTH or abs(y - other_y) >= layout.BOX_HEIGHT
    edges = [(source, at) for at, box in enumerate(boxes) for link in box["inputs"] for source in link["boxes"]]
    assert len(edges) >= len(boxes) - 2
    for source, at in edges:
        above, below = band_of[source], band_of[at]
        if above is below:
            assert above["places"][source - above["first"]][1] < above["places"][at - above["first"]][1]
        else:
            assert source < at and str(source) in above["exits"] and str(source) in below["entries"]


def test_clean_runs_fold_and_a_fault_never_does():
    view = view_of(pooled("a", "b", blocks=15))
    unfolded = [
        view["boxes"][band["first"] + at]["name"]
        for band in view["bands"]
        for at in range(len(band["places"]))
        if band["run"] is None
    ]
    assert {"a", "b"} <= set(unfolded) and len(unfolded) < len(view["boxes"]) / 5


def test_a_node_says_where_its_parameters_come_from():
    boxes = {box["name"]: box for box in view_of(SEGMENTER)["boxes"]}
    assert boxes["stem.conv"]["inputs"][1]["origin"] == "stored in the file"
    assert "computed from constants" in boxes["stem.act"]["inputs"][1]["origin"]
    assert ["kernel_shape", "[3, 3]"] in boxes["stem.conv"]["attributes"]


def test_fix_shows_before_and_after(tmp_path, capsys):
    assert run(capsys, "fix", SEGMENTER, "-o", tmp_path / "out.onnx", "--report", tmp_path / "fix.html")[0] == 0
    data = data_of((tmp_path / "fix.html").read_text())
    assert [(view["tab"], view["verdict"]) for view in data["views"]] == [("before", "fails"), ("after", "accelerated")]
    assert any(line.startswith("Verified") for line in data["views"][data["shown"]]["lines"])


def test_fix_for_several_releases_has_a_before_and_an_after_for_each(capsys):
    data = data_of(run(capsys, "fix", SEGMENTER, "--dry-run", "--release", "11.0,11.2", "--format=html")[1])
    assert [view["tab"] for view in data["views"]] == ["before, 11.0", "after, 11.0", "before, 11.2", "after, 11.2"]
    assert ["TIDL 11.0" in " ".join(view["lines"]) for view in data["views"]] == [True, True, False, False]


def test_in_python_the_original_is_judged_on_the_target_of_the_fix():
    fixed = tidlcheck.fix(CLEAN, config=False, device="am62a", release="10.1", bits=16)
    before, _ = data_of(tidlcheck.html_report(CLEAN, fixed, config=False))["views"]
    assert any(line.startswith("AM62A, TIDL 10.1") and "16 bits" in line for line in before["lines"])


def test_the_markdown_of_a_dry_run_says_that_it_is_one(capsys):
    assert run(capsys, "fix", SEGMENTER, "--dry-run", "--format=markdown")[1].startswith("**Dry run")
    assert f'name="{SEGMENTER}, once fixed"' in run(capsys, "fix", SEGMENTER, "--dry-run", "--format=junit")[1]


def test_a_page_without_its_scripts_still_has_every_verdict(capsys):
    page = run(capsys, "lint", CLEAN, SEGMENTER, "--format=html")[1]
    lines = re.search("<noscript><pre>(.*?)\n\n", page, re.DOTALL)[1].splitlines()
    assert (
        lines[0] == "overview: failed: 1 of 2 models pass" and ": accelerated: " in lines[1] and ": fails: " in lines[2]
    )


def test_a_long_attribute_says_how_much_it_leaves_out():
    net = Net(opset=11)
    net("Concat", *net("Split", net.input(1, 40, 2, 2), outputs=40, axis=1, split=[1] * 40, name="split"), axis=1)
    split = next(box for box in view_of(net)["boxes"] if box["name"] == "split")
    assert dict(split["attributes"])["split"].endswith("1, and 8 more]")


@pytest.mark.parametrize(("limit", "is_drawn"), [(9, True), (8, False)])
def test_a_graph_above_the_limit_keeps_its_findings(limit, is_drawn, monkeypatch):
    monkeypatch.setattr(drawing, "MAX_DRAWN_NODES", limit)
    view = view_of(pooled("pool"))
    assert view["sections"][0]["entries"]
    assert bool(view["boxes"]) == is_drawn == ("not drawn" not in view["why_no_graph"])


def test_without_graphviz_the_hint_comes_before_the_work(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    status, out, error = run(capsys, "fix", CLEAN, "-o", tmp_path / "out.onnx", "--format=html")
    assert (status, out, list(tmp_path.iterdir())) == (2, "", []) and "pip install 'pygraphviz>=2'" in error
