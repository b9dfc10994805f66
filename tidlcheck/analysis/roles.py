"""What a node does to values, in the same words for ONNX, TFLite and TensorFlow."""

import math

import numpy as np

from tidlcheck.graph import Constant, Graph, Node

MOVES = frozenset(
    {
        *("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
        *("DepthToSpace", "SpaceToDepth", "ReverseSequence"),
    }
)
"""The result holds every value of the first input, and no other."""
PICKS = frozenset(
    {
        *("Slice", "Split", "Gather", "GatherElements", "GatherND", "Compress"),
        *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"),
    }
)
"""The first result holds some of the values of the first input."""
AVERAGES = frozenset({"AveragePool", "GlobalAveragePool", "ReduceMean"})
PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"})
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_RECURRENT = frozenset({"RNN", "GRU", "LSTM"})

_SPELLINGS = {
    "Abs": "ABS",
    "Add": "ADD AddV2 BiasAdd",
    "ArgMax": "ARG_MAX",
    "ArgMin": "ARG_MIN",
    "AveragePool": "AVERAGE_POOL_2D AvgPool",
    "BatchNormalization": "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    "Cast": "CAST",
    "Ceil": "CEIL",
    "Concat": "CONCATENATION ConcatV2 PACK Pack",
    "Conv": "CONV_2D DEPTHWISE_CONV_2D Conv2D DepthwiseConv2dNative",
    "ConvTranspose": "TRANSPOSE_CONV Conv2DBackpropInput",
    "DepthToSpace": "DEPTH_TO_SPACE",
    "DequantizeLinear": "DEQUANTIZE",
    "Div": "DIV RealDiv",
    "Equal": "EQUAL NOT_EQUAL NotEqual",
    "Exp": "EXP",
    "Floor": "FLOOR",
    "Gather": "GATHER GatherV2",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL GreaterEqual",
    "HardSwish": "HARD_SWISH",
    "Identity": "StopGradient Snapshot",
    "LeakyRelu": "LEAKY_RELU",
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL LessEqual",
    "Log": "LOG",
    "LpNormalization": "L2_NORMALIZATION",
    "MatMul": "FULLY_CONNECTED BATCH_MATMUL BatchMatMul BatchMatMulV2",
    "Max": "MAXIMUM Maximum",
    "MaxPool": "MAX_POOL_2D",
    "Min": "MINIMUM Minimum",
    "Mod": "FLOOR_MOD FLOOR_DIV FloorMod FloorDiv TruncateMod TruncateDiv",
    "Mul": "MUL",
    "Neg": "NEG",
    "PRelu": "PRELU",
    "Pad": "PAD MIRROR_PAD MirrorPad",
    "Pow": "POW",
    "QuantizeLinear": "QUANTIZE FAKE_QUANT FakeQuantWithMinMaxVars FakeQuantWithMinMaxArgs",
    "ReduceMax": "REDUCE_MAX Max",
    "ReduceMean": "MEAN Mean",
    "ReduceMin": "REDUCE_MIN Min",
    "ReduceSum": "SUM Sum",
    "Relu": "RELU",
    "Relu6": "RELU6",
    "Reshape": "RESHAPE SQUEEZE EXPAND_DIMS ExpandDims",
    "Resize": "RESIZE_BILINEAR ResizeBilinear",
    "ResizeNearestNeighbor": "RESIZE_NEAREST_NEIGHBOR",
    "Round": "ROUND Rint",
    "Rsqrt": "RSQRT",
    "Sigmoid": "LOGISTIC",
    "Sign": "SIGN",
    "Slice": "SLICE STRIDED_SLICE StridedSlice SPLIT SPLIT_V Split SplitV UNPACK Unpack",
    "Softmax": "SOFTMAX",
    "SpaceToDepth": "SPACE_TO_DEPTH",
    "Sqrt": "SQRT",
    "Sub": "SUB",
    "Tanh": "TANH",
    "TopK": "TOPK_V2 TopKV2",
    "Transpose": "TRANSPOSE",
    "Where": "SELECT SELECT_V2 Select SelectV2",
}
"""The TFLite and TensorFlow operators that treat values as this ONNX operator does."""
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings.split()}

_LARGEST_READ = 2**14
"""Larger weights are taken to be learnt without reading them, so that the cost follows the number of nodes."""
_SAMPLE = 1024
_FIRST_FEW = 8
_MOST_DESIGNED_VALUES = 3
_DESIGNED_STEP = 2.0**-8


def role(graph: Graph, node: Node) -> str:
    """The ONNX operator that the node acts like, or "" for one of a custom domain or a local function."""
    if graph.format != "onnx":
        name = _ROLES.get(node.op, node.op)
        return "Gather" if name == "ResizeNearestNeighbor" else name
    if node.domain or ("", node.op) in graph.functions:
        return ""
    if node.op in ("Resize", "Upsample"):
        is_nearest = node.attrs.get("mode", "nearest") == "nearest"
        extrapolates = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return "Gather" if is_nearest and not extrapolates else "Resize"
    return node.op


def data_input(graph: Graph, node: Node) -> str:
    """The tensor that the node works on: the first input, but for a few operators outside ONNX."""
    if graph.format != "onnx" and node.op in ("SPLIT", "Split"):
        return node.input(1)
    if node.op in ("TRANSPOSE_CONV", "Conv2DBackpropInput"):
        return node.input(2)
    return node.input(0)


def is_trained_layer(graph: Graph, node: Node) -> bool:
    """Whether the node multiplies by learnt weights, as opposed to a designed filter such as a box or Sobel kernel."""
    kind = role(graph, node)
    if kind not in PRODUCTS and kind not in _RECURRENT:
        return False
    for name in node.inputs[:2]:
        while (producer := graph.producers.get(name)) is not None and name not in graph.constants:
            if role(graph, producer) not in ("DequantizeLinear", "QuantizeLinear", "Cast", "Identity", "Transpose"):
                break
            name = producer.input(0)
        if (weights := graph.constants.get(name)) is not None and _looks_learnt(weights):
            return True
    return False


def is_large(weights: Constant) -> bool:
    return weights.size > _LARGEST_READ


def _has_arbitrary_values(weights: Constant) -> bool:
    values = weights.value().ravel()
    # The first few floats nearly always settle it, at a fraction of NumPy's cost.
    first = {abs(value) for value in values[:_FIRST_FEW].tolist() if value and math.isfinite(value)}
    if len(first) > _MOST_DESIGNED_VALUES and any(size % _DESIGNED_STEP for size in first):
        return True
    # Widening a signalling NaN warns.
    with np.errstate(invalid="ignore"):
        sizes = np.unique(np.abs(values[values != 0][:_SAMPLE].astype(np.float64)))
    is_varied = len(sizes) > _MOST_DESIGNED_VALUES or len(sizes) == weights.size
    if "int" in weights.dtype:
        return is_varied
    with np.errstate(all="ignore"):
        return is_varied and bool((sizes % _DESIGNED_STEP).any())


def _looks_learnt(weights: Constant) -> bool:
    is_number = weights.dtype in ("float16", "float32", "float64", "int8", "uint8")
    return is_large(weights) or (is_number and _has_arbitrary_values(weights))
