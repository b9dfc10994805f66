"""The nodes that the optimiser removes for doing nothing."""

from tidlcheck.importer.frontends.onnx.optimizer.changes import Kind
from tidlcheck.importer.frontends.onnx.optimizer.working import Op, WorkingGraph

_INT64_MAX = 2**63 - 1
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def remove_identity(work: WorkingGraph, op: Op) -> None:
    source, output = op.inputs[0], op.outputs[0]
    if output not in work.pinned:
        remove(work, op, source)
        return
    # An Identity that names a graph output hands the name to its producer.
    producer = work.producers.get(source)
    if producer is None or work.consumers(output) or work.sole_consumer(source) is not op:
        return
    if work.propose(Kind.REMOVE_NO_OP, op):
        work.remove(op, producer)
        work.set_output(producer, producer.outputs.index(source), output)


def remove_dropout(work: WorkingGraph, op: Op) -> None:
    if not any(map(work.is_read, op.outputs[1:])):
        remove(work, op, op.inputs[0])


def remove_cast(work: WorkingGraph, op: Op) -> None:
    dtype = work.type_of(op.inputs[0]).dtype
    if dtype is not None and dtype == work.type_of(op.outputs[0]).dtype:
        remove(work, op, op.inputs[0])


def remove_slice(work: WorkingGraph, op: Op) -> None:
    """Only one that runs to the largest integer: the input's shape is not consulted."""
    starts, ends = work.ints(op, 1, "starts"), work.ints(op, 2, "ends")
    if not starts or not ends or any(starts) or min(ends) < _INT64_MAX:
        return
    if op.input(3):
        steps = work.ints(op, 4) if op.input(4) else [1]
        if work.constant(op.input(3)) is None or set(steps or ()) != {1}:
            return
    remove(work, op, op.inputs[0])


def remove_expand(work: WorkingGraph, op: Op) -> None:
    dims, target = work.dims(op.inputs[0]), work.ints(op, 1)
    if dims is None or not target or len(target) > len(dims):
        return
    if all(wanted <= 1 or wanted == dim for dim, wanted in zip(reversed(dims), reversed(target), strict=False)):
        remove(work, op, op.inputs[0])


def remove_neutral_arithmetic(work: WorkingGraph, op: Op) -> None:
    """x + 0, x - 0, x * 1 and x / 1, where the constant has one element."""
    for index in (1, 0) if op.type in ("Add", "Mul") else (1,):
        constant, other = work.constant(op.inputs[index]), op.inputs[1 - index]
        dims = work.dims(other)
        if constant is None or work.constant(other) is not None or dims is None or len(constant.shape) > len(dims):
            continue
        if work.scalar(op.inputs[index]) == _NEUTRAL[op.type]:
            remove(work, op, other)
            return


def is_removable(work: WorkingGraph, op: Op) -> bool:
    """A node with several inputs can go only if exactly one comes from a node; so not if it reads a graph input."""
    computed = sum(name in work.producers for name in op.inputs)
    return op.outputs[0] not in work.pinned and (computed == 1 or len(op.inputs) == 1)


def remove(work: WorkingGraph, op: Op, source: str, kind: Kind = Kind.REMOVE_NO_OP) -> None:
    if is_removable(work, op) and (change := work.propose(kind, op)):
        work.bypass(op, source, change)
