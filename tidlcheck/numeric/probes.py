"""The places where rounding noise can flip a result outright, and graphs cut open there.

Two sound models may rank a near tie differently. So the tensor that goes into such a step is compared, and then both
models go on from the reference's value of it: what lies behind the step is checked too.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from tidlcheck.graph import UNKNOWN, Dim, Graph, Node, Site, TensorType, Types

_JUMPS = frozenset(
    {
        *("TopK", "ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "Unique", "ThresholdedRelu"),
        *("QuantizeLinear", "DynamicQuantizeLinear", "Round", "Floor", "Ceil", "Sign", "Mod", "Shrink"),
        *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
        *("ARG_MAX", "ARG_MIN", "TOPK_V2", "QUANTIZE", "CUSTOM", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"),
        # A classifier that is sure of its answer would hide any change in its logits.
        "SOFTMAX",
    }
)
_RANDOM = frozenset({"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli"})
_FLOATS = ("float16", "float32", "float64")


@dataclass(frozen=True)
class Probe:
    tensor: str
    dtype: str
    step: Node
    is_random: bool = False
    """Drawn afresh on each run: handed over, but not compared."""
    dims: tuple[Dim, ...] | None = None
    """For TFLite, which has no inputs of unknown rank."""

    @property
    def feed(self) -> str:
        """Without spaces or colons, which TensorFlow refuses in a name."""
        return f"{self.tensor.replace(':', '/output_')}/from_the_reference"

    def counterpart(self, graph: Graph) -> str | None:
        """The same tensor in an edited graph, where the removal of a no-op may have changed its name."""
        step = graph.producers.get(self.step.output)
        if self.tensor not in graph.producers and step is not None and step.op == self.step.op and not self.is_random:
            name = step.input(self.step.inputs.index(self.tensor))
        else:
            name = self.tensor
        return name if name in graph.producers and name not in graph.constants else None


def find_probes(graph: Graph, types: Types) -> list[Probe]:
    probes: dict[str, Probe] = {}
    for node in graph.live_nodes:
        is_random = node.op in _RANDOM
        for name in node.outputs if is_random else node.inputs if jumps(Site(graph, node, types)) else ():
            dtype = types.get(name, UNKNOWN).dtype
            if dtype in _FLOATS and name in graph.producers and name not in graph.constants:
                dims = types[name].dims if graph.format == "tflite" else None
                probes.setdefault(name, Probe(name, str(dtype), node, is_random, dims))
    return list(probes.values())


def jumps(site: Site) -> bool:
    node = site.node
    if node.op in ("Cast", "CastLike"):
        return site.type_of(node.output).dtype not in ("float32", "float64")
    return node.op in _JUMPS or (node.op == "MaxPool" and any(node.outputs[1:]))


def exposed(graph: Graph, tensors: list[str]) -> Graph:
    return dataclasses.replace(graph, outputs=tuple(dict.fromkeys([*graph.outputs, *tensors])))


def cut_open(graph: Graph, probes: Mapping[str, Probe]) -> Graph:
    """Each of these tensors becomes an output, and its readers read a new input."""
    feeds = {name: probe.feed for name, probe in probes.items()}
    nodes = tuple(
        msgspec.structs.replace(node, inputs=tuple(feeds.get(name, name) for name in node.inputs))
        for node in graph.nodes
    )
    stored = {**graph.stored, **{probe.feed: TensorType(probe.dtype, probe.dims) for probe in probes.values()}}
    opened = dataclasses.replace(graph, nodes=nodes, inputs=(*graph.inputs, *feeds.values()), stored=stored)
    return exposed(opened, list(probes))
