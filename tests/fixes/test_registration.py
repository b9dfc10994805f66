"""Rewrites register themselves, and a wrong declaration fails loudly."""

import sys

import pytest

from tidlcheck.fixes.catalogue import Catalogue


def declare(catalogue, name="trial", **declaration):
    declaration = {"cures": ["unsupported-operator"], "ops": ["Softsign"], "priority": 10, **declaration}
    return catalogue.rewrite(name, **declaration)(lambda match: None)


@pytest.fixture
def catalogue():
    return Catalogue("unused", ["Softsign", "Softplus"])


def test_a_new_module_is_found_and_its_name_does_not_decide_the_order(tmp_path, monkeypatch, request):
    package = tmp_path / "trial_rewrites"
    package.mkdir()
    (package / "__init__.py").write_text(
        "from tidlcheck.fixes.catalogue import Catalogue\nCATALOGUE = Catalogue(__name__, [])\n"
    )
    for name, settings in {"a": "priority=1, safety='unsafe'", "b": "priority=30", "c": "priority=20"}.items():
        (package / f"{name}.py").write_text(
            "from trial_rewrites import CATALOGUE\n"
            f"CATALOGUE.rewrite('{name}', cures=['rank-limit'], {settings})(lambda match: None)\n"
        )
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: [sys.modules.pop(name) for name in list(sys.modules) if "trial_rewrites" in name])
    from trial_rewrites import CATALOGUE

    assert [entry.name for entry in CATALOGUE.rewrites] == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"cures": ["unsuported-operator"]}, "did you mean 'unsupported-operator'"),
        ({"ops": ["SoftSign"]}, "did you mean 'Softsign'"),
        ({"cures": []}, "cures nothing"),
    ],
)
def test_a_wrong_name_is_refused(catalogue, declaration, message):
    with pytest.raises(ValueError, match=message):
        declare(catalogue, **declaration)


def test_a_rewrite_answers_the_faults_that_name_it(catalogue):
    assert "pad-merge" in declare(catalogue, "barrier", cures=[]).cures


def test_rivals_need_different_priorities_and_all_need_different_names(catalogue):
    declare(catalogue, "first")
    declare(catalogue, "other-operator", ops=["Softplus"])
    declare(catalogue, "other-finding", cures=["rank-limit"])
    declare(catalogue, "later", priority=20)
    for ops in (["Softsign"], []):
        with pytest.raises(ValueError, match="both have priority 10"):
            declare(catalogue, "rival", ops=ops)
    with pytest.raises(ValueError, match="two rewrites are called 'first'"):
        declare(catalogue, "first", priority=30)
