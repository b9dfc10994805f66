"""What goes wrong when no DataConvert layer stands between a network's last layer and its output.

The importer then forces the output's type on that layer. At 8 bits it goes on to widen the layer and the output until
their types agree, which a signed and an unsigned one never do. At 16 bits it does not try, and as a Relu is only the
saturation of an unsigned type, the Relu is lost, or gained.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from tidlcheck.findings import Effect, Finding, finding
from tidlcheck.graph import Graph, Node
from tidlcheck.target import Profile
from tidlcheck.toolchain.facts import config_facts

Sign: TypeAlias = Literal["signed", "unsigned"]
CONVERTS_INPUTS, CONVERTS_OUTPUTS = 1, 2
"""The bits of `add_data_convert_ops` and `addDataConvertToNet`."""


def signs_of(graph: Graph) -> dict[str, Sign]:
    """The sign of each tensor's type in TIDL, where the graph tells it."""
    table = config_facts().signs
    signs: dict[str, Sign] = {}
    for node in graph.nodes:
        operands = [signs.get(name) for name in node.inputs if name]
        sign: Sign | None = None
        if node.op in table["unsigned"] or _rectifies(graph, node):
            sign = "unsigned"
        elif node.op in table["signed"]:
            sign = "signed"
        elif node.op in table["as_input"] and operands:
            sign = operands[0]
        elif node.op in table["as_all_inputs"] and "signed" in operands:
            sign = "signed"
        elif node.op in table["as_all_inputs"] and set(operands) == {"unsigned"}:
            sign = "unsigned"
        if sign is not None:
            signs.update(dict.fromkeys(node.outputs, sign))
    return signs


def _rectifies(graph: Graph, node: Node) -> bool:
    if node.op != "Clip":
        return node.attrs.get("fused_activation_function") in ("RELU", "RELU6")
    minimum = graph.constants.get(node.input(1))
    if minimum is None:
        return bool(node.attrs.get("min", -1) >= 0)
    return bool((minimum.value() >= 0).all())


def check_output_types(
    graph: Graph, forced: Mapping[str, str], profile: Profile, cause: str, help: str
) -> Iterator[Finding]:
    """`forced` has the NumPy type that is forced on each output, and `cause` says which setting does that."""
    signs = signs_of(graph)
    evidence: Literal["measured", "inferred"] = "measured" if profile.is_measured else "inferred"
    for name, dtype in forced.items():
        producer, sign = graph.producers.get(name), signs.get(name)
        forced_sign = {"u": "unsigned", "i": "signed"}.get(dtype[0])
        if producer is None or (sign is not None and sign == forced_sign):
            continue
        is_certain = profile.is_measured and (sign is not None or forced_sign is None)
        effect: Effect
        if profile.target.bits == 8:
            effect, outcome = "fails", "the importer loops for ever"
        else:
            effect, outcome = "wrong", "its values are cut at the wrong limits"
            is_certain = is_certain and forced_sign is not None
        if sign is None and forced_sign is not None:
            outcome = f"if the layer that makes it is not {forced_sign}, {outcome}"
        elif forced_sign is not None:
            outcome = f"the layer that makes it is {sign}, so {outcome}"
        message = f"{cause}, so the output '{name}' is forced to {dtype}; {outcome}"
        if not profile.is_measured:
            message += " in the release on which this was measured"
        yield finding("forced-output-type", effect if is_certain else "unknown", producer, message, evidence, help=help)


def last_outputs(graph: Graph, subgraph: Sequence[Node]) -> list[str]:
    """The outputs of a subgraph that it does not read itself. On the others no type is forced."""
    members = set(subgraph)
    outputs = []
    for node in subgraph:
        for name in node.outputs:
            readers = graph.readers(name)
            if (readers or name in graph.output_set) and members.isdisjoint(readers):
                outputs.append(name)
    return outputs
