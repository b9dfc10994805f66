"""The fixed sizes of the importer's tables, and what may cross a network's border."""

from collections.abc import Sequence

from tidlcheck.checks.registry import effective_rank, listing
from tidlcheck.findings import Effect
from tidlcheck.formats.onnx.tensors import is_sparse
from tidlcheck.graph import UNKNOWN, Node, format_shape
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import LayerKind
from tidlcheck.importer.layers.network import Network
from tidlcheck.target import Evidence
from tidlcheck.target.onnx_runtimes import external_data_effect

# Reshapes, transposes and constants that the importer may add around a layer, at most.
_ADDED_LAYERS = {
    LayerKind.SOFTMAX: 4,
    LayerKind.LAYER_NORM: 4,
    LayerKind.INSTANCE_NORM: 3,
    LayerKind.REDUCE_MEAN: 3,
    LayerKind.REDUCE_SUM: 3,
    LayerKind.PATCH_EMBEDDING: 8,
    LayerKind.MATMUL: 2,
    LayerKind.GEMM: 2,
    LayerKind.BLOCKS: 2,
    LayerKind.GRID_SAMPLE: 2,
    LayerKind.GATHER: 2,
    LayerKind.EXPAND: 1,
    LayerKind.DECONVOLUTION: 1,
}


def check_capacity(network: Network, nodes: Sequence[Node]) -> None:
    check_counts(network)
    _check_names(network, nodes)
    _check_storage(network, nodes)
    if network.context.profile.is_osrt:
        _check_border_types(network)
    limits = network.context.profile.release.limits
    for layer in network:
        if layer.outputs and not any(map(network.readers_of, layer.outputs)):
            network.report(faults.DEAD_NODE, layer.node, "nothing reads its output")
    for node in network.nodes:
        site = network.context.site(node)
        shape = site.shape() or ()
        if 0 not in shape and 0 in (site.out_shape() or ()):
            network.report(faults.EMPTY_TENSOR, node, f"its output {format_shape(site.out_shape())} is empty")
        if (longest := max((*shape, *(site.out_shape() or ())), default=0)) > limits.dim:
            _report(
                network, "size-limit", "fails", node, f"it has a dim of {longest}; TIDL holds {limits.dim}", "source"
            )
        elif node.op in ("Conv", "ConvTranspose", "Resize", "Upsample") and max(shape[2:], default=0) > limits.side:
            message = f"its input is {format_shape(shape)}; TIDL's kernels hold a side in 16 bits, up to {limits.side}"
            _report(network, "size-limit", "unknown", node, message, "source")


def _report(
    network: Network, name: str, effect: Effect, node: Node | None, message: str, evidence: Evidence | None = None
) -> None:
    context = network.context
    network.findings.report(name, effect, node, message, evidence or context.profile.release.limits.evidence)


def check_counts(network: Network) -> None:
    profile, graph = network.context.profile, network.context.graph
    limits, whole = profile.release.limits, "a subgraph" if profile.is_osrt else "the network"
    # Stand-alone, tensors around refused nodes would not be borders in a model that imports.
    inputs = len([name for name in network.inputs if profile.is_osrt or name not in graph.producers])
    outputs = len([name for name in network.outputs if profile.is_osrt or name in graph.output_set])
    if inputs > limits.inputs:
        _report(network, "size-limit", "fails", None, f"{whole} has {inputs} inputs; the limit is {limits.inputs}")
    elif profile.is_osrt and inputs > limits.calibration_inputs:
        message = f"{whole} has {inputs} inputs; calibration's buffer holds {limits.calibration_inputs}, unchecked"
        _report(network, "size-limit", "warning", None, message, "source")
    if outputs > limits.outputs:
        effect: Effect = "fails" if profile.is_osrt else "unknown"
        _report(network, "size-limit", effect, None, f"{whole} has {outputs} outputs; the limit is {limits.outputs}")


def _check_names(network: Network, nodes: Sequence[Node]) -> None:
    context = network.context
    limits = context.profile.release.limits
    for node in nodes:
        longest = max(len(name.encode()) for name in (node.name, *node.inputs, *node.outputs))
        if longest > limits.safe_name_bytes:
            fatal = longest > limits.name_bytes
            message = (
                f"it has a name of {longest} bytes; TIDL holds {limits.name_bytes}, and appends to names unchecked"
            )
            _report(network, "unsafe-name", "fails" if fatal else "warning", node, message)
    joined = len(",".join(network.outputs if context.profile.is_osrt else context.graph.outputs).encode())
    if limits.output_list_bytes is not None and joined > limits.output_list_bytes:
        message = f"the outputs' names take {joined} bytes together; TIDL holds {limits.output_list_bytes}"
        _report(network, "unsafe-name", "unknown" if context.profile.is_osrt else "fails", None, message)
    for name in (*network.inputs, *network.outputs):
        is_interface = name not in context.graph.producers or name in context.graph.output_set
        if any(separator in name for separator in limits.name_separators) and (is_interface or context.profile.is_osrt):
            message = f"TIDL splits its lists of inputs and outputs at commas and spaces, and so the name '{name}'"
            # osrt splits at commas only, and does not look up the name of a lone input.
            is_harmless = context.profile.is_osrt and ("," not in name or network.inputs == [name])
            effect: Effect = "warning" if is_harmless else "fails"
            _report(network, "unsafe-name", effect, context.graph.producers.get(name), message)


def _check_storage(network: Network, nodes: Sequence[Node]) -> None:
    """TIDL reads only dense constants that lie inside the file."""
    context = network.context
    for node in nodes:
        constants = {name: context.graph.constants[name] for name in node.reads if name in context.graph.constants}
        if any(map(is_sparse, constants.values())):
            # The operators that read weights refuse such a node earlier. This one came in with a pattern, or is a Q/DQ.
            message = "a constant that it reads is stored as a sparse tensor, which TIDL does not read"
            _report(network, "constant-type", "fails", node, message, "source")
        if any(constant.file for constant in constants.values()):
            effect = external_data_effect(context.profile)
            if effect == "wrong":
                outcome = "so it computes with uninitialised memory"
            else:
                outcome = f"and whether ONNX Runtime {context.profile.release.versions.runtime} does first is not known"
            message = f"its constants are in external data, which TIDL does not load, {outcome}"
            network.findings.report_fault(faults.EXTERNAL_DATA, node, message, effect=effect)


def _check_border_types(network: Network) -> None:
    context = network.context
    limits, graph = context.profile.release.limits, context.graph
    members = set(network.nodes)
    for side, names, allowed in (
        ("input", network.inputs, limits.input_types),
        ("output", network.outputs, limits.output_types),
    ):
        for name in names:
            tensor = context.recorded.get(name, UNKNOWN)
            node = graph.producers[name] if side == "output" else next(r for r in graph.readers(name) if r in members)
            if tensor.dtype not in allowed:
                message = (
                    f"its {side} '{name}' is {tensor.dtype}, at a subgraph's border; TIDL takes {listing(allowed)}"
                )
                _report(network, "boundary-type", "fails", node, message)
            elif effective_rank(tensor.shape or ()) > limits.rank:
                message = f"its {side} '{name}' has more than {limits.rank} dims, at a subgraph's border"
                _report(network, "rank-limit", "fails", node, message)


def check_layer_count(network: Network) -> None:
    limit, constants = network.context.profile.release.limits.layers, network.context.graph.constants
    least = most = 0
    for layer in network:
        with_constant = layer.kind in (LayerKind.ELEMENT_WISE, LayerKind.MATMUL, LayerKind.CONCAT) and any(
            name in constants for name in layer.node.inputs
        )
        least += (
            layer.kind not in (LayerKind.RESHAPE, LayerKind.SQUEEZE, LayerKind.FLATTEN, LayerKind.TRANSPOSE)
        ) + with_constant
        most += max(len(layer.outputs), 1) + with_constant + _ADDED_LAYERS.get(layer.kind, 0)
    if most > limit:
        message = f"the network becomes between {least} and {most} layers; the limit is {limit}"
        _report(network, "size-limit", "fails" if least > limit else "unknown", None, message, "source")
