"""Where to look inside two models: right behind each change, and ahead of the steps that would hide one.

An output can be saturated, dead, or all but independent of an early layer. So each change is checked at the first
tensor behind it that both models have.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
import onnx

from tidlcheck.compare.ties import is_discontinuous
from tidlcheck.graph import UNKNOWN, Graph, Node, Site, TensorType, Types

_SATURATING = frozenset(
    {
        *("Softmax", "LogSoftmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Relu", "Relu6", "Clip"),
        *("SOFTMAX", "LOGISTIC", "TANH", "RELU", "RELU6"),
    }
)
_RANDOM = frozenset({"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli"})
_NORMS = ("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization")
_WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "Mul", *_NORMS})
"""Their second input multiplies the first."""
_REARRANGING = ("Transpose", "Reshape", "Identity")
_READ_ONLY_SHAPES = frozenset({"Shape", "Size", "SHAPE"})
_FLOATS = ("float16", "float32", "float64")
_NUMBERS = (*_FLOATS, "bool", "int8", "uint8", "int16", "uint16", "int32", "int64")
_MAX_CHECKPOINT_BYTES = 2**28
"""Each model holds its checkpoints in memory all at once."""


@dataclass(frozen=True)
class Probes:
    """The inner tensors at which a candidate is compared with a reference, under the reference's names."""

    counterparts: Mapping[str, str]
    """The candidate's name for each tensor that is named below, and for each output."""
    compared: tuple[str, ...]
    """All that are compared, the outputs included, in the order in which they are computed."""
    checkpoints: frozenset[str]
    """The first tensors behind the changes. If all these agree, the rest of the two models is the same program."""
    steps: tuple[Node, ...]
    """The reference's discontinuous steps that lie behind a change."""
    step_inputs: tuple[str, ...]
    logits: frozenset[str]
    """Read by a Softmax alone, whose result is compared too. Any value that vanishes there may stand for -inf."""
    random: tuple[str, ...]
    """Drawn afresh on each run, and so handed from the reference to the candidate."""


def find_probes(reference: Graph, types: Types, candidate: Graph, old_names: Mapping[str, str]) -> Probes:
    """`old_names` gives the reference's name for each tensor that was renamed in the candidate."""
    counterparts = {name: name for name in reference.outputs}
    for name in candidate.producers:
        old_name = old_names.get(name, name)
        is_computed = old_name in reference.producers and old_name not in reference.constants
        if is_computed and name not in candidate.constants and types.get(old_name, UNKNOWN).dtype in _NUMBERS:
            counterparts.setdefault(old_name, name)
    checkpoints, affected = _follow_changes(reference, types, candidate, old_names, counterparts)

    ahead_of_steps: set[str] = set()
    steps: list[Node] = []
    step_inputs: list[str] = []
    random: list[str] = []
    for node in reference.live_nodes:
        if node.op in _RANDOM and node.output in counterparts:
            random.append(node.output)
        elif is_discontinuous(Site(reference, node, types)):
            inputs = _paired_inputs(node, reference, types, candidate, counterparts)
            if inputs and not affected.isdisjoint(counterparts[name] for name in inputs):
                steps.append(node)
                step_inputs += inputs
        elif node.op in _SATURATING:
            is_last = node.output in reference.output_set and node.output in affected
            if is_last or node.output in checkpoints:
                ahead_of_steps.update(_paired_inputs(node, reference, types, candidate, counterparts))

    wanted = {*checkpoints, *ahead_of_steps, *step_inputs}.difference(random, reference.outputs)
    logits = set()
    for name in sorted(wanted):
        consumer = reference.sole_reader(name)
        if consumer is not None and consumer.op == "Softmax" and consumer.output in counterparts:
            logits.add(name)
            wanted.add(consumer.output)
    inner = [name for node in reference.live_nodes for name in node.outputs if name in wanted]
    compared = dict.fromkeys([*inner, *(name for name in reference.outputs if name not in random)])
    return Probes(
        counterparts,
        tuple(compared),
        frozenset(checkpoints.intersection(compared)),
        tuple(steps),
        tuple(dict.fromkeys(step_inputs)),
        frozenset(logits),
        tuple(random),
    )


def _follow_changes(
    reference: Graph, types: Types, candidate: Graph, old_names: Mapping[str, str], counterparts: Mapping[str, str]
) -> tuple[set[str], set[str]]:
    """The checkpoints, and all the candidate's tensors that lie behind a change."""
    variable = varying(reference) - _always_empty(reference, types) - _parts_of_canvases(reference)
    checkpoints: set[str] = set()
    unchecked: set[str] = set()
    affected: set[str] = set()
    bytes_left = _MAX_CHECKPOINT_BYTES
    for node in candidate.live_nodes:
        if node.output in candidate.constants:
            continue
        is_changed = not _is_same_node(node, candidate, reference, old_names)
        if is_changed or not affected.isdisjoint(node.reads):
            affected.update(node.outputs)
        if not is_changed and unchecked.isdisjoint(node.reads):
            continue
        for name in filter(None, node.outputs):
            old_name = old_names.get(name, name)
            size = types.get(old_name, UNKNOWN).nbytes or 0
            if old_name in reference.output_set:
                checkpoints.add(old_name)
            elif _is_same_logic(node, reference, types, old_names):
                unchecked.add(name)
            elif old_name in counterparts and old_name in variable and candidate.readers(name) and size <= bytes_left:
                checkpoints.add(old_name)
                bytes_left -= size
            else:
                unchecked.add(name)
    checkpoints.update(name for name in candidate.outputs if name not in candidate.producers)
    return checkpoints, affected


def input_dependent(graph: Graph) -> set[str]:
    """The tensors whose values depend on the values of an input."""
    dependent = set(graph.inputs)
    for node in graph.nodes:
        if node.op not in _READ_ONLY_SHAPES and not dependent.isdisjoint(node.reads):
            dependent.update(node.outputs)
    return dependent


def varying(graph: Graph) -> set[str]:
    """The tensors that can differ from one input to the next."""
    return input_dependent(graph) - _only_biases(graph)


def _parts_of_canvases(graph: Graph) -> set[str]:
    """The parts picked from a constant that is filled in step by step, as by `volume[:, i] = x` in a loop.

    Such a part may not have been written yet, and then says nothing of a change.
    """
    dependent = input_dependent(graph)
    canvases: set[str] = set()
    parts: set[str] = set()
    for node in graph.nodes:
        data = node.input(0)
        is_blank = data in canvases or data in parts or data not in dependent
        is_rearranged = node.op in _REARRANGING and data in canvases
        if is_rearranged or (node.op.startswith("Scatter") and is_blank):
            canvases.add(node.output)
        elif node.op in ("Gather", "Slice", *_REARRANGING) and (data in canvases or data in parts):
            parts.add(node.output)
    return parts


def _only_biases(graph: Graph) -> set[str]:
    """The tensors behind layers whose weights are all zeros, as some start out, until another branch joins them."""
    dependent = input_dependent(graph)
    fixed: set[str] = set()
    for node in graph.nodes:
        computed = dependent.intersection(node.reads)
        factors = node.inputs if node.op == "Mul" else node.inputs[1:2]
        is_zeroed = node.op in _WEIGHTED and len(computed) == 1 and any(_is_all_zeros(graph, name) for name in factors)
        if is_zeroed or (computed and computed <= fixed):
            fixed.update(node.outputs)
    return fixed


def _is_all_zeros(graph: Graph, tensor: str) -> bool:
    """PyTorch stores equal weights once, and hands them on through Identity."""
    while (producer := graph.producers.get(tensor)) is not None and producer.op == "Identity":
        tensor = producer.inputs[0]
    return tensor in graph.constants and not graph.constants[tensor].value().any()


def _always_empty(graph: Graph, types: Types) -> set[str]:
    """The tensors that hold no value by their shapes, such as the mask columns of a detector that has no masks."""
    empty = {name for name, tensor_type in types.items() if 0 in (tensor_type.dims or ())}
    for node in graph.nodes:
        if node.op.startswith("Gather") and node.input(0) in empty:
            empty.add(node.output)
    return empty


def _is_same_node(node: Node, candidate: Graph, reference: Graph, old_names: Mapping[str, str]) -> bool:
    original = reference.producers.get(old_names.get(node.output, node.output))
    if original is None or not _is_same_operation(node, original) or len(node.inputs) != len(original.inputs):
        return False
    if tuple(old_names.get(name, name) for name in node.outputs) != original.outputs:
        return False
    if _operator_version(node, candidate) != _operator_version(original, reference):
        return False
    for name, original_name in zip(node.inputs, original.inputs, strict=True):
        if name in candidate.constants:
            if not _is_same_constant(candidate, name, reference, original_name):
                return False
        elif old_names.get(name, name) != original_name:
            return False
    return True


def _is_same_logic(node: Node, reference: Graph, types: Types, old_names: Mapping[str, str]) -> bool:
    """Whether it makes or reads booleans as the original does, but for the opset.

    A guard, such as that for a negative index in PyTorch's `//`, holds on no input, so what it guards is compared.
    """
    original = reference.producers.get(old_names.get(node.output, node.output))
    if original is None or not _is_same_operation(node, original) or node.op == "Where":
        return False
    has_same_inputs = tuple(old_names.get(name, name) for name in node.inputs) == original.inputs
    dtypes = {types.get(name, UNKNOWN).dtype for name in (original.input(0), original.output)}
    return has_same_inputs and "bool" in dtypes


def _is_same_operation(node: Node, original: Node) -> bool:
    """Attributes that are tensors or graphs count as equal only if both nodes share them."""
    return (node.op, node.domain) == (original.op, original.domain) and node.attrs == original.attrs


def _operator_version(node: Node, graph: Graph) -> int:
    """A node can mean something else under another opset."""
    version = graph.opsets.get(node.domain, 0)
    if graph.format != "onnx":
        return version
    try:
        return int(onnx.defs.get_schema(node.op, version, node.domain).since_version)
    except onnx.defs.SchemaError:
        return version


def _is_same_constant(candidate: Graph, name: str, reference: Graph, original_name: str) -> bool:
    constant = candidate.constants[name]
    original = reference.constants.get(original_name)
    if original is None or constant.type != original.type:
        return False
    return constant is original or np.array_equal(constant.value(), original.value())


def _paired_inputs(
    step: Node, reference: Graph, types: Types, candidate: Graph, counterparts: dict[str, str]
) -> list[str]:
    """The computed floats that a step reads in both models. Adds those that lost their names with a removed no-op."""
    same_step = candidate.producers.get(counterparts.get(step.output, ""))
    paired = []
    for index, name in enumerate(step.inputs):
        is_computed = name in reference.producers and name not in reference.constants
        if not is_computed or types.get(name, UNKNOWN).dtype not in _FLOATS:
            continue
        if name not in counterparts and same_step is not None and _is_same_operation(same_step, step):
            source = same_step.input(index)
            if source in candidate.producers and source not in candidate.constants:
                counterparts[name] = source
        if name in counterparts:
            paired.append(name)
    return paired


def exposed(graph: Graph, tensors: Iterable[str]) -> Graph:
    """The graph with these tensors as further outputs."""
    return dataclasses.replace(graph, outputs=tuple(dict.fromkeys([*graph.outputs, *tensors])))


def handover_name(tensor: str) -> str:
    """Without spaces or colons, which TensorFlow refuses in a name."""
    return f"{tensor.replace(':', '/output_')}/from_the_reference"


def cut_open(graph: Graph, tensors: Mapping[str, TensorType]) -> Graph:
    """The graph in which the consumers of these tensors read new inputs in their place."""
    new_inputs = {name: handover_name(name) for name in tensors}
    nodes = tuple(
        msgspec.structs.replace(node, inputs=tuple(new_inputs.get(name, name) for name in node.inputs))
        for node in graph.nodes
    )
    stored = dict(graph.stored)
    for name, tensor_type in tensors.items():
        # TFLite has no inputs of unknown rank.
        stored[new_inputs[name]] = tensor_type if graph.format == "tflite" else TensorType(tensor_type.dtype)
    return dataclasses.replace(graph, nodes=nodes, inputs=(*graph.inputs, *new_inputs.values()), stored=stored)
