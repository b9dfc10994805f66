"""The one standard that every rewrite is held to."""

import dataclasses
from functools import cache
from unittest import mock

import onnx

import tidlcheck
from support.models import assert_same_results
from tidlcheck.target.profile import resolve


def float_target():
    """A context in which models are judged for an import in float, where no rewrite is held back for its accuracy."""

    return mock.patch("tidlcheck.target.settings.resolve", lambda *arguments: _in_float(resolve(*arguments)))


@cache
def _in_float(profile):
    return dataclasses.replace(profile, is_float=True)


def assert_cured(model, by=None, *, flows=("osrt", "standalone"), feeds=None, **settings):
    """`fix` makes the model accelerated, with the same results, and has nothing to do a second time.

    `by` names a rewrite that must have been applied in some flow. Returns the last flow's result.
    """
    applied = set()
    for flow in flows:
        result = tidlcheck.fix(model, flow=flow, **settings)
        assert result.report.verdict == "accelerated", [found.message for found in result.report.findings]
        # The driver would hide a faulty rewrite by dropping it.
        assert not [skip for skip in result.skipped if skip.kind in ("mismatch", "error")], result.skipped
        onnx.checker.check_model(result.model)
        assert_same_results(model, result.model, feeds)
        again = tidlcheck.fix(result.model, flow=flow, **settings)
        assert again.model.SerializeToString() == result.model.SerializeToString()
        applied |= {change.name for change in result.applied}
    assert by is None or by in applied, applied
    return result


def tidied(model, *steps):
    """The model after just these steps, which must keep its results without the driver's help."""
    result = tidlcheck.fix(model, select=steps)
    assert not [skip for skip in result.skipped if skip.kind in ("mismatch", "error")], result.skipped
    onnx.checker.check_model(result.model)
    assert_same_results(model, result.model)
    return result.model
