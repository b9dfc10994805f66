"""The work and memory of each layer and subgraph, and a rough estimate of the accelerator's time."""

import math
from collections.abc import Iterable, Iterator, Sequence

from tidlcheck.analysis.cost import multiply_accumulates
from tidlcheck.analysis.routes import fixed_tensors
from tidlcheck.estimate.cuts import find_cuts
from tidlcheck.estimate.results import Costs, Estimate, GroupCost, LayerCost, Memory
from tidlcheck.graph import UNKNOWN, Node, Site
from tidlcheck.importer import Prediction
from tidlcheck.importer.context import QUANTIZERS
from tidlcheck.target.hardware import hardware

_INDEX_TYPES = ("int32", "int64")


def measure_costs(prediction: Prediction, path: str | None) -> Costs:
    """The costs of each layer, each subgraph, the CPU's nodes and the whole model."""
    model = _CostModel(prediction)
    layers = model.layers
    on_cpu = [node for node in layers if prediction.placements[node] == "cpu"]
    return Costs(
        path=path,
        target=prediction.context.profile.target,
        verdict=prediction.verdict,
        total=model.group(layers),
        subgraphs=tuple(map(model.group, prediction.subgraphs)),
        cpu=model.group(on_cpu) if on_cpu else None,
        layers=tuple(layers.values()),
        cuts=find_cuts(prediction),
        l2_bytes=model.l2,
        l3_bytes=model.l3,
        notes=tuple(model.notes()),
    )


class _CostModel:
    """Works out the cost of each node of one prediction, on the target's accelerator."""

    def __init__(self, prediction: Prediction) -> None:
        context = prediction.context
        self._prediction = prediction
        self._graph = context.graph
        self._target = context.profile.target
        self._rules = hardware().estimate
        self._core = core = hardware().devices.get(self._target.device)
        self.l2 = core.l2_kilobytes * 1024 if core and core.l2_kilobytes else None
        self.l3 = core.l3_kilobytes * 1024 if core and core.l3_kilobytes else None
        self._fixed = fixed_tensors(self._graph)
        self._subgraph_of = {node: index for index, group in enumerate(prediction.subgraphs) for node in group}
        self._obstacle = self._why_no_estimate()
        self.layers = {node: self._layer(context.site(node)) for node in context.nodes}

    def _why_no_estimate(self) -> str | None:
        if not self._subgraph_of:
            return "nothing runs on the accelerator"
        if self._core is None:
            return f"there are no figures for {self._target.device.upper()}"
        if self._prediction.verdict == "fails":
            return "the import fails; profile the model that 'tidlcheck fix' writes"
        if any(self._bytes(self._activations(node)) is None for node in self._subgraph_of):
            return "some shapes on the accelerator are not known"
        return None

    def notes(self) -> Iterator[str]:
        placements = self._prediction.placements
        if self._obstacle:
            yield f"No latency estimate: {self._obstacle}."
        elif left_out := sum(placements[node] != "accelerator" for node in self.layers):
            yield f"It leaves out the nodes off the accelerator ({left_out:,}), which can take far longer."
        if any(layer.activation_bytes is None for layer in self.layers.values()):
            yield "A dynamic dim counts as 1; 'tidlcheck fix --input-shape' pins the inputs."
        if self._obstacle:
            return
        if self._target.bits != 8:
            yield "TI publishes no latency at 16 bits to hold this estimate to."
        published = hardware().published.milliseconds.values()
        if not any(self._target.device in by_device for by_device in published):
            yield f"The tables have no latency of {self._target.device.upper()} to hold this estimate to."

    def _activations(self, node: Node) -> list[str]:
        return [name for name in dict.fromkeys(node.reads + node.outputs) if name and name not in self._fixed]

    def _elements(self, name: str) -> int | None:
        constant = self._graph.constants.get(name)
        shape = constant.shape if constant else self._prediction.types.get(name, UNKNOWN).shape
        return None if shape is None else math.prod(shape)

    def _bytes(self, names: Iterable[str]) -> int | None:
        counts = list(map(self._elements, names))
        return None if None in counts else sum(filter(None, counts)) * self._target.bits // 8

    def _parameters(self, site: Site) -> dict[str, int]:
        """Counted where they meet an activation. Shapes, axes, bounds and quantisation scales are not parameters."""
        node = site.node
        if node.output in self._fixed or node.op in QUANTIZERS:
            return {}
        stored = (name for name in node.reads if name in self._fixed)
        weights = (
            name for name in stored if site.type_of(name).dtype not in _INDEX_TYPES or multiply_accumulates(site)
        )
        return {name: count for name in weights if (count := self._elements(name) or 0) > 1}

    def _fits(self, size: int | None) -> Memory:
        if size is None or self.l2 is None or self.l3 is None:
            return "unknown"
        if size <= self.l2:
            return "L2"
        return "L3" if size <= self.l3 else "DDR"

    def _layer(self, site: Site) -> LayerCost:
        node = site.node
        macs = multiply_accumulates(site)
        parameters = sum(self._parameters(site).values())
        size = self._bytes(self._activations(node))
        is_accelerated = node in self._subgraph_of
        return LayerCost(
            name=node.label,
            op=node.op,
            output=node.output,
            shape=site.type_of(node.output).dims,
            placement=self._prediction.placements[node],
            subgraph=self._subgraph_of.get(node),
            multiply_accumulates=macs,
            parameters=parameters,
            activation_bytes=size,
            fits=self._fits(size) if is_accelerated else None,
            estimated_ms=self._estimate(node, macs, parameters, size or 0) if is_accelerated else None,
        )

    def _estimate(self, node: Node, macs: int, parameters: int, size: int) -> Estimate | None:
        """Arithmetic, DDR traffic and a fixed cost, one after another. Weights always come from DDR."""
        rules, core, bits = self._rules, self._core, self._target.bits
        if core is None or self._obstacle:
            return None
        macs_per_ms = core.macs_per_cycle * core.megahertz * 1e3 * rules.mac_share
        if bits == 16:
            macs_per_ms *= rules.mac_rate_at_16_bits
        bytes_per_ms = core.ddr_gigabytes_per_second * 1e6 * rules.ddr_share
        crossing = self._bytes(name for name in self._activations(node) if self._crosses(node, name)) or 0
        least = most = crossing
        work = macs / macs_per_ms
        if node.op not in rules.free and node.output not in self._fixed:
            work += rules.layer_microseconds / 1e3 + parameters * bits / 8 / bytes_per_ms
            # Where the memory is not known, the low end has the activations on the chip and the high end off it.
            least = size if self._fits(size) == "DDR" else crossing
            most = size if self._fits(size) in ("DDR", "unknown") else crossing
        return Estimate(rules.low * (work + least / bytes_per_ms), rules.high * (work + most / bytes_per_ms))

    def _crosses(self, node: Node, name: str) -> bool:
        """Whether the tensor enters or leaves the node's subgraph, which it does through DDR."""
        graph, own = self._graph, self._subgraph_of[node]
        if name not in node.outputs:
            return name not in graph.producers or self._subgraph_of.get(graph.producers[name]) != own
        return name in graph.output_set or any(self._subgraph_of.get(other) != own for other in graph.readers(name))

    def group(self, nodes: Iterable[Node]) -> GroupCost:
        members = [node for node in nodes if node in self.layers]
        layers: Sequence[LayerCost] = [self.layers[node] for node in members]
        site = self._prediction.context.site
        parameters = {name: count for node in members for name, count in self._parameters(site(node)).items()}
        accelerated = [layer for layer in layers if layer.fits]
        sizes = [layer.activation_bytes for layer in accelerated or layers]
        largest = None if None in sizes else max(filter(None, sizes), default=0)
        times = [layer.estimated_ms for layer in layers if layer.estimated_ms]
        return GroupCost(
            layers=len(layers),
            multiply_accumulates=sum(layer.multiply_accumulates for layer in layers),
            parameters=sum(parameters.values()),
            activation_bytes=largest,
            fits=self._fits(largest) if accelerated else None,
            estimated_ms=Estimate(sum(t.low for t in times), sum(t.high for t in times)) if times else None,
        )
