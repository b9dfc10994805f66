"""Over the corpus, `fix` keeps what `lint` promises of it. WHOLE_CORPUS=1 takes every model in place of a sample."""

import os
from collections import defaultdict

import pytest

import tidlcheck
from support import corpus
from tidlcheck.fixes.driver.verify import Verification, Verifier

EVERY = 1 if os.environ.get("WHOLE_CORPUS") else 61
OLD = {"device": "am62a", "release": "9.2"}


def outcomes(model, **target):
    """For each exact cure that `lint` names: it "came", `fix` "took it back" and says why, or it is "missing"."""
    report = tidlcheck.lint(model, config=False, **target)
    promised = [found for found in report.findings if found.fix and found.fix.safety == "exact"]
    if not promised or any(found.name == "dynamic-input" for found in report.findings):
        return
    result = tidlcheck.fix(model, config=False, **target)
    remaining = {(found.name, found.output) for found in result.report.findings}
    taken_back = {skip.name for skip in result.skipped if skip.was_made}
    for found in promised:
        if (found.name, found.output) not in remaining:
            yield "came", found
        elif found.fix.name in taken_back:
            yield "took it back", found
        else:
            yield "missing", found


@pytest.mark.parametrize(("target", "least_share"), [({}, 0.98), (OLD, 0.85)], ids=["default", "old"])
def test_promised_cures_come(target, least_share, monkeypatch):
    """Only the whole search can tell that a cure makes the model worse, or that an old release refuses its shapes."""
    # Results are compared in the tests of each rewrite.
    monkeypatch.setattr(Verifier, "verify", lambda *_: Verification(True))
    promises = defaultdict(list)
    for archive in corpus.ARCHIVES:
        for name, model in list(corpus.models(archive).items())[::EVERY]:
            for outcome, found in outcomes(model, **target):
                promises[outcome].append(f"{name}: {found.fix.name} for {found.name}")
    assert promises["missing"] == []
    came, taken_back = len(promises["came"]), promises["took it back"]
    assert came > least_share * (came + len(taken_back)), taken_back
