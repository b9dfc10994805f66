"""Forms that ONNX Runtime's optimiser changes before TIDL sees them. The verdict itself is for the optimiser off."""

from tidlcheck.graph import Node
from tidlcheck.importer.subject import Subject

_TRANSPOSES_MOVE_THROUGH = frozenset(
    {"Softmax", "Split", "Slice", "Squeeze", "Gather", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"}
)
_FOLDED = frozenset({"constant-node", "computed-parameter"})


def note_optimizer_effects(subject: Subject) -> None:
    """One note per kind of change, at its first node."""
    folded = {found.output for found in subject.findings if found.name in _FOLDED}
    merged_wrongly = {found.output for found in subject.findings if found.name == "pad-merge"}
    changes: dict[str, Node] = {}
    for node in subject.nodes:
        if node.output in folded and any(name in subject.truth.values for name in _computed(subject, node)):
            changes.setdefault("fold the constants that it reads or makes", node)
        elif node.output in merged_wrongly:
            changes.setdefault("fuse this Pad itself", node)
        elif change := _change(subject, node):
            changes.setdefault(change, node)
    for change, node in changes.items():
        message = (
            f"ONNX Runtime's optimiser can {change}; TI's example scripts leave it on, and this verdict assumes it off"
        )
        subject.report_fault("runtime-optimizer", "note", node, message)


def _computed(subject: Subject, node: Node) -> list[str]:
    return [name for name in (*node.reads, node.output) if name not in subject.graph.constants]


def _change(subject: Subject, node: Node) -> str | None:
    graph = subject.graph
    if node.op in ("Identity", "Dropout") and node.output not in graph.output_set:
        return "remove this node"
    if node.op not in ("Transpose", "MatMul"):
        return None
    readers = {reader.op for reader in graph.readers(node.output)}
    if node.op == "Transpose":
        if "Gemm" in readers:
            return "merge this Transpose into the Gemm after it, in a form that TIDL refuses"
        if readers & _TRANSPOSES_MOVE_THROUGH:
            return "move this Transpose through its readers, leaving tensors without shapes that TIDL refuses"
    elif readers == {"Add"} and subject.site(node).rank() == 2:
        return "join this MatMul and the Add after it into a Gemm, which TIDL treats differently"
    return None
