"""The transpose optimiser: it pushes each Transpose towards the outputs while that seems to remove one.

Every node that a Transpose passes gets an output under a new name, for which the file has no shape.
"""

import numpy as np

from tidlcheck.graph import Constant, Shape, TensorType
from tidlcheck.importer.frontends.onnx.optimizer.changes import Kind, OptimizerChange
from tidlcheck.importer.frontends.onnx.optimizer.layouts import (
    BROADCASTING,
    HANDLERS,
    Relayout,
    inverse,
    permuted,
    unsqueezed,
)
from tidlcheck.importer.frontends.onnx.optimizer.working import Op, WorkingGraph, touch

_OLDEST_OPSET = 7
_COST_OF_UNKNOWN_RANK = 5


def optimize_transposes(work: WorkingGraph) -> None:
    order = work.order()
    if work.opset < _OLDEST_OPSET or not any(op.type == "Transpose" for op in order):
        return
    leading = _tensors_leading_to_transposes(work, order)
    for op in order:
        if op not in work.ops:
            continue
        for index, name in enumerate(op.inputs):
            transpose = work.producer(name, "Transpose")
            if transpose is not None and _perm(transpose) and _try_push(work, transpose, op, index, leading):
                break
    for transpose in work.each({"Transpose"}):
        _move_above_dequantize(work, transpose)


def _perm(transpose: Op) -> Shape:
    """Empty where the attribute is left out: the optimiser does not touch such a Transpose."""
    return tuple(transpose.attrs.get("perm", ()))


def _data_inputs(work: WorkingGraph, op: Op) -> list[int]:
    """The positions of the inputs that must all be in one layout."""
    if op.type in BROADCASTING:
        return [index for index, name in enumerate(op.inputs) if work.dims(name) != ()]
    return list(range(len(op.inputs))) if op.type == "Concat" else [0]


def _tensors_leading_to_transposes(work: WorkingGraph, order: list[Op]) -> set[str]:
    """Those from which a Transpose could be pushed into another."""
    leading: set[str] = set()
    for op in reversed(order):
        if op.type == "Transpose":
            leading.add(op.inputs[0])
        elif op.type in HANDLERS and op.type != "Shape" and not leading.isdisjoint(op.outputs):
            leading.update(op.inputs[index] for index in _data_inputs(work, op))
    return leading


def _try_push(work: WorkingGraph, transpose: Op, op: Op, index: int, leading: set[str]) -> bool:
    perm = _perm(transpose)
    if op.type == "Transpose":
        return len(_perm(op)) == len(perm) and _merge(work, transpose, op, _perm(op))
    if op.type == "Reshape":
        as_perm = _reshape_as_perm(work, op) if index == 0 else None
        return (
            as_perm is not None and _input_cost(work, op.inputs[0], perm) < 0 and _merge(work, transpose, op, as_perm)
        )
    data = _data_inputs(work, op)
    if op.type not in HANDLERS or index not in data:
        return False
    cost = sum(_input_cost(work, op.inputs[position], perm) for position in data)
    if leading.isdisjoint(op.outputs):
        cost += max(_cost(work, name) for name in op.outputs)
    if cost >= 0:
        return False
    if op.type in BROADCASTING:
        all_dims = [work.dims(op.inputs[position]) for position in data]
        if any(dims is None or len(dims) > len(perm) for dims in all_dims):
            return False
    relayout = HANDLERS[op.type](work, op, perm)
    if relayout is None:
        return False
    if change := work.propose(Kind.MOVE_TRANSPOSE, transpose, transpose.outputs[0], op):
        _push(work, op, perm, relayout, change)
    return True


def _cost(work: WorkingGraph, tensor: str) -> int:
    """What the optimiser reckons for transposing a tensor: the number of its dims that are not 1."""
    dims = work.dims(tensor)
    return _COST_OF_UNKNOWN_RANK if dims is None else sum(dim != 1 for dim in dims)


def _input_cost(work: WorkingGraph, tensor: str, perm: Shape) -> int:
    """Negative where the push can remove the Transpose that produces the tensor."""
    if work.constant(tensor) is not None:
        return 0
    transpose = work.producer(tensor, "Transpose")
    if transpose is None or not _perm(transpose):
        return _cost(work, tensor)
    if _perm(transpose) != perm or tensor in work.pinned:
        return 0
    all_let_it_pass = all(op.type in HANDLERS or op.type in ("Transpose", "Reshape") for op in work.consumers(tensor))
    return -_cost(work, tensor) if all_let_it_pass else 0


def _push(work: WorkingGraph, op: Op, perm: Shape, relayout: Relayout, change: OptimizerChange) -> None:
    data = _data_inputs(work, op)
    op.attrs.update(relayout.attrs)
    for index, values in relayout.inputs.items():
        work.set_input(op, index, work.new_constant(op.outputs[0], Constant.of(values)))
    if op.type in BROADCASTING:
        for index in data:
            _raise_rank(work, op, index, len(perm), change)
    for index in data:
        _transpose_input(work, op, index, inverse(perm), change)
    if op.type == "Unsqueeze" or relayout.output_perm != tuple(sorted(relayout.output_perm)):
        for index in range(len(op.outputs)):
            _transpose_output(work, op, index, relayout.output_perm, change)


def _raise_rank(work: WorkingGraph, op: Op, index: int, rank: int, change: OptimizerChange) -> None:
    """Give a broadcast operand leading dims of 1, so that it can be transposed."""
    name = op.inputs[index]
    dims = work.dims(name) or ()
    axes = list(range(rank - len(dims)))
    if not axes:
        return
    ones = (1,) * len(axes)
    if (constant := work.constant(name)) is not None:
        shape = ones + constant.shape
        raised = work.derived(constant.dtype, shape, lambda: constant.value().reshape(shape), [constant])
        work.set_input(op, index, work.new_constant(name, raised))
        return
    squeeze = work.producer(name, "Squeeze")
    if squeeze is not None and work.ints(squeeze, 1, "axes") == axes:
        work.set_input(op, index, squeeze.inputs[0])
        work.remove_if_unread(squeeze, op)
        return
    output = work.new_tensor(name, TensorType(work.type_of(name).dtype, ones + dims))
    if work.opset < 13:
        unsqueeze = work.add("Unsqueeze", [name], [output], {"axes": tuple(axes)}, [change.node], change)
    else:
        axes_name = work.new_constant(name, Constant.of(np.array(axes, np.int64)))
        unsqueeze = work.add("Unsqueeze", [name, axes_name], [output], {}, [change.node], change)
    work.set_input(op, index, output)
    transpose = work.producer(name, "Transpose")
    if transpose is not None and (perm := _perm(transpose)):
        _push(work, unsqueeze, perm, Relayout(unsqueezed(perm, axes)), change)


def _transpose_input(work: WorkingGraph, op: Op, index: int, perm: Shape, change: OptimizerChange) -> None:
    name = op.inputs[index]
    if (constant := work.constant(name)) is not None:
        shape = permuted(constant.shape, perm)
        turned = work.derived(constant.dtype, shape, lambda: constant.value().transpose(perm), [constant])
        work.set_input(op, index, work.new_constant(name, turned))
        return
    before = work.producer(name, "Transpose")
    if before is None or len(_perm(before)) != len(perm):
        equal = (other for other in work.consumers(name) if other.type == "Transpose" and _perm(other) == perm)
        existing = next(equal, None)
        work.set_input(op, index, existing.outputs[0] if existing else _add_transpose(work, name, perm, change))
        return
    if _perm(before) == inverse(perm):
        work.set_input(op, index, before.inputs[0])
    else:
        if _perm(before) == perm and work.runtime <= (1, 15):
            # The runtime takes this for a duplicate, and leaves the input empty.
            work.record.failures.append(change)
        work.set_input(op, index, _add_transpose(work, before.inputs[0], permuted(_perm(before), perm), change))
    if before.source is None:
        work.remove_if_unread(before)
    else:
        work.remove_if_unread(before, op)


def _permuted_type(work: WorkingGraph, tensor: str, perm: Shape) -> TensorType:
    dims = work.dims(tensor)
    return TensorType(work.type_of(tensor).dtype, None if dims is None else permuted(dims, perm))


def _add_transpose(work: WorkingGraph, tensor: str, perm: Shape, change: OptimizerChange) -> str:
    output = work.new_tensor(tensor, _permuted_type(work, tensor, perm))
    work.add("Transpose", [tensor], [output], {"perm": perm}, [change.node], change)
    return output


def _transpose_output(work: WorkingGraph, op: Op, index: int, perm: Shape, change: OptimizerChange) -> None:
    """The new Transpose takes over the output's name."""
    output = op.outputs[index]
    inner = work.new_tensor(output, _permuted_type(work, output, inverse(perm)))
    work.set_output(op, index, inner)
    work.add("Transpose", [inner], [output], {"perm": perm}, [change.node], change)


def _reshape_as_perm(work: WorkingGraph, reshape: Op) -> Shape | None:
    """The Transpose that does the same, if the Reshape only moves dims of 1."""
    before, after = work.type_of(reshape.inputs[0]).shape, work.type_of(reshape.outputs[0]).shape
    if before is None or after is None or len(before) != len(after) or work.constant(reshape.input(1)) is None:
        return None
    if [dim for dim in before if dim != 1] != [dim for dim in after if dim != 1]:
        return None
    ones = (axis for axis, dim in enumerate(before) if dim == 1)
    others = (axis for axis, dim in enumerate(before) if dim != 1)
    return tuple(next(ones if dim == 1 else others) for dim in after)


def _merge(work: WorkingGraph, transpose: Op, op: Op, second_perm: Shape) -> bool:
    """Two Transposes become one, or none."""
    change = work.propose(Kind.MERGE_TRANSPOSES, transpose, transpose.outputs[0], op)
    if change is None:
        return True
    source, output = transpose.inputs[0], op.outputs[0]
    perm = permuted(_perm(transpose), second_perm)
    producer = work.producers.get(source)
    if perm != tuple(sorted(perm)):
        if op.type == "Reshape":
            work.remove(op)
            op = work.add("Transpose", [source], [output], {}, op.origins, change)
        work.set_input(op, 0, source)
        op.attrs["perm"] = perm
        work.remove_if_unread(transpose, op)
    elif output not in work.pinned:
        heir = producer or next(iter(work.consumers(output)), None)
        work.redirect(output, source, change)
        work.remove(op, heir)
        work.remove_if_unread(transpose, heir)
    elif producer is not None and source not in work.pinned:
        work.remove(op, producer)
        work.remove_if_unread(transpose, producer)
        work.redirect(source, output, change)
        work.set_output(producer, producer.outputs.index(source), output)
        touch(change, producer)
    else:
        work.remove(op)
        work.remove_if_unread(transpose, work.add("Identity", [source], [output], {}, op.origins, change))
    return True


def _move_above_dequantize(work: WorkingGraph, transpose: Op) -> None:
    """A Transpose after a DequantizeLinear moves before it, unless a QuantizeLinear follows."""
    dequantize, perm = work.producer(transpose.inputs[0], "DequantizeLinear"), _perm(transpose)
    output = transpose.outputs[0]
    if dequantize is None or not perm or any(op.type == "QuantizeLinear" for op in work.consumers(output)):
        return
    relayout = HANDLERS["DequantizeLinear"](work, dequantize, inverse(perm))
    if relayout is None or not (change := work.propose(Kind.MOVE_TRANSPOSE, transpose)):
        return
    work.remove(transpose)
    attrs = {**dequantize.attrs, **relayout.attrs}
    moved = work.add("DequantizeLinear", dequantize.inputs, [output], attrs, transpose.origins, change)
    work.remove_if_unread(dequantize, moved)
    _transpose_input(work, moved, 0, perm, change)
