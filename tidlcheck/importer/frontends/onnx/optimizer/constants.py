"""Constant folding, and the merging of nodes that compute the same."""

from collections.abc import Hashable
from functools import cache, partial

from tidlcheck.analysis.evaluate import evaluate, is_foldable
from tidlcheck.formats.onnx.nodes import attribute_defaults, has_nested_graphs
from tidlcheck.graph import Array, Constant, Node
from tidlcheck.importer.frontends.onnx.optimizer.changes import Kind
from tidlcheck.importer.frontends.onnx.optimizer.working import Op, WorkingGraph, touch

_RANDOM = frozenset(
    {"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Multinomial", "Bernoulli", "Dropout"}
)
_SHARED_TYPES = ("float16", "float32", "float64", "int32", "int64")
_MAX_FOLDED_BYTES = 2**30

default_attributes = cache(attribute_defaults)


def fold_constants(work: WorkingGraph) -> None:
    for op in work.order():
        if op not in work.ops or not _is_foldable(work, op):
            continue
        values = _folded_values(work, op)
        if values is None:
            work.record.doubts[op.origins[0]] = "folds it into a constant, which tidlcheck cannot compute"
        elif work.propose(Kind.FOLD_CONSTANT, op):
            work.constants.update(values)
            _remove_with_feeders(work, op)


def _is_foldable(work: WorkingGraph, op: Op) -> bool:
    if op.type == "Shape":
        return work.type_of(op.inputs[0]).shape is not None
    for name in op.inputs:
        if name and work.constant(name) is None:
            return False
    if op.type == "DequantizeLinear":
        return _is_quantized_again(work, op)
    return _is_repeatable(op)


def _is_repeatable(op: Op) -> bool:
    return bool(op.type) and op.type not in _RANDOM and not (op.source and has_nested_graphs(op.source))


def _is_quantized_again(work: WorkingGraph, dequantize: Op) -> bool:
    """A quantised weight stays so, unless one node with no other input leads to a QuantizeLinear."""
    between = work.sole_consumer(dequantize.outputs[0])
    if between is None or len(between.inputs) != 1 or len(between.outputs) != 1:
        return False
    after = work.sole_consumer(between.outputs[0])
    return after is not None and after.type == "QuantizeLinear"


def _folded_values(work: WorkingGraph, op: Op) -> dict[str, Constant] | None:
    names = [name for name in op.outputs if name]
    if all(name in work.inferred.values for name in names):
        return {name: work.inferred.values[name] for name in names}
    if op.type == "Identity":
        return {names[0]: work.constants[op.inputs[0]]}
    if op.source is not None and _was_not_computable(work, op.source):
        return None
    node = op.as_node()
    results = [work.type_of(name) for name in op.outputs]
    operands = {name: work.constants[name] for name in node.reads if name in work.constants}
    types = {name: work.type_of(name) for name in node.reads}

    @cache
    def outputs() -> list[Constant]:
        size = sum(result.nbytes or 0 for result in results)
        values = evaluate(work.graph, node, types, operands, results) if size <= _MAX_FOLDED_BYTES else None
        if values is None:
            raise ValueError(f"the constant '{node.output}' cannot be computed")
        return values

    def output(index: int) -> Array:
        return outputs()[index].value()

    folded = {}
    for index, (name, result) in enumerate(zip(op.outputs, results, strict=True)):
        if result.dtype is None or result.shape is None:
            return None
        folded[name] = work.derived(result.dtype, result.shape, partial(output, index), operands.values())
    return folded


def _was_not_computable(work: WorkingGraph, node: Node) -> bool:
    """Whether shape inference has tried to fold the node already, as it does all small ones, and failed."""
    inferred = work.inferred
    return is_foldable(node, inferred.types, inferred.values) and node not in inferred.too_large


def _remove_with_feeders(work: WorkingGraph, op: Op) -> None:
    """A folded Shape takes along the nodes that were there only for it."""
    pending = [op]
    while pending:
        op = pending.pop()
        work.remove(op)
        for name in dict.fromkeys(op.inputs):
            feeder = work.producers.get(name)
            if feeder is not None and len(feeder.outputs) == 1 and not work.is_read(name):
                pending.append(feeder)


def merge_equal_nodes(work: WorkingGraph) -> None:
    """Common subexpressions: one operator with the same attributes, on the same tensors or equal small constants."""
    # Reading constants costs time, so nodes are first told apart by their other inputs.
    first_of_kind: dict[Hashable, Op] = {}
    compared: dict[Hashable, Op] = {}
    for op in work.order():
        if op.type == "DequantizeLinear" or not _is_repeatable(op):
            continue
        kind = (op.type, *[name for name in op.inputs if not is_shared(work, name)])
        first = first_of_kind.setdefault(kind, op)
        # The runtime gives each consumer of a DequantizeLinear its own copy.
        if first is op or any(work.producer(name, "DequantizeLinear") for name in op.inputs):
            continue
        compared.setdefault(_computation(work, first), first)
        kept = compared.setdefault(_computation(work, op), op)
        if kept is not op:
            _merge(work, op, kept)


def is_shared(work: WorkingGraph, tensor: str) -> bool:
    """Whether the optimiser replaces this constant by one that all equal constants share."""
    constant = work.constant(tensor)
    if constant is None or work.runtime < (1, 14) or constant.dtype not in _SHARED_TYPES:
        return False
    most_elements = 8 if work.runtime >= (1, 15) else 1
    return 0 < constant.size <= most_elements and tensor not in work.pinned


def _computation(work: WorkingGraph, op: Op) -> Hashable:
    inputs = tuple(_contents(work.constants[name]) if is_shared(work, name) else name for name in op.inputs)
    attrs = {**default_attributes(op.type, work.opset), **op.attrs}
    return op.type, inputs, frozenset(attrs.items()), tuple(map(bool, op.outputs))


def _contents(constant: Constant) -> Hashable:
    return constant.dtype, constant.shape, constant.value().tobytes()


def _merge(work: WorkingGraph, op: Op, kept: Op) -> None:
    pairs = [(old, new) for old, new in zip(op.outputs, kept.outputs, strict=True) if old and old not in work.pinned]
    if not pairs:
        return
    data = next((name for name in op.inputs if name and name not in work.constants), "")
    if change := work.propose(Kind.MERGE_EQUAL_NODES, op, data, op if data else None):
        touch(change, kept)
        for old, new in pairs:
            work.redirect(old, new, change)
        work.remove_if_unread(op, kept)
