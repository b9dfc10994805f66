"""Short ways to ask what `lint` says."""

import tidlcheck
from support.models import Net


def lint(model, **settings):
    return tidlcheck.lint(model.model() if isinstance(model, Net) else model, **{"config": False, **settings})


def outcome(model, **settings):
    """The verdict, and the names of the findings that bring it about."""
    report = lint(model, **settings)
    return report.verdict, {found.name for found in report.findings if found.effect not in ("warning", "note")}


def named(report, name):
    return [found for found in report.findings if found.name == name]


def single(op, shape, *operands, opset=17, **attrs):
    """One node between two activations that merge with nothing."""
    net = Net(opset)
    net("Tanh", net(op, net("Tanh", net.input(*shape)), *operands, **attrs))
    return net


PASS = ("accelerated", set())
