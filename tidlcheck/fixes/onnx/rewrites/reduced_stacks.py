"""Stacks of tensors that are built only to be reduced."""

import functools

from tidlcheck.edit.builder import Builder
from tidlcheck.fixes.onnx.layout import Layout, require_float, shapes
from tidlcheck.fixes.onnx.rewrites import rewrite
from tidlcheck.fixes.rewrite import Build, Match, known, require
from tidlcheck.graph import views

_PAIRWISE = {"ReduceSum": "Add", "ReduceMean": "Add", "ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul"}


@rewrite("stack-as-pairs", cures=["concat-form", "operand-count"], ops=["Concat"], priority=10)
def stack_as_pairs(match: Match) -> Build:
    """Combine tensors two at a time, instead of stacking them and reducing the stack."""
    stack, reason = match.node, "it is not a stack that is only reduced along the stacking axis"
    reduction = match.at(known(match.graph.sole_reader(stack.output), reason))
    require(reduction.node.op in _PAIRWISE, reason)
    require_float(match)
    part, whole = shapes(match)
    axis = match.attr("axis") % len(whole)
    is_stack = part[axis] == 1 and all(match.type_of(name).shape == part for name in stack.inputs)
    require(is_stack and views.reduced_axes(reduction) == (axis,), reason)
    result, op = known(reduction.out_shape()), reduction.node.op

    def build(b: Builder) -> None:
        layout = Layout(match, b)
        layers = [layout.view(name, part[:axis] + part[axis + 1 :]) for name in stack.inputs]
        y = functools.reduce(lambda one, other: b.op(_PAIRWISE[op], one, other), layers)
        if op == "ReduceMean":
            y = b.op("Mul", y, 1 / len(layers))
        b.replace(layout.view(y, result), node=reduction.node)
        b.replace(node=stack)

    return build
