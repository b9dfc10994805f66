"""The optimiser's fusions of two nodes into one."""

import numpy as np

from tidlcheck.graph import Array, Constant, Shape
from tidlcheck.importer.frontends.onnx.optimizer.changes import Kind, OptimizerChange
from tidlcheck.importer.frontends.onnx.optimizer.no_ops import is_removable
from tidlcheck.importer.frontends.onnx.optimizer.working import Op, WorkingGraph

_CONV_FOLDS = {"Add": Kind.CONV_ADD, "Mul": Kind.CONV_MUL, "BatchNormalization": Kind.CONV_BATCH_NORM}
_FLOATS = ("float16", "float32", "float64")


def fold_into_conv(work: WorkingGraph, conv: Op) -> None:
    """An Add, Mul or BatchNormalization with one constant for each channel, or a Mul by a scalar."""
    after = work.sole_consumer(conv.outputs[0])
    if after is None or after.type not in _CONV_FOLDS or after.inputs[0] != conv.outputs[0] or any(after.outputs[1:]):
        return
    if any(work.constant(name) is None for name in (*conv.inputs[1:], *after.inputs[1:])):
        return
    weights = work.constants[conv.inputs[1]]
    operands = [work.constants[name] for name in after.inputs[1:]]
    if weights.dtype not in _FLOATS or any(operand.dtype != weights.dtype for operand in operands):
        return
    channels, rank = weights.shape[0], len(weights.shape)
    per_channel = (channels, *(1,) * (rank - 2))
    shapes: dict[str, list[Shape]] = {
        "Add": [per_channel, (1, *per_channel)],
        "Mul": [per_channel, (1, *per_channel), ()],
        "BatchNormalization": [(channels,)],
    }
    if any(operand.shape not in shapes[after.type] for operand in operands):
        return
    if work.propose(_CONV_FOLDS[after.type], conv, conv.outputs[0], after):
        _fold(work, conv, after, operands)


def _fold(work: WorkingGraph, conv: Op, after: Op, operands: list[Constant]) -> None:
    weights, bias = work.constants[conv.inputs[1]], work.constants.get(conv.input(2))
    channels = weights.shape[0]

    def scale_and_shift() -> tuple[Array, Array]:
        values = [np.broadcast_to(operand.value().ravel(), channels).astype(np.float64) for operand in operands]
        if after.type == "Add":
            return np.ones(channels), values[0]
        if after.type == "Mul":
            return values[0], np.zeros(channels)
        gain, offset, mean, variance = values
        scale = gain / np.sqrt(variance + after.attrs.get("epsilon", 1e-5))
        return scale, offset - mean * scale

    def new_weights() -> Array:
        with np.errstate(all="ignore"):
            scale, _ = scale_and_shift()
            scaled: Array = weights.value() * scale.astype(weights.dtype).reshape(-1, *(1,) * (len(weights.shape) - 1))
            return scaled

    def new_bias() -> Array:
        with np.errstate(all="ignore"):
            scale, shift = scale_and_shift()
            return (shift if bias is None else bias.value() * scale + shift).astype(weights.dtype)

    if after.type != "Add":
        folded = work.derived(weights.dtype, weights.shape, new_weights, [weights, *operands])
        work.set_input(conv, 1, work.new_constant(conv.inputs[1], folded))
    if after.type != "Mul" or bias is not None:
        folded = work.derived(weights.dtype, (channels,), new_bias, operands if bias is None else [bias, *operands])
        work.set_input(conv, 2, work.new_constant(conv.input(2) or after.inputs[1], folded))
    work.fuse(conv, after)


def fuse_relu_into_clip(work: WorkingGraph, relu: Op) -> None:
    clip = work.sole_consumer(relu.outputs[0])
    if clip is None or clip.type != "Clip" or clip.inputs[0] != relu.outputs[0] or not is_removable(work, relu):
        return
    low = work.scalar(clip.inputs[1]) if clip.input(1) else clip.attrs.get("min", -np.inf)
    dtype = work.type_of(relu.outputs[0]).dtype
    if low is None or dtype is None or not work.propose(Kind.RELU_CLIP, relu, relu.outputs[0], clip):
        return
    work.set_input(clip, 0, relu.inputs[0])
    work.remove(relu, clip)
    if low < 0 and work.opset < 11:
        clip.attrs["min"] = 0.0
    elif low < 0:
        work.set_input(clip, 1, work.new_constant(relu.outputs[0], Constant.of(np.zeros((), dtype))))


def fuse_reciprocal(work: WorkingGraph, div: Op) -> None:
    """(1 / x) * y becomes y / x."""
    mul = work.sole_consumer(div.outputs[0])
    if mul is None or mul.type != "Mul" or work.scalar(div.inputs[0]) != 1:
        return
    if work.propose(Kind.DIV_MUL, div, div.outputs[0], mul):
        work.set_input(div, 0, _other_operand(mul, div))
        work.fuse(div, mul)


def fuse_matmul_add(work: WorkingGraph) -> None:
    for matmul in work.each({"MatMul"}):
        add = work.sole_consumer(matmul.outputs[0])
        if add is None or add.type != "Add" or work.type_of(matmul.inputs[0]).dtype not in ("float32", "float16"):
            continue
        if all(len(work.dims(name) or ()) == 2 for name in matmul.inputs):
            _make_bias(work, Kind.MATMUL_ADD, matmul, add, {})


def fuse_gemm_sum(work: WorkingGraph, gemm: Op) -> None:
    total = work.sole_consumer(gemm.outputs[0])
    if total is not None and total.type == "Sum" and len(total.inputs) == len(gemm.inputs) == 2:
        _make_bias(work, Kind.GEMM_SUM, gemm, total, {**gemm.attrs, "beta": 1.0})


def _make_bias(work: WorkingGraph, kind: Kind, product: Op, add: Op, attrs: dict[str, float]) -> None:
    bias, dims = _other_operand(add, product), work.dims(product.outputs[0])
    if dims is None or len(dims) != 2:
        return
    rows, columns = dims
    if work.dims(bias) not in ((columns,), (1, columns), (rows, 1), (rows, columns)):
        return
    if change := work.propose(kind, product, product.outputs[0], add):
        _replace_by_gemm(work, [product, add], [*product.inputs, bias], attrs, change)


def fuse_gemm_transposes(work: WorkingGraph, gemm: Op) -> None:
    """A Transpose that only Gemms read; or the one after a Gemm that has no bias."""
    consumers = work.consumers(gemm.outputs[0])
    if len(consumers) > 1:
        return
    before = {
        index: transpose
        for index in (0, 1)
        if (transpose := _transpose_for_gemms(work, gemm.inputs[index])) is not None
    }
    after = work.sole_consumer(gemm.outputs[0]) if len(gemm.inputs) == 2 else None
    if after is not None and after.type != "Transpose":
        after = None
    transposes = [*before.values(), *([after] if after else [])]
    if not transposes:
        return
    if any(tuple(transpose.attrs.get("perm", (1, 0))) != (1, 0) for transpose in transposes):
        work.record.doubts[gemm.origins[0]] = "takes the Transpose next to it for a swap of axes, which it is not"
        return
    if before:
        change = work.propose(Kind.GEMM_TRANSPOSE, gemm, transposes[0].outputs[0], gemm)
    else:
        change = work.propose(Kind.GEMM_TRANSPOSE, gemm, gemm.outputs[0], after)
    if change is None:
        return
    inputs = list(gemm.inputs)
    swapped = [bool(gemm.attrs.get("transA")), bool(gemm.attrs.get("transB"))]
    for index, transpose in before.items():
        inputs[index] = transpose.inputs[0]
        swapped[index] = not swapped[index]
    if after is not None:
        # (A B)' = B' A'
        inputs.reverse()
        swapped = [not swapped[1], not swapped[0]]
    attrs = {**gemm.attrs, "transA": int(swapped[0]), "transB": int(swapped[1])}
    fused = _replace_by_gemm(work, [gemm, after] if after else [gemm], inputs, attrs, change)
    for transpose in before.values():
        work.remove_if_unread(transpose, fused)


def _transpose_for_gemms(work: WorkingGraph, tensor: str) -> Op | None:
    transpose = work.producer(tensor, "Transpose")
    if transpose is None or tensor in work.pinned:
        return None
    return transpose if all(consumer.type == "Gemm" for consumer in work.consumers(tensor)) else None


def _replace_by_gemm(
    work: WorkingGraph, ops: list[Op], inputs: list[str], attrs: dict[str, float], change: OptimizerChange
) -> Op:
    for op in ops:
        work.remove(op)
    return work.add("Gemm", inputs, ops[-1].outputs, attrs, [node for op in ops for node in op.origins], change)


def _other_operand(consumer: Op, producer: Op) -> str:
    return consumer.inputs[1] if consumer.inputs[0] == producer.outputs[0] else consumer.inputs[0]
