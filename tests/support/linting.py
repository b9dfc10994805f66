"""Short ways to ask what `lint` says."""

import msgspec

import tidlcheck
from support.models import Net
from tidlcheck.findings import verdict_of


def lint(model, **settings):
    return tidlcheck.lint(model.model() if isinstance(model, Net) else model, **{"config": False, **settings})


def in_float(report):
    """The report without its findings on quantisation, to compare with a run of TI's kernels in float."""
    findings = tuple(found for found in report.findings if found.group != "quantization")
    if findings == report.findings:
        return report
    return msgspec.structs.replace(report, findings=findings, verdict=verdict_of(findings + report.ignored))


def outcome(model, **settings):
    """The verdict in float, and the names of the findings that bring it about."""
    report = in_float(lint(model, **settings))
    return report.verdict, {found.name for found in report.findings if found.effect not in ("warning", "note")}


def named(report, name):
    return [found for found in report.findings if found.name == name]


def single(op, shape, *operands, opset=17, **attrs):
    """One node between two activations that merge with nothing."""
    net = Net(opset)
    net("Tanh", net(op, net("Tanh", net.input(*shape)), *operands, **attrs))
    return net


PASS = ("accelerated", set())
