"""Element-wise arithmetic, activations with parameters, matrix products and quantisation."""

import math

import numpy as np

from tidlcheck.analysis.routes import describe_route
from tidlcheck.checks.operands import constant_input, effective_input_rank
from tidlcheck.checks.registry import CheckSite, check
from tidlcheck.graph import Shape, format_shape
from tidlcheck.graph.views import clip_bounds


def lies_on_channels(dims: Shape) -> bool:
    """Whether the only dim that is not 1 is the third from the end."""
    return len(dims) >= 3 and dims[-3] != 1 and math.prod(dims) == dims[-3]


def is_per_channel(constant: Shape, variable: Shape) -> bool:
    """One value, or one for each of the variable's channels."""
    if math.prod(constant) == 1:
        return True
    return lies_on_channels(constant) and len(variable) >= 3 and constant[-3] == variable[-3]


@check("constant-type", "its constant is a scalar{also} that is not float32")
def float_scalar(site: CheckSite, *, any_rank: bool = False, also: str = "") -> str | None:
    for index in site.constants[:1]:
        dims = site.dims(index)
        if (not dims or (any_rank and math.prod(dims) == 1)) and site.dtype(index) != "float32":
            return f"its scalar constant is {site.dtype(index)}; TIDL takes float32"
    return None


@check("broadcast-shape", "its constant is per channel, and the other operand has another number of channels")
def channel_broadcast(site: CheckSite) -> str | None:
    for index in site.constants[:1]:
        constant = site.dims(index)
        variable = site.dims(site.first_variable)
        if lies_on_channels(constant) and not is_per_channel(constant, variable):
            return f"its per-channel constant {format_shape(constant)} enlarges its input {format_shape(variable)}"
    return None


@check("swapped-operands", "the first operand is constant{unless}; the operands are swapped")
def variable_first(site: CheckSite, *, sign: str, per_channel_is_right: bool = False, unless: str = "") -> str | None:
    if site.constants != [0] or (per_channel_is_right and is_per_channel(site.dims(0), site.dims(1))):
        return None
    return f"TIDL computes x {sign} c instead of c {sign} x, c being the constant"


@check("broadcast-overrun", "its constant has one element and two or more dims, against a whole feature map")
def flat_constant(site: CheckSite) -> str | None:
    for index in site.constants[:1]:
        constant = site.dims(index)
        variable = site.dims(site.first_variable)
        whole_map = len(variable) >= 3 and min(variable[-3:]) > 1 and math.prod(variable[:-3]) == 1
        if len(constant) >= 2 and math.prod(constant) == 1 and whole_map:
            return f"TIDL expands its constant {format_shape(constant)} by reading past its end"
    return None


@check("clip-range", "its minimum is above 0, or its maximum is not")
def clip_spans_zero(site: CheckSite) -> str | None:
    low, high = clip_bounds(site)
    if low is None:
        low = -math.inf
    if high is None:
        high = math.inf
    return None if low <= 0 < high else f"its range is {low:g} to {high:g}; TIDL needs min <= 0 < max"


@check("quantized-clip", "it narrows the range of int8 or uint8 values; its bounds are ignored")
def unquantized_clip(site: CheckSite) -> str | None:
    dtype = site.dtype()
    low, high = clip_bounds(site)
    if dtype not in ("int8", "uint8") or low is None or high is None:
        return None
    codes = np.iinfo(dtype)
    if low <= codes.min and high >= codes.max:
        return None
    return f"it clips {dtype} values to {low:g} to {high:g}, and TIDL ignores bounds of that type"


@check("prelu-slope", "its slope is neither one value nor one per channel (axis -3){instead}")
def slope_per_channel(site: CheckSite, *, instead: str = "", by_value: bool = False) -> str | None:
    slope = site.constant(1)
    data = site.dims(0)
    if slope is None or is_per_channel(slope.shape, data):
        return None
    if by_value and (slope.value() == slope.value().flat[0]).all():
        return None
    return f"its slope {format_shape(slope.shape)} is not per channel for an input of {format_shape(data)}{instead}"


@check("pow-exponent", "its constant is not of shape [] or [1]{instead}")
def single_exponent(site: CheckSite, *, instead: str = "", by_value: bool = False) -> str | None:
    for index in site.constants[:1]:
        dims = site.dims(index)
        if dims in ((), (1,)):
            return None
        constant = site.graph.constants[site.node.inputs[index]]
        if by_value and len(set(constant.value().flat)) == 1:
            return None
        return f"its constant is {format_shape(dims)}, and TIDL takes one value{instead}"
    return None


@check("computed-parameter", "neither operand is a stored constant{instead}")
def one_constant(site: CheckSite, *, instead: str = "") -> str | None:
    return None if site.constants else constant_input(site, index=1, role="exponent", instead=instead)


@check("value-range", "its exponent is {bound} or more in magnitude, and overflows")
def exponent_magnitude(site: CheckSite, *, bound: float) -> str | None:
    exponent = site.scalar(1)
    if exponent is not None and abs(exponent) >= bound:
        return f"its exponent is {exponent:g}, and TIDL's field for it overflows at {bound:g}"
    return None


def _all_recorded(site: CheckSite) -> bool:
    """The importer skips its rules on matrix products unless every operand has a shape of rank 1 or more."""
    return all(site.dims_of(name) for name in site.node.reads + site.node.outputs)


@check(
    "matmul-form", "its first variable has more than {most} dims after leading 1s, or its weights fewer than {least}"
)
def matrix_ranks(site: CheckSite, *, most: int, least: int) -> str | None:
    if not _all_recorded(site):
        return None
    weights = site.dims(next(iter(site.constants), 1))
    if len(weights) < least:
        return f"its operand {format_shape(weights)} is a vector; TIDL needs {least} dims"
    return effective_input_rank(site, most=most)


@check("matmul-form", "it has more than one variable input, `transA`, or an `alpha` or `beta` other than 1")
def plain_gemm(site: CheckSite) -> str | None:
    if not _all_recorded(site):
        return None
    if len(site.variables) > 1:
        return f"it has more than one variable input: {describe_route(site.graph, site.node.inputs[site.variables[1]])}"
    return _gemm_factors(site, "; TIDL takes only the default")


def _gemm_factors(site: CheckSite, then: str) -> str | None:
    for name, default in (("transA", 0), ("alpha", 1), ("beta", 1)):
        if site.attr(name, default) != default:
            return f"{name} is {site.attr(name):g}{then}"
    return None


@check("matmul-form", "its bias is not [N] or [1,N], N being the output's width")
def gemm_bias_row(site: CheckSite) -> str | None:
    if not site.node.input(2) or not _all_recorded(site):
        return None
    if site.constant(2) is None:
        return f"its bias is not a stored constant: {describe_route(site.graph, site.node.input(2))}"
    bias = site.dims(2)
    width = site.dims_of(site.node.output)[-1]
    if bias in ((width,), (1, width)):
        return None
    return f"its bias is {format_shape(bias)}; TIDL takes [{width}] or [1,{width}]"


@check("matmul-form", "its first operand is the constant one{then}")
def gemm_variable_first(site: CheckSite, *, one_row: bool, then: str) -> str | None:
    if site.variables == [1] and (site.dims_of(site.node.output)[:1] == (1,)) == one_row:
        return f"its first operand is the constant one{then}"
    return None


@check("scalar-bias", "its bias has rank 0")
def gemm_bias_not_scalar(site: CheckSite) -> str | None:
    if site.node.input(2) and site.rank(2) == 0 and site.dims_of(site.node.output)[-1:] != (1,):
        return "TIDL does not broadcast its scalar bias, and reads past it"
    return None


@check("matmul-form", "`transA`, `alpha` or `beta` escaped the rules above for want of shapes; they are ignored")
def gemm_factors_ignored(site: CheckSite) -> str | None:
    return _gemm_factors(site, ", which TIDL ignores here")


@check("matmul-form", "both operands have an axis -3, of different sizes above 1")
def matmul_broadcast(site: CheckSite) -> str | None:
    a = site.dims(0)
    b = site.dims(1)
    if min(len(a), len(b)) >= 3 and a[-3] != b[-3] and 1 not in (a[-3], b[-3]):
        return f"the batches of {format_shape(a)} and {format_shape(b)} differ"
    return None


@check("slow-layer", "input width times output width is above {most}")
def matrix_size(site: CheckSite, *, most: int) -> str | None:
    widths = site.dims(0)[-1:] + site.dims_of(site.node.output)[-1:]
    if len(widths) == 2 and math.prod(widths) > most:
        return f"its matrix has {widths[0]} x {widths[1]} entries; above {most} TI expects it to be slow"
    return None


@check(
    "quantization-form", "it quantises an activation per axis or to more than 8 bits, or weights along an axis but 0"
)
def quantization_form(site: CheckSite) -> str | None:
    scale = site.constant(1)
    source = site.graph.producers.get(site.node.input(0))
    is_weight = site.node.input(0) in site.graph.constants or (
        source is not None and source.input(0) in site.graph.constants
    )
    if not is_weight and site.dtype(2) in ("int16", "uint16"):
        return f"TIDL takes its {site.dtype(2)} range for an 8-bit one"
    if scale is None or scale.size == 1 or (scale.value() == scale.value().flat[0]).all():
        return None
    if not is_weight:
        return "it quantises an activation per axis, and TIDL uses the first scale for all"
    axis = site.attr("axis", 1) % (site.rank() or 1)
    return f"its weights are quantised along axis {axis}, and TIDL applies the scales along axis 0" if axis else None
