"""Element-wise arithmetic: the order, number, types and shapes of operands."""

import functools

import numpy as np

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import Layout, fixed_shape, require_float
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require

_FEW_EXPONENTS = 8


@rewrite("variable-first", cures=["swapped-operands", "pow-exponent"], ops=["Sub", "Div", "Pow"], priority=10)
def variable_first(match: Match) -> Build:
    """Write c - x as -x + c, c / x as Pow(x, -1) * c, and c ** x as Exp(x * ln c)."""
    require_float(match)
    constant = known(match.constant(0), "its first operand is not a constant")
    (c, x), op = match.node.inputs, match.node.op
    require(match.dtype(1) == "float32", "its exponent is not float32")
    require(op != "Pow" or (constant.value() > 0).all(), "its base is not positive")

    def build(b: Builder) -> None:
        if op == "Sub":
            b.replace(b.op("Add", b.op("Mul", x, -1.0), c))
        elif op == "Pow":
            b.replace(b.op("Exp", b.op("Mul", x, np.log(constant.value().astype(float)))))
        else:
            inverse = b.op("Pow", x, -1.0)
            is_one = match.scalar(0) == 1 and match.shape(1) == match.out_shape()
            b.replace(inverse if is_one else b.op("Mul", inverse, c))

    return build


@rewrite(
    "two-at-a-time", cures=["operand-count", "unsupported-operator"], ops=["Sum", "Max", "Min", "Mean"], priority=10
)
def two_at_a_time(match: Match) -> Build:
    """Compute Sum, Max, Min and Mean with two operands at a time."""
    node = match.node
    is_lacked = match.finding.name != "operand-count" and node.op in ("Max", "Min") and len(node.inputs) == 2
    require(not is_lacked, "it has two operands already")
    operands = sorted(node.inputs, key=lambda name: name in match.graph.constants)
    op = node.op if node.op in ("Max", "Min") else "Add"

    def build(b: Builder) -> None:
        result = functools.reduce(functools.partial(b.op, op), operands)
        b.replace(b.op("Div", result, float(len(operands))) if node.op == "Mean" and len(operands) > 1 else result)

    return build


@rewrite(
    "expand-variable", cures=["broadcast-shape"], ops=["Add", "Sub", "Mul", "Div", "Max", "Min", "Sum"], priority=10
)
def expand_variable(match: Match) -> Build:
    """Repeat a tensor along the channels that only its constant partner has."""
    require_float(match)
    node, result = match.node, fixed_shape(match, match.node.output)
    variables = [name for name in node.inputs if name not in match.graph.constants]
    require(len(variables) < len(node.inputs), "it has no constant operand")
    require(any(fixed_shape(match, name) != result for name in variables), "its variable operand has the full shape")

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        b.update(node, [layout.expand(name, result) if name in variables else name for name in node.inputs])

    return build


@rewrite(
    "scalar-operand",
    cures=["broadcast-overrun", "integer-constant", "constant-type", "pow-exponent"],
    ops=["Max", "Min", "Pow"],
    priority=20,
)
def scalar_operand(match: Match) -> Build:
    """Store an exponent or bound that is the same throughout as one float32."""
    require_float(match)
    node, result = match.node, fixed_shape(match, match.node.output)
    require(len(node.inputs) == 2, "it does not have two operands")
    index = 0 if node.op != "Pow" and match.constant(0) else 1
    constant = known(match.constant(index), "its second operand is computed while the model runs")
    values = np.unique(constant.value())
    require(values.size == 1, "its constant holds different values")

    def build(b: Builder) -> None:
        b.replace(Layout(match, b).expand(b.op(node.op, node.inputs[1 - index], float(values[0])), result))

    return build


@rewrite("pow-by-parts", cures=["pow-exponent", "integer-constant"], ops=["Pow"], priority=30)
def pow_by_parts(match: Match) -> Build:
    """Raise the parts of a tensor to their own exponents one by one, and join them."""
    require_float(match)
    exponents = known(match.value(1), "its exponent is computed while the model runs")
    x, shape = match.node.inputs[0], fixed_shape(match, match.node.output)
    require(match.shape() == shape and exponents.size in exponents.shape, "its exponents vary along several axes")
    axis, flat = exponents.shape.index(exponents.size) - exponents.ndim, exponents.ravel()
    values = np.unique(flat).tolist()
    require(len(values) <= _FEW_EXPONENTS, f"it has more than {_FEW_EXPONENTS} different exponents")

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        parts = [b.op("Pow", layout.take(x, axis, np.flatnonzero(flat == e).tolist()), float(e)) for e in values]
        back = np.argsort(np.argsort(flat, kind="stable"))
        b.replace(layout.take(layout.join(parts, axis), axis, back.tolist()))

    return build


@rewrite("pow-by-logarithm", cures=["pow-exponent", "computed-parameter"], ops=["Pow"], safety="unsafe", priority=200)
def pow_by_logarithm(match: Match) -> Build:
    """Write Pow as Exp(y * Log(x)), which is right for positive x only."""
    require_float(match)
    require(match.dtype(1) == "float32" and not match.constant(0), "its operands are not a variable and a float")
    x, exponent = match.node.inputs
    return lambda b: b.replace(b.op("Exp", b.op("Mul", b.op("Log", x), exponent)))
