"""Which operands of arithmetic and matrix products may be constant, differ in shape, or differ in sign."""

import math

from tidlcheck.checks.arithmetic import is_per_channel
from tidlcheck.checks.registry import SLOTS, CheckSite, check
from tidlcheck.graph import Shape, Site, format_shape
from tidlcheck.graph.views import clip_bounds

_UNSIGNED = frozenset({"Relu", "Sigmoid", "HardSigmoid", "Softmax"})
_KEEP_THE_SIGN = frozenset({"Reshape", "Flatten", "Squeeze", "Transpose", "Slice", "Split", "MaxPool", "AveragePool"})


def _operands(site: CheckSite, indices: list[int]) -> list[Shape]:
    """The true shapes that are known, right-aligned into TIDL's dims."""
    shapes = (site.true.shape(index) for index in indices)
    return [((1,) * SLOTS + shape)[-SLOTS:] for shape in shapes if shape is not None]


def _both(site: CheckSite) -> str:
    return " and ".join(format_shape(site.true.shape(index)) for index in range(len(site.node.inputs)))


@check("operand-count", "neither operand is a constant, outside a layer norm")
def some_constant(site: CheckSite) -> str | None:
    return None if site.constants else f"both operands are variable; TIDL takes {site.node.op} only with a constant"


@check("operand-count", "an operand is a constant")
def all_variable(site: CheckSite) -> str | None:
    return "an operand is a constant, and nothing says that this release reads one here" if site.constants else None


@check("broadcast-shape", "its constant is neither one value nor a vector along the channels, or where allowed along W")
def vector_constant(site: CheckSite, *, on_width: bool = False) -> str | None:
    for index in site.constants[:1]:
        constant = site.dims(index)
        variable = site.true.shape(site.first_variable) or ()
        is_row = on_width and constant[-1:] == variable[-1:] == (math.prod(constant),)
        if not is_row and not is_per_channel(constant, variable):
            axes = "C or W" if on_width else "C"
            return f"its constant is {format_shape(constant)}; TIDL takes one value, or a vector along {axes}"
    return None


@check("broadcast-shape", "a variable operand is smaller than its result")
def same_shapes(site: CheckSite) -> str | None:
    volume = math.prod(site.true.out_shape() or ())
    is_small = any(math.prod(shape) < volume for shape in _operands(site, site.variables))
    return f"its operands are {_both(site)}; TIDL does not broadcast a variable" if is_small else None


@check("broadcast-shape", "an operand is broadcast along W, unless it has one value for each plane")
def same_width(site: CheckSite) -> str | None:
    shapes = _operands(site, list(range(len(site.node.inputs))))
    if any(shape[-1] == 1 < shape[-2] for shape in shapes) and any(shape[-1] > 1 for shape in shapes):
        return f"its operands are {_both(site)}; TIDL does not broadcast along the last axis alone"
    return None


@check("broadcast-shape", "a variable operand is broadcast along the batch")
def same_batch(site: CheckSite) -> str | None:
    result = site.true.out_shape() or ()
    shapes = [shape for index in site.variables if (shape := site.true.shape(index)) is not None]
    if len(result) >= 4 and result[0] > 1 and any(len(shape) < len(result) or shape[0] == 1 for shape in shapes):
        return f"its operands are {_both(site)}; TIDL does not broadcast along the batch"
    return None


@check("matmul-form", "its two variable operands differ on axis -3")
def same_batches(site: CheckSite) -> str | None:
    is_uneven = len({shape[-3] for shape in _operands(site, site.variables)}) > 1
    return f"its operands are {_both(site)}; TIDL does not broadcast between two variables" if is_uneven else None


def is_unsigned(site: Site, tensor: str) -> bool:
    """Whether TIDL stores the tensor without a sign."""
    while (producer := site.graph.producers.get(tensor)) is not None and producer.op in _KEEP_THE_SIGN:
        tensor = producer.inputs[0]
    if producer is not None and producer.op == "Clip":
        lowest = clip_bounds(site.at(producer))[0]
        return lowest is not None and lowest >= 0
    return producer is not None and producer.op in _UNSIGNED


@check("operand-signs", "of two variable operands one is unsigned, as after Softmax or Relu, and the other need not be")
def same_signs(site: CheckSite, *, both_signed: bool = False) -> str | None:
    unsigned = [is_unsigned(site, site.node.inputs[index]) for index in site.variables]
    if len(unsigned) == 2 and any(unsigned) and (both_signed or not all(unsigned)):
        return "it multiplies an unsigned operand" + ("" if both_signed else " with a signed one")
    return None


@check("matmul-form", "`transB` is not 1")
def transposed_weights(site: CheckSite, *, left_out: int = 0) -> str | None:
    return None if site.attr("transB", left_out) else "transB is 0, and TIDL is only known to take 1"
