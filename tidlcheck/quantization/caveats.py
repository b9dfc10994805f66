"""What a simulation cannot vouch for."""

from collections.abc import Iterator, Sequence

from tidlcheck.compare import is_dead
from tidlcheck.frames.frame import Frame
from tidlcheck.importer.context import QUANTIZERS
from tidlcheck.importer.frontends.onnx import optimizer
from tidlcheck.importer.prediction import Prediction
from tidlcheck.quantization.layers import KEEP_THE_FORMAT, Kind, Layer, Subgraph
from tidlcheck.quantization.outputs import OutputResult
from tidlcheck.quantization.precision import input_bits, unrunnable_pools, widths
from tidlcheck.quantization.prequantized import layers_without_range, skips_calibration
from tidlcheck.quantization.results import Caveat, Doubt
from tidlcheck.quantization.scheme import Scheme
from tidlcheck.target import Profile

MEASURED_RELEASE = "11.2"
_MEASURED_DEVICE = "tda4vm"
_IMPORT_TROUBLES = {
    "fails": "TIDL cannot import this model",
    "wrong": "TIDL gets this model wrong, in ways that the figures need not show",
    "unknown": "it is not known how TIDL imports this model",
}
_OTHER_ROUNDING = frozenset(
    {
        optimizer.Kind.DIV_MUL,
        optimizer.Kind.MATMUL_ADD,
        optimizer.Kind.GEMM_SUM,
        optimizer.Kind.MERGE_QUANTIZERS,
        optimizer.Kind.INSERT_QUANTIZERS,
    }
)
"""The optimiser's changes that TIDL's own merges do not make too, and that do more than move data."""
_MEASURED_PREQUANTIZED = frozenset(
    {
        Kind.INPUT,
        Kind.CONSTANT,
        Kind.CONVOLUTION,
        Kind.DENSE,
        Kind.AFFINE,
        Kind.TABLE,
        Kind.ADD,
        Kind.MUL,
        Kind.MAX,
        Kind.MIN,
        Kind.CONCAT,
        Kind.GLOBAL_POOL,
        Kind.MAX_POOL,
        Kind.RESHAPE,
    }
)


def caveats_of(profile: Profile, prediction: Prediction, subgraphs: Sequence[Subgraph]) -> Iterator[Caveat]:
    target = profile.target
    if target.release != MEASURED_RELEASE:
        message = f"the arithmetic of release {target.release} is not known; that of {MEASURED_RELEASE} is simulated"
        yield Caveat(Doubt.RELEASE, message)
    if subgraphs and target.device != _MEASURED_DEVICE:
        message = f"what differs on {target.device.upper()} was read in TI's source, and not measured"
        yield Caveat(Doubt.SOURCE_ONLY, message)
    for effect, trouble in _IMPORT_TROUBLES.items():
        if findings := [found for found in prediction.findings if found.effect == effect]:
            names = ", ".join(dict.fromkeys(found.name for found in findings))
            nodes = tuple(dict.fromkeys(name for found in findings if (name := found.node or found.output)))
            yield Caveat(Doubt.IMPORT, f"{trouble} ({names}); see 'tidlcheck lint'", nodes)
    if changed := _changed_by_the_optimizer(profile, prediction):
        message = (
            "ONNX Runtime's optimiser changes the layers, and the model is simulated without it; "
            "compile and simulate it with --ort-optimizer off"
        )
        yield Caveat(Doubt.IMPORT, message, changed)
    if on_integers := tuple(
        dict.fromkeys(node.label for layer in _arithmetic_on_indices(subgraphs) for node in layer.nodes)
    ):
        yield Caveat(Doubt.LAYER, "arithmetic on 32-bit integers is not modelled", on_integers)
    unmodelled: dict[str, list[str]] = {}
    for layer in (layer for subgraph in subgraphs for layer in subgraph.layers if layer.kind is Kind.OTHER):
        unmodelled.setdefault(layer.nodes[0].op, []).append(layer.nodes[0].label)
    for op, labels in unmodelled.items():
        message = (
            f"the fixed-point kernel of {op} is not modelled; it is run in float, and rounded to its input's scale"
        )
        yield Caveat(Doubt.LAYER, message, tuple(labels))


def caveats_of_scheme(subgraphs: Sequence[Subgraph], scheme: Scheme) -> Iterator[Caveat]:
    pools = [pool for subgraph in subgraphs for pool in unrunnable_pools(widths(subgraph, scheme))]
    if pools:
        message = "a MaxPool in the 16-bit list reads 8 bits, and TIDL's network does not run; list its producer too"
        yield Caveat(Doubt.IMPORT, message, tuple(node.label for pool in pools for node in pool.nodes))
    averages = [pool for subgraph in subgraphs for pool in _averages_of_two_widths(subgraph, scheme)]
    if averages:
        message = (
            "an AveragePool has 8 bits on one side and 16 on the other, and TIDL's network does not run; "
            "put both it and its producer in the 16-bit list, or neither"
        )
        yield Caveat(Doubt.IMPORT, message, tuple(node.label for pool in averages for node in pool.nodes))
    if scheme.prequantized:
        yield from _caveats_of_quantizers(subgraphs, scheme)


def _caveats_of_quantizers(subgraphs: Sequence[Subgraph], scheme: Scheme) -> Iterator[Caveat]:
    without_range = [layer for subgraph in subgraphs for layer in layers_without_range(subgraph, scheme)]
    if without_range:
        message = "TIDL skips calibration and leaves some tensors without a range (missing-range); see 'tidlcheck lint'"
        yield Caveat(Doubt.IMPORT, message, tuple(layer.output for layer in without_range))
    if not all(skips_calibration(subgraph, scheme) for subgraph in subgraphs[1:]):
        message = (
            "a later subgraph needs calibration, but in pre-quantised mode TI's provider does not run the earlier "
            "ones to give it inputs; put a Q/DQ pair behind each layer"
        )
        yield Caveat(Doubt.IMPORT, message)
    layers = (layer for subgraph in subgraphs for layer in subgraph.layers)
    unmeasured = [layer for layer in layers if not _is_measured_prequantized(layer, scheme)]
    if unmeasured:
        labels = dict.fromkeys(layer.nodes[0].label for layer in unmeasured if layer.nodes)
        yield Caveat(Doubt.LAYER, "some layers are not modelled exactly in pre-quantised mode", tuple(labels))


def _is_measured_prequantized(layer: Layer, scheme: Scheme) -> bool:
    if layer.kind is Kind.TABLE:
        # Quantisers keep TIDL from fusing a written-out function, such as SiLU.
        return not layer.is_inner and sum(node.op not in QUANTIZERS for node in layer.nodes) == 1
    if layer.kind in (Kind.MAX, Kind.MIN) and scheme.asymmetric:
        return False
    return layer.kind in _MEASURED_PREQUANTIZED and (layer.kind is Kind.CONSTANT or not layer.is_inner)


def _averages_of_two_widths(subgraph: Subgraph, scheme: Scheme) -> Iterator[Layer]:
    width = widths(subgraph, scheme)
    for layer in subgraph.layers:
        if layer.kind is not Kind.AVERAGE_POOL:
            continue
        if input_bits(width, layer, subgraph.sources(layer)[0]) != width[layer].output:
            yield layer


def _changed_by_the_optimizer(profile: Profile, prediction: Prediction) -> tuple[str, ...]:
    """At the level that `config` would choose: the nodes that change sides, or that then round otherwise."""
    context = prediction.context
    level = profile.options.ort_optimizer or prediction.optimizer_level
    if context.graph.format != "onnx" or not profile.is_osrt or level == "off":
        return ()
    simulated = {node for network in prediction.networks for node in network.nodes}
    changes = optimizer.optimize(context.graph, context.inferred, context.profile).record.changes
    fused = [change.node.label for change in changes if change.kind in _OTHER_ROUNDING and change.node in simulated]
    return tuple(dict.fromkeys((*_moved_by_the_optimizer(prediction), *fused)))


def _moved_by_the_optimizer(prediction: Prediction) -> tuple[str, ...]:
    simulated = {node for network in prediction.networks for node in network.nodes}
    placed = ((node, place) for node, place in prediction.placements.items() if place != "constant")
    computing = (item for item in placed if item[0].output not in prediction.context.inferred.values)
    return tuple(node.label for node, place in computing if (place == "accelerator") != (node in simulated))


def _arithmetic_on_indices(subgraphs: Sequence[Subgraph]) -> Iterator[Layer]:
    for subgraph in subgraphs:
        indices = {layer for layer in subgraph.layers if layer.kind is Kind.INDICES}
        for layer in subgraph.layers:
            sources = subgraph.sources(layer)
            if layer.kind in KEEP_THE_FORMAT and sources[0] in indices:
                indices.add(layer)
            elif layer.piece is None and not indices.isdisjoint(sources):
                yield layer


def caveats_of_frames(frames: Sequence[Frame], outputs: Sequence[OutputResult]) -> Iterator[Caveat]:
    if all(values.size > 1 and is_dead(values) for frame in frames for values in frame.values()):
        yield Caveat(Doubt.FRAMES, "every frame that was run holds only one value, which shows nothing")
    elif all(output.is_dead for output in outputs):
        yield Caveat(Doubt.FRAMES, "the float model's outputs are empty, NaN or constant on these frames")
