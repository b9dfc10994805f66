"""ADD, SUB, MUL, DIV, MINIMUM and MAXIMUM in TFLite."""

import math

from tidlcheck.checks.registry import SLOTS, CheckSite, check
from tidlcheck.graph import Shape, format_shape
from tidlcheck.graph.tensors import channels_first


def _operands(site: CheckSite) -> tuple[Shape, Shape] | None:
    """The dims of the constant and of the variable, if there is one of each."""
    if len(site.constants) != 1 or not site.variables:
        return None
    return site.dims(site.constants[0]), site.dims(site.first_variable)


def _long_axes(dims: Shape) -> list[int]:
    """Counted from the end."""
    return [at - len(dims) for at, dim in enumerate(dims) if dim != 1]


@check("broadcast-shape", "its constant is a vector whose length is not the channel count")
def vector_on_channels(site: CheckSite) -> str | None:
    constant, variable = _operands(site) or ((), ())
    if len(_long_axes(constant)) == 1 and channels_first(variable)[-3:-2] != (math.prod(constant),):
        return (
            f"its constant {format_shape(constant)} does not lie on the channels of {format_shape(variable)}; "
            "TIDL takes vectors only along the last of 4 dims"
        )
    return None


@check("broadcast-shape", "its constant is a vector as long as the channels, on another axis")
def vector_axis(site: CheckSite) -> str | None:
    constant, variable = _operands(site) or ((), ())
    axes = _long_axes(constant)
    if len(axes) == 1 and axes[0] != (-1 if len(variable) == 4 else -3):
        return f"TIDL applies its constant {format_shape(constant)} along the channels of {format_shape(variable)}"
    return None


@check("broadcast-shape", "its constant has several dims above 1, and fewer dims than its input's 4")
def constant_of_full_rank(site: CheckSite) -> str | None:
    constant, variable = _operands(site) or ((), ())
    if len(_long_axes(constant)) > 1 and len(constant) < len(variable) == 4:
        return f"TIDL lines its constant {format_shape(constant)} up with C,H,W, and the model with H,W,C"
    return None


@check("broadcast-shape", "its constant has several dims above 1{instead}")
def vector_at_most(site: CheckSite, *, instead: str = "") -> str | None:
    constant, _ = _operands(site) or ((), ())
    if len(_long_axes(constant)) > 1:
        return f"its constant {format_shape(constant)} is neither a number nor a vector{instead}"
    return None


@check("broadcast-shape", "its constant has several dims above 1, and neither its input's shape nor a plane's")
def plane_broadcast(site: CheckSite, *, patterns: list[str]) -> str | None:
    """A pattern has a sign for each of TIDL's dims: 1 where both are 1, = where equal, and b where broadcast."""
    constant, variable = _operands(site) or ((), ())
    if len(_long_axes(constant)) < 2:
        return None
    moved = (*constant[:-3], constant[-1], *constant[-3:-1]) if len(constant) >= 3 else constant
    pairs = zip(*(((1,) * SLOTS + dims)[-SLOTS:] for dims in (moved, channels_first(variable))), strict=True)
    pattern = "".join("1" if a == b == 1 else "=" if a == b else "b" if 1 in (a, b) else "x" for a, b in pairs)
    if pattern in patterns or set(pattern) <= {"1", "="}:
        return None
    return f"TIDL does not broadcast its constant {format_shape(constant)} against {format_shape(variable)}"


@check("broadcast-shape", "its two variable inputs differ, other than by a broadcast over H and W")
def variables_match(site: CheckSite) -> str | None:
    if len(site.variables) != 2:
        return None
    a, b = (channels_first(site.dims(at)) for at in (0, 1))
    differing = [at for at in range(-min(len(a), 2), 0) if len(a) == len(b) and a[at] != b[at]]
    smaller = differing and (a if a[differing[0]] == 1 else b)
    if a == b or (smaller and len(smaller) > 1 and smaller[-1] == smaller[-2]):
        return None
    return f"TIDL does not broadcast {format_shape(site.dims(0))} against {format_shape(site.dims(1))}"


@check("operand-count", "both its inputs are variable")
def one_variable(site: CheckSite) -> str | None:
    return "both its inputs are variable, and TIDL looks for a constant" if len(site.variables) > 1 else None


@check("swapped-operands", "its constant comes first, so that the importer takes it for an input without a shape")
def constant_second(site: CheckSite) -> str | None:
    return "its constant comes first, and TIDL takes it for an input without a shape" if site.constants == [0] else None


@check("operand-count", "its second input is not a constant of one value")
def scalar_bound(site: CheckSite) -> str | None:
    constant = site.constant(1)
    if constant is None or constant.size != 1:
        return "TIDL makes it a clip, which needs a single stored value as its second input"
    return None


@check("substitute-weights", "its constant has one value, which is not spread over all channels")
def scalar_spread(site: CheckSite) -> str | None:
    operands = _operands(site)
    if operands is None or _long_axes(operands[0]):
        return None
    constant, variable = operands
    if len(variable) == 4 and (site.profile.is_osrt or not constant or variable[3] == 1):
        return None
    # The delegate spreads it over one channel, which is right for what a dense layer or the model's input gives.
    source = site.graph.producers.get(site.node.input(site.first_variable))
    if site.profile.is_osrt and len(variable) == 2 and (source is None or source.op == "FULLY_CONNECTED"):
        return None
    return f"TIDL does not spread its constant {format_shape(constant)} over the channels of {format_shape(variable)}"


@check("swapped-operands", "its constant comes first, or has several dims above 1")
def plain_divisor(site: CheckSite) -> str | None:
    if site.constants == [0]:
        return "it divides a constant by a variable, and TIDL does not keep that order"
    return vector_at_most(site, instead=", so TIDL multiplies by it")
