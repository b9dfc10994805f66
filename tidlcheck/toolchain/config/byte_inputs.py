"""A model that takes a camera's bytes, and applies the mean and scale itself."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from tidlcheck.edit.apply import renamed
from tidlcheck.errors import Option, SettingsError
from tidlcheck.formats.onnx.nodes import make_node
from tidlcheck.frames.convert import Normalisation, normalisations
from tidlcheck.frames.inputs import Input
from tidlcheck.frames.preprocessing import Preprocessing, along
from tidlcheck.graph import Constant, Graph, TensorType
from tidlcheck.toolchain.config.calibration import InputFeeding
from tidlcheck.toolchain.names import fresh_name


def plan_byte_inputs(graph: Graph, inputs: Sequence[Input], how: Preprocessing) -> tuple[Graph, InputFeeding]:
    """The graph with each image input as uint8, and how it is then fed. Raises SettingsError if it has none."""
    flag = Option("uint8_input")
    if graph.format != "onnx":
        raise SettingsError(flag, " takes ONNX models only")
    if not how.is_stated:
        raise SettingsError(flag, " needs ", Option("scale"), "; it is 1 for a model that takes 0 to 255")
    wanted = normalisations(inputs, how)
    images = [input for input in inputs if len(input.shape) == 4 and input.dtype == "float32"]
    if not images or not set(wanted) <= {input.name for input in images}:
        raise SettingsError(flag, " needs an image input of four dims in float32, and no other that is normalised")
    in_network = {}
    for input in images:
        unchanged = Normalisation((0.0,) * input.channels, (1.0,) * input.channels)
        in_network[input.name] = wanted.get(input.name, unchanged)
    as_bytes = [dataclasses.replace(input, dtype="uint8") if input in images else input for input in inputs]
    return with_byte_inputs(graph, images, in_network), InputFeeding(as_bytes, in_network)


def with_byte_inputs(graph: Graph, images: Sequence[Input], in_network: Mapping[str, Normalisation]) -> Graph:
    """Cast, Add and Mul go before each input's readers, so that a Conv still pads the normalised values with 0."""
    for input in images:
        if input.name in graph.output_set or any(input.name in node.captures for node in graph.nodes):
            raise SettingsError(f"{input} is an output too, or is read inside an If or Loop, so it cannot be uint8")
        latest = fresh_name(graph, f"{input.name}_float")
        added = [make_node("Cast", [input.name], [latest], latest, to=onnx.TensorProto.FLOAT)]
        constants = dict(graph.constants)
        normalisation = in_network.get(input.name, Normalisation((0.0,), (1.0,)))
        steps = (("Add", "centred", np.negative(normalisation.mean), 0), ("Mul", "scaled", normalisation.scale, 1))
        for op, word, values, neutral in steps:
            if np.all(np.equal(values, neutral)):
                continue
            result = fresh_name(graph, f"{input.name}_{word}")
            operand = fresh_name(graph, f"{result}_by")
            constants[operand] = Constant.of(along(values, input.channel_axis or 1, 4).astype(np.float32))
            added.append(make_node(op, [latest, operand], [result], result))
            latest = result
        stored = {**graph.stored, input.name: TensorType("uint8", input.shape)}
        stored.update((node.output, TensorType("float32", input.shape)) for node in added)
        nodes = (*added, *(renamed(node, {input.name: latest}) for node in graph.nodes))
        graph = dataclasses.replace(graph, nodes=nodes, constants=constants, stored=stored)
    return graph
