"""The fixed sizes of the importer's tables, and what may cross a network's border."""

from collections.abc import Sequence

from tidlcheck.checks.registry import effective_rank, listing
from tidlcheck.findings import Effect
from tidlcheck.formats.onnx.tensors import is_sparse
from tidlcheck.graph import UNKNOWN, Constant, Graph, Node, format_shape
from tidlcheck.graph.model import once_per_graph
from tidlcheck.importer import faults
from tidlcheck.importer.layers.kinds import RESHAPES, LayerKind
from tidlcheck.importer.layers.network import Layer, Network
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
_MAY_BE_REMOVED = (*RESHAPES, LayerKind.TRANSPOSE)


def check_capacity(network: Network, nodes: Sequence[Node]) -> None:
    """Of an ONNX network before its merges. `nodes` include those that only make constants."""
    check_counts(network)
    _check_name_lengths(network, nodes)
    _check_border_names(network)
    _check_storage(network, nodes)
    if network.context.profile.is_osrt:
        _check_border_types(network)
    for layer in network:
        if layer.outputs and not network.consumers_of_all_outputs(layer):
            network.report(faults.DEAD_NODE, layer.node, "nothing reads its output")
    for node in network.nodes:
        _check_sizes(network, node)


def _report_limit(network: Network, name: str, effect: Effect, node: Node | None, message: str) -> None:
    """With the evidence of the release's `[limits]`."""
    network.findings.report(name, effect, node, message, network.context.profile.release.limits.evidence)


def check_counts(network: Network) -> None:
    """The numbers of inputs and outputs."""
    profile = network.context.profile
    graph = network.context.graph
    limits = profile.release.limits
    if profile.is_osrt:
        whole = "a subgraph"
        inputs = len(network.inputs)
        outputs = len(network.outputs)
    else:
        # Tensors around refused nodes would not be borders in a model that imports.
        whole = "the network"
        inputs = len([name for name in network.inputs if name not in graph.producers])
        outputs = len([name for name in network.outputs if name in graph.output_set])

    if inputs > limits.inputs:
        message = f"{whole} has {inputs} inputs; the limit is {limits.inputs}"
        _report_limit(network, "size-limit", "fails", None, message)
    elif profile.is_osrt and inputs > limits.calibration_inputs:
        message = f"{whole} has {inputs} inputs; calibration's buffer holds {limits.calibration_inputs}, unchecked"
        network.findings.report("size-limit", "warning", None, message, "source")
    if outputs > limits.outputs:
        message = f"{whole} has {outputs} outputs; the limit is {limits.outputs}"
        _report_limit(network, "size-limit", "fails" if profile.is_osrt else "unknown", None, message)


def _check_sizes(network: Network, node: Node) -> None:
    limits = network.context.profile.release.limits
    site = network.context.site(node)
    input_shape = site.shape() or ()
    output_shape = site.out_shape() or ()
    if 0 in output_shape and 0 not in input_shape:
        network.report(faults.EMPTY_TENSOR, node, f"its output {format_shape(output_shape)} is empty")

    longest = max(input_shape + output_shape, default=0)
    if longest > limits.dim:
        message = f"it has a dim of {longest}; TIDL holds {limits.dim}"
        network.findings.report("size-limit", "fails", node, message, "source")
    elif node.op in ("Conv", "ConvTranspose", "Resize", "Upsample") and max(input_shape[2:], default=0) > limits.side:
        shape = format_shape(input_shape)
        message = f"its input is {shape}; TIDL's kernels hold a side in 16 bits, up to {limits.side}"
        network.findings.report("size-limit", "unknown", node, message, "source")


def _check_name_lengths(network: Network, nodes: Sequence[Node]) -> None:
    profile = network.context.profile
    limits = profile.release.limits
    for node in nodes:
        longest = max(map(len, map(str.encode, (node.name, *node.inputs, *node.outputs))))
        if longest > limits.safe_name_bytes:
            message = (
                f"it has a name of {longest} bytes; TIDL holds {limits.name_bytes}, and appends to names unchecked"
            )
            _report_limit(network, "unsafe-name", "fails" if longest > limits.name_bytes else "warning", node, message)

    outputs = network.outputs if profile.is_osrt else network.context.graph.outputs
    list_bytes = len(",".join(outputs).encode())
    if profile.is_osrt and limits.output_file_bytes is not None and list_bytes > limits.output_file_bytes:
        message = (
            f"the names of a subgraph's outputs take {list_bytes} bytes together; this release names its files by "
            f"them, which leaves room for {limits.output_file_bytes}"
        )
        network.findings.report("unsafe-name", "fails", None, message, "inferred", help="Give the outputs short names.")
    elif limits.output_list_bytes is not None and list_bytes > limits.output_list_bytes:
        message = f"the outputs' names take {list_bytes} bytes together; TIDL holds {limits.output_list_bytes}"
        _report_limit(network, "unsafe-name", "fails", None, message)


def _check_border_names(network: Network) -> None:
    profile = network.context.profile
    graph = network.context.graph
    for name in (*network.inputs, *network.outputs):
        if not any(separator in name for separator in profile.release.limits.name_separators):
            continue
        is_inside_the_model = name in graph.producers and name not in graph.output_set
        if is_inside_the_model and not profile.is_osrt:
            continue
        # osrt splits at commas only, and does not look up the name of a lone input.
        is_harmless = profile.is_osrt and ("," not in name or network.inputs == [name])
        message = f"TIDL splits its lists of inputs and outputs at commas and spaces, and so the name '{name}'"
        _report_limit(network, "unsafe-name", "warning" if is_harmless else "fails", graph.producers.get(name), message)


@once_per_graph
def _sparse_or_external(graph: Graph) -> dict[str, Constant]:
    return {name: constant for name, constant in graph.constants.items() if constant.file or is_sparse(constant)}


def _check_storage(network: Network, nodes: Sequence[Node]) -> None:
    """TIDL reads only dense constants that lie inside the file."""
    profile = network.context.profile
    graph = network.context.graph
    unreadable = _sparse_or_external(graph)
    if not unreadable:
        return
    for node in nodes:
        constants = [unreadable[name] for name in node.reads if name in unreadable]
        if any(is_sparse(constant) for constant in constants):
            # The operators that read weights refuse such a node earlier. This one came in with a pattern, or is a Q/DQ.
            message = "a constant that it reads is stored as a sparse tensor, which TIDL does not read"
            network.findings.report("constant-type", "fails", node, message, "source")
        if any(constant.file for constant in constants):
            effect = external_data_effect(profile)
            if effect == "wrong":
                outcome = "so it computes with uninitialised memory"
            else:
                outcome = f"and whether ONNX Runtime {profile.release.versions.runtime} does first is not known"
            message = f"its constants are in external data, which TIDL does not load, {outcome}"
            network.report(faults.EXTERNAL_DATA, node, message, effect=effect)


def _check_border_types(network: Network) -> None:
    graph = network.context.graph
    limits = network.context.profile.release.limits
    members = set(network.nodes)
    for name in network.inputs:
        consumer = next(node for node in graph.readers(name) if node in members)
        _check_border_type(network, consumer, "input", name, limits.input_types)
    for name in network.outputs:
        _check_border_type(network, graph.producers[name], "output", name, limits.output_types)


def _check_border_type(network: Network, node: Node, side: str, name: str, allowed: Sequence[str]) -> None:
    tensor = network.context.recorded.get(name, UNKNOWN)
    most_dims = network.context.profile.release.limits.rank
    if tensor.dtype not in allowed:
        message = f"its {side} '{name}' is {tensor.dtype}, at a subgraph's border; TIDL takes {listing(allowed)}"
        _report_limit(network, "boundary-type", "fails", node, message)
    elif effective_rank(tensor.shape or ()) > most_dims:
        message = f"its {side} '{name}' has more than {most_dims} dims, at a subgraph's border"
        _report_limit(network, "rank-limit", "fails", node, message)


def check_layer_count(network: Network) -> None:
    """The layers that the importer adds and removes at the end are not replayed, so the count is a range."""
    least = 0
    most = 0
    for layer in network:
        if layer.kind not in _MAY_BE_REMOVED:
            least += 1
        most += max(len(layer.outputs), 1) + _ADDED_LAYERS.get(layer.kind, 0)
        if _needs_constant_layer(network, layer):
            least += 1
            most += 1
    limit = network.context.profile.release.limits.layers
    if most > limit:
        message = f"the network becomes between {least} and {most} layers; the limit is {limit}"
        network.findings.report("size-limit", "fails" if least > limit else "unknown", None, message, "source")


def _needs_constant_layer(network: Network, layer: Layer) -> bool:
    if layer.kind not in (LayerKind.ELEMENT_WISE, LayerKind.MATMUL, LayerKind.CONCAT):
        return False
    return any(name in network.context.graph.constants for name in layer.node.inputs)
