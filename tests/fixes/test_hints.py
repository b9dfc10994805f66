"""What `lint` says that `fix` can cure."""

import pytest

import tidlcheck
from support.models import Net


def hints(model):
    return {found.name: found.fix and found.fix.name for found in tidlcheck.lint(model).findings}


@pytest.mark.parametrize(
    ("build", "finding", "fix"),
    [
        (lambda n, x: n("PRelu", x, n("Unsqueeze", n.random(2), [1, 2])), "computed-parameter", "fold-constants"),
        (lambda n, x: n("Identity", x), "pass-through", "remove-no-ops"),
        (lambda n, x: n.conv(n("Pad", x, [0, 0, 1, 1] * 2), 2, 2), "pad-merge", "fold-pad"),
        (lambda n, x: n("Reshape", n("Flatten", x), n("Shape", x)), "computed-parameter", "fold-constants"),
    ],
)
def test_a_promised_step_is_taken_and_cures(build, finding, fix):
    net = Net()
    net("Tanh", build(net, net("Tanh", net.input(1, 2, 8, 8))))
    assert hints(net.model())[finding] == fix
    result = tidlcheck.fix(net.model())
    assert fix in [change.name for change in result.applied]
    assert finding not in hints(result.model)


def test_weights_that_are_a_graph_input_get_no_promise():
    net = Net()
    net("Conv", net.input(1, 2, 8, 8), net.input(4, 2, 3, 3), kernel_shape=[3, 3])
    assert hints(net.model())["computed-parameter"] is None


def test_findings_about_the_whole_file():
    net = Net(ir_version=10)
    net("Tanh", net("Tanh", net.input("N", 4)))
    found = hints(net.model())
    assert (found["version-too-new"], found["dynamic-input"]) == ("lower-ir-version", "pin-shapes")


@pytest.mark.parametrize(
    "body",
    [
        lambda n, x: n("GatherElements", x, [[0, 9]], axis=0),
        lambda n, x: n("ScatterND", x, [[0], [1]], n.input(2, 4), reduction="unheard-of"),
    ],
    ids=["index", "reduction"],
)
def test_a_malformed_node_is_declined_and_is_no_bug_of_ours(body):
    net = Net()
    body(net, net("Neg", net.input(3, 4)))
    result = tidlcheck.fix(net.model(), flow="standalone")
    assert {skip.kind for skip in result.skipped} == {"declined"}


def test_an_operator_of_another_domain_is_not_taken_for_its_namesake():
    net = Net()
    net("Softsign", net.conv(net.input(1, 2, 4, 4), 2, 2))
    model = net.model()
    model.graph.node[-1].domain = "ours"
    model.opset_import.add(domain="ours", version=1)
    assert hints(model) and not any(hints(model).values())
    assert not tidlcheck.fix(model).changed
