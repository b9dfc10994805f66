"""Faults, their rows, their reports and their cures name each other, and a slip in any of them is loud."""

import ast
import importlib
import inspect
import pkgutil
from dataclasses import replace

import msgspec
import pytest

import tidlcheck
from support.models import Net
from support.paths import ROOT
from tidlcheck.findings import codes
from tidlcheck.fixes.backend import backend_for
from tidlcheck.formats import read_model
from tidlcheck.graph import FORMATS
from tidlcheck.importer import faults, predict
from tidlcheck.importer.layers import passes
from tidlcheck.importer.layers.pipeline import all_passes
from tidlcheck.target import Target, resolve
from tidlcheck.target.tables import releases


def syntax_of(folder):
    for path in folder.rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def model_with(op):
    net = Net()
    return net.model(net(op, net.input(1, 2, 4, 4)))


def lint_with_table(tmp_path, text, op="Relu"):
    (tmp_path / "ours.toml").write_text(text)
    return tidlcheck.lint(model_with(op), rules=tmp_path / "ours.toml", config=False, shape_inference=True)


def test_every_fault_is_reported_by_some_code():
    used = set()
    for folder in ("importer", "quantization"):
        for node in syntax_of(ROOT / "tidlcheck" / folder):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "faults":
                used.add(node.attr)
    declared = {name: value for name, value in vars(faults).items() if isinstance(value, faults.Fault)}
    assert set(declared.values()) == set(faults.FAULTS.values())
    assert set(declared) - used == set(), "no code reports these faults"


def test_every_pass_is_run():
    listed = {step.run for step in all_passes()}
    left_out = []
    for entry in pkgutil.iter_modules(passes.__path__):
        module = importlib.import_module(f"{passes.__name__}.{entry.name}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            signature = inspect.signature(function)
            is_pass = list(signature.parameters) == ["network"] and signature.return_annotation is None
            if is_pass and function not in listed:
                left_out.append(f"{entry.name}.{name}")
    assert left_out == [], "these passes are neither in pipeline.PASSES nor marked @final_check"


def test_faults_and_rewrites_agree_on_the_cures():
    rewrites = [rewrite for format in FORMATS for rewrite in backend_for(format).rewrites()]
    for fault in faults.FAULTS.values():
        answering = {rewrite.name for rewrite in rewrites if fault.name in rewrite.cures}
        assert set(fault.cures) == answering, f"the cures of {fault.name}"


@pytest.mark.parametrize("release", releases())
def test_each_release_has_a_row_for_each_fault(release):
    profile = resolve(Target(release=release), flow_is_chosen=False)
    assert set(profile.release.faults) == set(faults.FAULTS)


@pytest.mark.parametrize(
    ("new_name", "complaint"), [(None, "no row for 'pad-merge'"), ("pad-merg", "did you mean 'pad-merge'")]
)
def test_no_model_is_judged_by_a_table_that_lacks_a_fault(new_name, complaint):
    profile = resolve()
    rows = dict(profile.release.faults)
    row = rows.pop("pad-merge")
    if new_name:
        rows[new_name] = row
    broken = replace(profile, release=msgspec.structs.replace(profile.release, faults=rows))
    with pytest.raises(tidlcheck.SettingsError, match=complaint):
        predict(read_model(model_with("Relu")), broken)


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("onnx.Conv.layer = 'Convolutoin'", "Convolution"),
        ("onnx.Conv.layer = 'convolution'", "Convolution"),
        ("tflite.CONV_2D.layer = 'Convolutoin'", "Convolution"),
        ("onnx.Softplus = { layer = 'Activaton', evidence = 'reported', source = 'ours' }", "Activation"),
        ("onnx.Softplus = { layer = 'Pool', evidence = 'reported', source = 'ours' }", "Pooling"),
        ("merges.relu_into = ['Convolution', 'BatchNrom']", "BatchNorm"),
        ("merges.clip_into = ['Concta']", "Concat"),
        ("fusions.gleu.enabled = false", "gelu"),
        ("partition.patterns = ['layernorm']", "layer-norm"),
        ("partition.no_pixel_shuffle_on = ['am62aa']", "am62a"),
        ("tflite.CONV_2D.rules.activation.limits.kept = ['RELU_6']", "RELU6"),
        ("onnx.Conv.rules.form.finding = 'conv-shap'", "conv-shape"),
        ("onnx.Conv.rules.form = { enabled = false, check = 'conv-from' }", "conv-form"),
        ("faults.pad-merg.enabled = false", "pad-merge"),
    ],
)
def test_a_misspelt_name_in_a_user_s_table_is_an_error_with_the_nearest(tmp_path, text, nearest):
    with pytest.raises(tidlcheck.SettingsError, match=f"did you mean '{nearest}'"):
        lint_with_table(tmp_path, text)


@pytest.mark.parametrize("layer", ["Softplus", "Custom", "Other", "Activation"])
def test_a_user_s_own_operator_may_have_a_layer_of_its_own(tmp_path, layer):
    text = f"format = 1\nonnx.Softplus = {{ layer = '{layer}', evidence = 'reported', source = 'ours' }}"
    assert lint_with_table(tmp_path, text, "Softplus").verdict == "accelerated"


def test_the_codes_of_one_group_share_a_letter():
    pairs = {(code.group, code.code[0]) for code in codes().values()}
    assert len(pairs) == len({group for group, _ in pairs}) == len({letter for _, letter in pairs})
