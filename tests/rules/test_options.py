"""Options and prototxt fields, on the releases before and after the one that brought them."""

import json

import pytest

import tidlcheck
from support import detectors
from support.linting import lint, named
from support.models import Net
from support.toolchain import saved, small
from tidlcheck.formats import read_model
from tidlcheck.formats.carried import CarriedOptions, carrying, with_carried
from tidlcheck.target import Target, resolve
from tidlcheck.target.options import option_table
from tidlcheck.toolchain.config.parse import kinds

CONFIG = 'modelType = 2\ninputNetFile = "model.onnx"\noutputNetFile = net.bin\noutputParamsFile = io_\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def two_nodes():
    net = Net(9, 4)
    net("Relu", net.conv(net.input(1, 4, 8, 8), 4, 4))
    model = net.model()
    model.graph.node[0].name, model.graph.node[1].name = "conv", "relu"
    return model


@pytest.mark.parametrize(
    ("option", "without", "within"), [({"deny_nodes": "relu"}, "8.2", "8.5"), ({"allow_nodes": "conv"}, "8.5", "8.6")]
)
def test_a_list_keeps_a_node_on_the_cpu_only_where_the_release_reads_it(option, without, within):
    ignored, applied = (lint(two_nodes(), release=release, **option) for release in (without, within))
    assert [node.placement for node in ignored.nodes] == ["accelerator", "accelerator"]
    assert "is not applied" in named(ignored, "unmatched-option")[0].message
    assert [node.placement for node in applied.nodes] == ["accelerator", "cpu"]
    assert not named(applied, "unmatched-option")


@pytest.mark.parametrize(
    ("option", "without", "within"),
    [
        ({"deny_nodes": "relu"}, "8.2", "8.6"),
        ({"quantization_scale_type": 4, "device": "am68a"}, "9.0", "9.1"),
        ({"prequantized": True, "flow": "standalone"}, "9.0", "9.1"),
    ],
)
def test_config_writes_no_option_that_the_release_lacks(option, without, within, folder):
    with pytest.raises(tidlcheck.SettingsError, match=f"release {without} (ignores|lacks)"):
        tidlcheck.write_config(two_nodes(), "job", release=without, config=False, **option)
    assert not (folder / "job").exists()
    tidlcheck.write_config(two_nodes(), "job", release=within, config=False, **option)
    assert (folder / "job").exists()


@pytest.mark.parametrize(("release", "denied"), [("8.2", ()), ("8.6", ("relu",))])
def test_a_carried_deny_list_is_taken_only_where_it_works(release, denied):
    graph = carrying(read_model(two_nodes()), CarriedOptions(deny_nodes=("relu",)))
    assert with_carried(resolve(Target(release=release)), graph).options.deny_nodes == denied


@pytest.mark.parametrize(("release", "advises"), [("8.2", False), ("8.6", True)])
def test_fix_advises_a_deny_list_only_where_it_works(release, advises):
    net = Net(9, 4)
    net("PRelu", net.conv(net.input(1, 4, 8, 8), 4, 4), net.random(4, 1, 1))
    model = net.model()
    model.graph.node[1].name = "prelu"
    result = tidlcheck.fix(model, release=release, skip=["two-relus"], config=False)
    assert bool(result.deny_nodes) == advises


@pytest.mark.parametrize(
    ("key", "release", "says"),
    [
        ("graphOptimizationLevel", "11.2", "warning: ignores"),
        ("graphOptimizationLevel", "11_02_12_00", "warning: may ignore"),
        ("graphOptimizationLevel", "11_02_16_00", None),
        ("preQuantizedModel", "9.0", "wrong: ignores"),
        ("preQuantizedModel", "9.1", None),
        ("advanced_options:enable_concat_no_op", "11.2", "warning: ignores"),
        ("advanced_options:enable_concat_no_op", "11_02_17_00", None),
        ("advanced_options:mixed_precision_factor", "8.2", "wrong: ignores"),
        ("advanced_options:mixed_precision_factor", "8.4", None),
    ],
)
def test_a_key_of_a_newer_release_is_known_as_such(key, release, says, folder):
    saved(small(), folder / "model.onnx")
    path = folder / ("options.json" if ":" in key else "import.cfg")
    path.write_text(json.dumps({key: 1}) if ":" in key else f"{CONFIG}{key} = 1\n")
    findings = named(tidlcheck.lint("model.onnx", import_config=path, release=release, config=False), "ignored-entry")
    if says is None:
        assert findings == []
    else:
        effect, verb = says.split(": ")
        assert [(found.effect, f"{verb} {key}, which" in found.message) for found in findings] == [(effect, True)]


def test_the_dated_keys_are_keys():
    table = option_table()
    assert set(table.standalone) <= set(kinds())
    assert table.decisive <= {*table.standalone, *table.runtime}


@pytest.mark.parametrize(
    ("family", "without", "within"), [(detectors.yolov8, "9.1", "9.2"), (detectors.yolo26, "11.0", "11.2")]
)
def test_no_prototxt_is_written_for_a_release_that_is_not_known_to_read_it(family, without, within, folder):
    model = family()
    result = tidlcheck.write_config(model, "old", release=without, config=False)
    assert not list((folder / "old").rglob("*.prototxt"))
    assert any(f"release {without}" in note and "--cut-postprocessing" in note for note in result.notes)
    tidlcheck.write_config(model, "new", release=within, config=False)
    assert list((folder / "new").rglob("*.prototxt"))


@pytest.mark.parametrize(
    ("fields", "effects"),
    [
        ("detection_output_param { code_type: CODE_TYPE_YOLO_V5 }", {"02_00_00_07": "fails", "8.0": None}),
        ("detection_output_param { code_type: CODE_TYPE_DIST2BBOX }", {"9.1": "fails", "9.2": None}),
        ('output: "boxes" output: "labels"', {"7.3": "fails", "8.0": None}),
        ('output: "boxes"', {"7.3": None}),
        ("detection_output_param { nms_param { nms_type: 0 } }", {"8.6": "fails", "9.0": "unknown", "9.2": None}),
    ],
)
def test_a_prototxt_field_of_a_newer_release(fields, effects, folder):
    (folder / "meta.prototxt").write_text(f"caffe_ssd {{ {fields} }}")
    for release, effect in effects.items():
        report = tidlcheck.lint(two_nodes(), meta_arch="meta.prototxt", release=release, config=False)
        found = [found.effect for found in named(report, "meta-arch-syntax") if "release" in found.message]
        assert found == ([effect] if effect else []), release
