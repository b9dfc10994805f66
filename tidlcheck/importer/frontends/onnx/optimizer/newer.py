"""Forms that runtimes after 1.15 change in further ways. Those passes are not modelled, and were not measured."""

from tidlcheck.importer.frontends.onnx.optimizer.working import Op, WorkingGraph

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")


def record_newer_passes(work: WorkingGraph) -> None:
    for op in work.order():
        consumer = work.sole_consumer(op.outputs[0]) if op.outputs else None
        if action := _action(work, op, "" if consumer is None else consumer.type):
            work.record.doubts.setdefault(op.origins[0], f"of this release may {action}")


def _action(work: WorkingGraph, op: Op, next_type: str) -> str | None:
    if op.type == "Pad" and next_type in ("Conv", "MaxPool", "AveragePool", "Cast"):
        return "fuse it into the node after it"
    if op.type == "MatMul" and next_type in ("Add", "BatchNormalization") and len(work.dims(op.inputs[1]) or ()) == 2:
        return f"fuse it and the {next_type} after it into a Gemm, between tensors that have no shapes"
    if op.type in _RESHAPES and next_type in _RESHAPES:
        return f"fuse it with the {next_type} after it, and then move Transposes past them"
    if op.type == "If" and work.constant(op.inputs[0]) is not None:
        return "replace it by one of its branches"
    return None
