"""Settings files, ignores, and a user's own rule table."""

import pytest

import tidlcheck
from support.linting import single
from support.models import Net
from tidlcheck.checks import rulebook
from tidlcheck.checks.registry import CHECKS
from tidlcheck.findings import codes
from tidlcheck.graph import FORMATS
from tidlcheck.manual.history import own_tables
from tidlcheck.target import Target, resolve

UNSUPPORTED = single("Softplus", (1, 4)).model()
POOL = single("GlobalAveragePool", (1, 2, 32, 32)).model()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    return tmp_path


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("tidlcheck.toml", b'device = "am68a"\nbits = 16\nflow = "standalone"\n'),
        ("tidlcheck.toml", b'\xef\xbb\xbf# Our board\r\n\r\nDevice = "AM68A"\r\nBITS = 16\r\nflow = "Standalone"'),
        ("tidlcheck.toml", b'[tool.tidlcheck]\ndevice = "j721s2"\nbits = 16\nflow = "standalone"\nrelease = 11.2\n'),
        (
            "pyproject.toml",
            b'[project]\nname = "x"\n[tool.tidlcheck]\ndevice = "am68a"\nbits = 16\nflow = "standalone"',
        ),
    ],
)
def test_settings_are_found_above_the_working_folder_however_they_were_saved(project, file, text):
    (project / file).write_bytes(text)
    assert str(tidlcheck.lint(POOL).target) == "AM68A, TIDL 11.2, standalone, 16 bits"
    assert tidlcheck.lint(POOL, bits=8).target.bits == 8
    assert tidlcheck.lint(POOL, config=False).target.device == "tda4vm"


def test_a_pyproject_without_our_table_does_not_end_the_search(project):
    (project / "src" / "pyproject.toml").write_text("[tool.ruff]\n")
    (project / "tidlcheck.toml").write_text("max-num-subgraphs = 1\n")
    assert tidlcheck.lint(UNSUPPORTED).subgraphs == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('devise = "am68a"', "unknown key 'devise'; did you mean 'device'"),
        ('device = "tda4vn"', "unknown device 'tda4vn'; did you mean 'tda4v"),
        ('flow = "stand-alone"', "did you mean 'standalone'"),
        ('ignore = ["pad-merg"]', "did you mean 'pad-merge'"),
        ('ignore_nodes = { conv = ["W6044"] }', "unknown finding code 'W6044'; did you mean 'W6[04]4'"),
        ('release = "13.0"', "unknown release '13.0'"),
        ("bits = 12", "unknown bits '12'; did you mean '16'"),
        ('bits = "8"', "Expected `int`"),
        ("device = am68a", "not valid TOML"),
        ("fail-on = 'error'\nfail_on = 'error'", "given twice"),
        ('rules = "absent.toml"', "absent.toml: cannot be read"),
    ],
)
def test_a_mistake_is_named(project, text, complaint):
    (project / "tidlcheck.toml").write_text(text)
    with pytest.raises(tidlcheck.SettingsError, match=complaint):
        tidlcheck.lint(POOL)


def test_a_file_in_another_encoding_is_refused_by_name(project):
    (project / "tidlcheck.toml").write_text("bits = 16", encoding="utf-16")
    with pytest.raises(tidlcheck.SettingsError, match="save it as UTF-8"):
        tidlcheck.lint(POOL)


def test_a_mistyped_keyword_is_named():
    with pytest.raises(tidlcheck.SettingsError, match="did you mean 'flow'"):
        tidlcheck.lint(POOL, flwo="osrt")


@pytest.mark.parametrize(
    ("settings", "passes"),
    [
        ({"ignore": ["o301"]}, True),
        ({"ignore": "unsupported-operator"}, True),
        ({"ignore": ["O302"]}, False),
        ({"ignore_nodes": ["Softplus_1"]}, True),
        ({"ignore_nodes": {"Soft*": ["O301"]}}, True),
        ({"ignore_nodes": {"Soft*": ["O302"]}}, False),
        ({"ignore_nodes": ["Tanh_0"]}, False),
    ],
)
def test_ignoring_opens_the_gate_and_leaves_the_verdict(settings, passes):
    report = tidlcheck.lint(UNSUPPORTED, **settings)
    assert (report.verdict, report.passes(), len(report.ignored)) == ("partial", passes, passes)


def with_rules(project, text):
    (project / "ours.toml").write_text(text)
    (project / "tidlcheck.toml").write_text('rules = "ours.toml"')


def test_a_user_s_table_changes_one_limit_and_keeps_the_rest(project):
    with_rules(project, "format = 1\n[onnx.GlobalAveragePool.rules.plane]\nlimits.cells = 1023\nevidence = 'reported'")
    (found,) = tidlcheck.lint(POOL).findings
    assert (found.name, found.evidence) == ("global-pool-size", "reported")
    assert tidlcheck.lint(POOL, config=False).verdict == "accelerated"


def test_a_user_s_table_adds_and_removes_operators_and_faults(project):
    net = Net()
    net.conv(net("Add", net.input(1, 2, 4, 4), 1.0), 2, 2)
    with_rules(
        project,
        'onnx.Softplus = { layer = "Activation", evidence = "reported", source = "our custom layer" }\n'
        "onnx.GlobalAveragePool.supported = false\nfaults.shift-before-padded-conv.enabled = false",
    )
    verdicts = [tidlcheck.lint(model).verdict for model in (UNSUPPORTED, POOL, net.model())]
    assert verdicts == ["accelerated", "partial", "accelerated"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("onnx.GlobalAveragePool.rules.plane.limits.cels = 1", "did you mean 'cells'"),
        ("onnx.Conv.rules.form.check = 'conv-from'", "did you mean 'conv-form'"),
        ("onnx.Conv.rules.form.stage = 'lait'", "did you mean 'late'"),
        ("onnx.Conv.rules.form.devices = ['am62b']", "unknown device family 'am62b'"),
        ("faults.pad-merg.enabled = false", "did you mean 'pad-merge'"),
        ("onnx.Softplus.layer = 'Activation'", "missing required field `evidence`"),
        ("format = 2", "reads format 1"),
    ],
)
def test_a_mistake_in_a_user_s_table_is_named_even_if_the_model_lacks_that_operator(project, text, complaint):
    with_rules(project, text)
    with pytest.raises(tidlcheck.SettingsError, match=complaint):
        tidlcheck.lint(UNSUPPORTED)


def test_the_shipped_tables_and_the_checks_cover_each_other():
    profile = resolve(Target(flow="standalone"))
    readers = [reader for format in FORMATS for reader in own_tables(format)]
    rules = [rule for reader in readers for op in reader.operators for rule in rulebook(reader).all_rules(op)]
    assert {rule.check.name for rule in rules} == set(CHECKS)
    assert all(rule.condition and rule.source for rule in rules)
    assert set(profile.release.faults) <= set(codes())
    assert len({code.code for code in codes().values()}) == len(codes())
