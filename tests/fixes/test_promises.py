"""Over the corpus, `lint` promises what `fix` does. WHOLE_CORPUS=1 takes every model in place of a sample."""

import os
from collections import defaultdict

import numpy as np
import pytest

import tidlcheck
from support import corpus
from support.models import Net
from tidlcheck.findings.order import is_knock_on
from tidlcheck.fixes.driver.verify import Verification, Verifier

EVERY = 1 if os.environ.get("WHOLE_CORPUS") else 61
OLD = {"device": "am62a", "release": "9.2"}


def outcomes(model, **target):
    """Each cure that `lint` names "came", or `fix` "said why not", or it is "missing". Others are "unannounced"."""
    report = tidlcheck.lint(model, config=False, **target)
    serious = [found for found in report.findings if found.severity in ("error", "fallback") and not is_knock_on(found)]
    promised = [found for found in report.findings if found.has_exact_fix]
    if not serious + promised or any(found.name == "dynamic-input" for found in report.findings):
        return
    try:
        result = tidlcheck.fix(model, config=False, **target)
    except tidlcheck.ModelError:
        yield from (("missing", found) for found in promised)
        return
    remaining = {(found.name, found.op, found.output) for found in result.report.findings}
    explained = {skip.name for skip in result.skipped}
    for found in promised:
        if (found.name, found.op, found.output) not in remaining:
            yield "came", found
        elif found.fix.name in explained:
            yield "said why not", found
        else:
            yield "missing", found
    if result.report.verdict == "accelerated":
        yield from (("unannounced", found) for found in serious if not found.has_exact_fix)


@pytest.mark.parametrize("target", [{}, OLD], ids=["default", "old"])
def test_lint_promises_what_fix_does(target, monkeypatch, record_property):
    """`lint` looks at one place at a time, so it misses what one cure does to another, far from it."""
    # Results are compared in the tests of each rewrite.
    monkeypatch.setattr(Verifier, "verify", lambda *_: Verification(True))
    cures = defaultdict(list)
    for archive in corpus.ARCHIVES:
        for name, model in list(corpus.models(archive).items())[::EVERY]:
            for outcome, found in outcomes(model, **target):
                cures[outcome].append(f"{name}: {found.fix and found.fix.name} for {found.name}")
    record_property("cures", {outcome: len(listed) for outcome, listed in cures.items()})
    assert cures["missing"] == []
    allowed = 1 + len(cures["came"]) // 100
    assert len(cures["said why not"]) <= allowed, cures["said why not"]
    assert len(cures["unannounced"]) <= allowed, cures["unannounced"]


def hint(model, op, **target):
    (fix,) = {found.fix for found in tidlcheck.lint(model, config=False, **target).findings if found.op == op}
    return fix and (fix.name, fix.safety)


def is_cured(model, **target):
    return tidlcheck.fix(model, config=False, **target).report.verdict == "accelerated"


@pytest.mark.parametrize(("guard", "safety"), [(None, "unsafe"), (1.0, "exact")])
def test_a_cure_that_fixed_point_would_ruin_is_not_promised(guard, safety):
    net = Net()
    x = net.conv(net.input(1, 4, 8, 8), 4, 4)
    if guard:
        x = net("Sqrt", net("Add", net("Mul", x, x), guard))
    model = net.model(net.conv(net("Reciprocal", x), 4, 4))
    assert hint(model, "Reciprocal") == ("expand-activation", safety)
    assert is_cured(model) is (safety == "exact")


@pytest.mark.parametrize(("low", "is_taken"), [(0.5, True), (None, False)])
def test_on_an_old_release_a_cure_is_promised_if_further_rewrites_complete_it(low, is_taken):
    """9.2 has neither Max nor Exp, and only Max has a cure."""
    net = Net(opset=13)
    x = net.conv(net.input(1, 4, 8, 8), 4, 4)
    model = net.model(net("Clip", x, low, 2.0) if low else net("Softplus", x))
    assert (hint(model, "Clip" if low else "Softplus", **OLD) is not None) is is_taken
    assert is_cured(model, **OLD) is is_taken


def test_indices_that_a_rewrite_does_without_are_cured_by_it():
    net = Net()
    x = net("MatMul", net.input(1, 12, 4), net.random(4, 4))
    scores = net("Reshape", net("MatMul", x, net.random(4, 1)), [1, 12])
    _, indices = net("TopK", scores, [3], axis=1, outputs=2)
    rows = net("GatherElements", x, net("Tile", net("Unsqueeze", indices, [2]), [1, 1, 4]), axis=1)
    model = net.model(net("MatMul", rows, net.random(4, 4)))
    assert hint(model, "Tile") == ("select-rows", "exact")
    assert is_cured(model)


def test_nothing_is_promised_for_a_model_that_fix_refuses():
    net = Net()
    model = net.model(net("Softsign", net("Concat", net.input(1, 4), np.zeros((1, 4), "float32"), axis=1)))
    model.graph.node[0].attribute[0].i = 5
    assert not any(found.fix for found in tidlcheck.lint(model, config=False).findings)
    with pytest.raises(tidlcheck.ModelError):
        tidlcheck.fix(model, config=False)


def test_a_failure_that_hides_a_wrong_result_without_a_cure_is_not_promised_away():
    model = corpus.models("tflite")["keras-cnn-dynamic"]
    (failure,) = (found for found in tidlcheck.lint(model, config=False).findings if found.name == "dynamic-tensor")
    assert failure.fix is None and "would then import and be wrong" in failure.help
    assert tidlcheck.fix(model, config=False).report.verdict == "fails"


@pytest.mark.parametrize(("consumer", "safety"), [("Relu", "exact"), ("Floor", "unsafe")])
def test_a_cure_whose_completion_would_flip_a_step_is_not_promised(consumer, safety):
    """On 9.2 the Clip's Max becomes a sum, which rounds."""
    net = Net(opset=13)
    model = net.model(net(consumer, net("Clip", net("Sigmoid", net.input(1, 4, 8, 8)), 0.25, 2.0)))
    assert hint(model, "Clip", **OLD) == ("clip-as-max-min", safety)
    remaining = {found.op for found in tidlcheck.fix(model, config=False, **OLD).report.findings}
    assert ("Clip" in remaining) is (safety == "unsafe")
