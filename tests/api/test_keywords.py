"""Keywords, settings and flags come from one declaration."""

import argparse
import inspect
import re

import onnx
import pytest

import tidlcheck
from support.linting import single
from tidlcheck import keywords
from tidlcheck.cli import lint as lint_command
from tidlcheck.cli import main
from tidlcheck.cli.common import settings_from
from tidlcheck.keywords import Names, keywords_of
from tidlcheck.linting.settings import checked_settings

MODEL = single("Softplus", (1, 4)).model()
FUNCTIONS = [name for name in tidlcheck.__all__ if inspect.isfunction(getattr(tidlcheck, name))]
OPTIONS = keywords_of(keywords.ImporterKeywords) | keywords_of(keywords.QuantizationKeywords)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_signature_names_every_keyword(name):
    parameters = inspect.signature(getattr(tidlcheck, name)).parameters.values()
    assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters)
    assert all(parameter.annotation is not parameter.empty for parameter in parameters)


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"targets"}))
def test_a_misspelt_keyword_gets_the_nearest_one_of_that_function(name):
    function = getattr(tidlcheck, name)
    for keyword in inspect.signature(function).parameters:
        with pytest.raises(tidlcheck.SettingsError, match=f"did you mean '{keyword}'"):
            function(**{keyword + keyword[-1]: None})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_promises_no_keyword_that_the_function_lacks(name):
    function = getattr(tidlcheck, name)
    every_keyword = {word for other in FUNCTIONS for word in inspect.signature(getattr(tidlcheck, other)).parameters}
    mentioned = set(re.findall(r"`(\w+)[`=]", function.__doc__)) & (every_keyword - set(FUNCTIONS))
    assert mentioned <= set(inspect.signature(function).parameters)


def test_help_explains_the_keywords():
    assert "deny_nodes: as deny_list:layer_name" in tidlcheck.lint.__doc__


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_arrives_alike_as_a_keyword_a_flag_and_a_key(name, tmp_path):
    keyword = OPTIONS[name]
    flag = "--" + name.replace("_", "-")
    if keyword.is_a(bool):
        value, flags, toml = True, [flag], "true"
    elif keyword.is_a(Names):
        value, flags, toml = ("a", "b"), [flag, "a,b"], '["a", "b"]'
    else:
        value = keyword.choices[-1] if keyword.choices else 3
        flags, toml = [flag, str(value)], repr(value)
    (tmp_path / "ours.toml").write_text(f"{name} = {toml}")
    parser = argparse.ArgumentParser()
    lint_command.add_arguments(parser)
    for settings in (
        checked_settings({"config": False, name: value}),
        checked_settings({"config": tmp_path / "ours.toml"}),
        settings_from(parser.parse_args(["--isolated", *flags])),
    ):
        assert getattr(settings.profile.options, name) == value


def test_a_table_from_a_settings_file_can_be_passed_as_it_is():
    assert tidlcheck.check(MODEL, **{"Fail-On": "error"}).verdict == "partial"
    with pytest.raises(tidlcheck.SettingsError, match="given twice"):
        tidlcheck.lint(MODEL, fail_on="error", **{"fail-on": "error"})


@pytest.mark.parametrize("names", ["O301", ["O301"], {"O301"}, {"O301": 1}.keys()])
def test_names_may_be_any_collection(names):
    assert tidlcheck.lint(MODEL, ignore=names).passes()


def test_an_error_names_the_keyword_in_python_and_the_flag_on_the_command_line(capsys):
    with pytest.raises(tidlcheck.SettingsError, match="`max_runs` must be 1 or more"):
        tidlcheck.bisect("model.onnx", "false {}", max_runs=0)
    assert main(["bisect", "model.onnx", "--check", "false {}", "--max-runs", "0"]) == 2
    assert "--max-runs must be 1 or more" in capsys.readouterr().err


def test_explain_and_targets_answer_for_the_release():
    oldest, *_, newest = tidlcheck.targets().releases
    assert tidlcheck.explain("o301").title == "O301 unsupported-operator"
    assert "has no layer" in tidlcheck.explain("Tanh", release=oldest.name).paragraphs[0][1]
    assert "takes it" in tidlcheck.explain("Tanh", release=newest.name).paragraphs[0][1]


@pytest.mark.parametrize(("fail_on", "is_a_pass"), [("error", True), ("fallback", False)])
def test_a_report_passes_by_the_setting_that_it_was_made_with(fail_on, is_a_pass):
    report = tidlcheck.lint(MODEL, fail_on=fail_on)
    assert report.verdict == "partial"
    assert report.passes() is is_a_pass
    assert report.passes("error") and not report.passes("fallback")


def test_a_warning_fails_in_python_where_it_fails_the_command(tmp_path):
    (tmp_path / "tidlcheck.toml").write_text('fail_on = "warning"\ndevice = "am62a"\nrelease = "11_02_04_00"\n')
    onnx.save(single("Relu", (1, 4, 8, 8)).model(), model := tmp_path / "model.onnx")
    report = tidlcheck.lint(model, config=tmp_path / "tidlcheck.toml")
    assert {found.severity for found in report.findings} == {"warning"}
    assert not report.passes()
    assert main(["lint", str(model), "--config", str(tmp_path / "tidlcheck.toml")]) == 1
