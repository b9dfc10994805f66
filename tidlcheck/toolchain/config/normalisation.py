"""A config's `inMean` and `inScale` against the model that they are put in front of."""

from tidlcheck.findings import Effect
from tidlcheck.graph import Graph, Node, Site, Types, tflite, views
from tidlcheck.toolchain.config.parse import Config

_CONVOLUTIONS = frozenset({"Conv", "CONV_2D", "DEPTHWISE_CONV_2D", "Conv2D", "DepthwiseConv2dNative"})
_PADS = frozenset({"Pad", "PAD"})
_MERGED_AWAY = frozenset(
    {"Add", "BatchNormalization", "Cast", "Div", "Dropout", "Identity", "Mul", "Sub", "ADD", "DIV", "MUL", "SUB"}
)


def check_folded_mean(config: Config, graph: Graph, types: Types) -> None:
    """Folded into a convolution, the mean is subtracted from its padding too, which should have stayed 0."""
    values = config.values
    is_subtracted = values.get("inDataNorm", [0])[0] and any(values.get("inMean", ()))
    if not is_subtracted or values.get("foldPreBnConv2D", 1) != 1:
        return
    for name in graph.inputs:
        padded = _first_padded_convolution(graph, name, types)
        if padded is None:
            continue
        node, is_sole_reader = padded
        effect: Effect = "wrong" if is_sole_reader else "unknown"
        verb = "is" if is_sole_reader else "may be"
        message = f"inMean {verb} folded into the convolution '{node.label}', which pads, so its border values change"
        config.report("config-value", effect, config.lines["inMean"], message, "Set foldPreBnConv2D to 0.")


def _first_padded_convolution(graph: Graph, name: str, types: Types) -> tuple[Node, bool] | None:
    """One that reads the input once TIDL has merged what lies between, and whether nothing else reads it."""
    pending = [(name, True, False)]
    while pending:
        tensor, is_sole_reader, is_padded = pending.pop()
        readers = graph.readers(tensor)
        is_sole_reader = is_sole_reader and len(readers) == 1
        for node in readers:
            if node.op in _CONVOLUTIONS and (is_padded or _pads(Site(graph, node, types))):
                return node, is_sole_reader
            has_one_variable = sum(operand not in graph.constants for operand in node.reads) == 1
            if node.op in _PADS | _MERGED_AWAY and has_one_variable:
                pending.append((node.output, is_sole_reader, is_padded or node.op in _PADS))
    return None


def _pads(site: Site) -> bool:
    """True too where the window is not known."""
    if site.graph.format == "tensorflow":
        return site.attr("padding") != "VALID" and (site.shape(1) or ())[:2] != (1, 1)
    window = views.window(site) if site.graph.format == "onnx" else tflite.window(site)
    return window is None or any(window.begin) or any(window.end)
