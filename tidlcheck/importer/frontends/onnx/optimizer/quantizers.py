"""What the optimiser does to QuantizeLinear and DequantizeLinear nodes."""

import numpy as np

from tidlcheck.graph import TensorType
from tidlcheck.importer.frontends.onnx.optimizer.changes import Kind, OptimizerChange
from tidlcheck.importer.frontends.onnx.optimizer.no_ops import is_removable, remove
from tidlcheck.importer.frontends.onnx.optimizer.working import Op, WorkingGraph, touch

_KEEP_THE_SCALE = frozenset({"MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze"})
_EPSILON = float(np.finfo(np.float32).eps)


def drop_activation(work: WorkingGraph, activation: Op) -> None:
    """A Relu or Clip goes if the QuantizeLinear after it saturates at least as early."""
    quantize = work.sole_consumer(activation.outputs[0])
    if quantize is None or quantize.type != "QuantizeLinear" or not _is_known_version(work):
        return
    scale, zero = work.scalar(quantize.input(1)), work.scalar(quantize.input(2))
    dtype = work.type_of(quantize.input(2)).dtype
    if zero is None or dtype not in ("int8", "uint8"):
        return
    levels = np.iinfo(dtype)
    if activation.type == "Relu":
        is_redundant = zero == levels.min
    else:
        low = work.scalar(activation.inputs[1]) if activation.input(1) else activation.attrs.get("min", -np.inf)
        high = work.scalar(activation.inputs[2]) if activation.input(2) else activation.attrs.get("max", np.inf)
        if scale is None or low is None or high is None or work.dims(quantize.inputs[1]):
            return
        lowest, highest = (float(np.float32(scale * (level - zero))) for level in (levels.min, levels.max))
        is_redundant = low - lowest <= _EPSILON and highest - high <= _EPSILON
    if not is_redundant:
        return
    if is_removable(work, activation):
        remove(work, activation, activation.inputs[0], Kind.ACTIVATION_QUANTIZE)
    elif work.runtime <= (1, 15):
        # This pass does not ask whether the node can be removed, and throws on a Clip of a graph input.
        work.record.failures.append(OptimizerChange(Kind.ACTIVATION_QUANTIZE, activation.origins[0]))


def merge_double_pairs(work: WorkingGraph) -> None:
    """Q, DQ, Q, DQ becomes Q, DQ. The runtime narrows the range to what both hold, which no rule of TIDL's reads."""
    for inner in work.each({"DequantizeLinear"}):
        first = work.producer(inner.inputs[0], "QuantizeLinear")
        second = work.sole_consumer(inner.outputs[0])
        if first is None or second is None or second.type != "QuantizeLinear":
            continue
        last = work.sole_consumer(second.outputs[0])
        if last is None or last.type != "DequantizeLinear" or work.sole_consumer(first.outputs[0]) is None:
            continue
        # A DequantizeLinear with several consumers has been duplicated by then.
        if len(work.consumers(last.outputs[0])) > 1 or not (
            _is_pair(work, first, inner) and _is_pair(work, second, last)
        ):
            continue
        if work.type_of(first.inputs[2]).dtype != work.type_of(second.inputs[2]).dtype:
            continue
        if change := work.propose(Kind.MERGE_QUANTIZERS, inner):
            touch(change, first, last)
            for index, name in enumerate(inner.inputs):
                work.set_input(last, index, name)
            work.remove(second, last)
            work.remove(inner, last)


def _is_pair(work: WorkingGraph, quantize: Op, dequantize: Op) -> bool:
    scale_and_zero = [[work.scalar(op.input(index)) for index in (1, 2)] for op in (quantize, dequantize)]
    return None not in scale_and_zero[0] and scale_and_zero[0] == scale_and_zero[1]


def propagate_pairs(work: WorkingGraph) -> None:
    """A node that only moves or picks values gets a Q/DQ pair on its other side too, with the same scale."""
    if not _is_known_version(work):
        return
    quantizers = [op for op in work.each({"QuantizeLinear", "DequantizeLinear"}) if _is_per_tensor(work, op)]
    for op in quantizers:
        if op.type == "QuantizeLinear":
            _propagate_backwards(work, op)
    for op in quantizers:
        if op.type == "DequantizeLinear":
            for consumer in work.consumers(op.outputs[0]):
                _propagate_forwards(work, op, consumer)


def _is_known_version(work: WorkingGraph) -> bool:
    """The passes of 1.14 and 1.15 do not list the quantisers of opset 19."""
    return work.opset < 19 or work.runtime > (1, 15)


def _is_per_tensor(work: WorkingGraph, quantizer: Op) -> bool:
    return all(work.scalar(name) is not None for name in quantizer.inputs[1:] if name)


def _keeps_the_scale(work: WorkingGraph, op: Op) -> bool:
    return op.type in _KEEP_THE_SCALE and (op.type != "MaxPool" or work.opset >= 12)


def _propagate_backwards(work: WorkingGraph, quantize: Op) -> None:
    op = work.producers.get(quantize.inputs[0])
    if work.sole_consumer(quantize.inputs[0]) is None:
        return
    while op is not None and _keeps_the_scale(work, op):
        tensor = op.inputs[0]
        producer = work.producers.get(tensor)
        if producer is not None and (producer.type == "DequantizeLinear" or work.sole_consumer(tensor) is None):
            return
        _insert_pair(work, quantize, op, tensor, op)
        op = producer


def _propagate_forwards(work: WorkingGraph, dequantize: Op, op: Op) -> None:
    while _keeps_the_scale(work, op):
        tensor = op.outputs[0]
        consumer = work.sole_consumer(tensor)
        if consumer is None:
            if tensor in work.graph.output_set and not work.consumers(tensor):
                _insert_pair(work, dequantize, op, tensor, None)
            return
        if consumer.type == "QuantizeLinear":
            return
        _insert_pair(work, dequantize, op, tensor, consumer)
        op = consumer


def _insert_pair(work: WorkingGraph, quantizer: Op, beside: Op, tensor: str, consumer: Op | None) -> None:
    """Between a tensor and its consumer, or before a graph output. The tensors inside the graph get new names."""
    change = work.propose(Kind.INSERT_QUANTIZERS, beside, tensor, consumer)
    if change is None:
        return
    real = work.type_of(tensor)
    source = result = tensor
    if (producer := work.producers.get(tensor)) is not None:
        source = work.new_tensor(tensor, real)
        work.set_output(producer, producer.outputs.index(tensor), source)
        touch(change, producer)
    if consumer is not None:
        result = work.new_tensor(tensor, real)
        work.set_input(consumer, consumer.inputs.index(tensor), result)
    quantized = work.new_tensor(tensor, TensorType(work.type_of(quantizer.input(2)).dtype or "uint8", real.dims))
    settings = quantizer.inputs[1:]
    work.add("QuantizeLinear", [source, *settings], [quantized], {}, beside.origins[:1], change)
    work.add("DequantizeLinear", [quantized, *settings], [result], {}, beside.origins[:1], change)
