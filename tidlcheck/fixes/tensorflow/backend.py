"""Fixing frozen TensorFlow graphs."""

import dataclasses

import msgspec

from tidlcheck.edit.apply import renamed
from tidlcheck.edit.base import EditContext
from tidlcheck.edit.tensorflow import Builder
from tidlcheck.errors import ModelError
from tidlcheck.fixes.base import FormatBackend
from tidlcheck.fixes.tensorflow.rewrites import CATALOGUE
from tidlcheck.fixes.tensorflow.tidy.folds import fold_batch_norm, fold_pad
from tidlcheck.fixes.tensorflow.tidy.hints import TensorFlowCureFinder, why_unfixable
from tidlcheck.fixes.tensorflow.tidy.no_ops import merge_reshapes, remove_no_ops
from tidlcheck.fixes.tensorflow.tidy.storage import fold_constants, pack_constants, plain_graph
from tidlcheck.fixes.tensorflow.tidy.transposes import cancel_transposes
from tidlcheck.formats.tensorflow.nodes import make_node
from tidlcheck.formats.tensorflow.tensors import MAX_BYTES
from tidlcheck.formats.tensorflow.write import to_proto
from tidlcheck.graph import Graph, Node

_RESULT_TYPES = ("DstT", "output_type", "out_type", "T", "Tparams", "dtype")


class TensorFlowBackend(FormatBackend):
    """Frozen GraphDefs without variables, loops or branches."""

    builder = Builder
    catalogue = CATALOGUE
    cure_finder = TensorFlowCureFinder
    steps = (
        plain_graph,
        fold_constants,
        remove_no_ops,
        cancel_transposes,
        merge_reshapes,
        fold_batch_norm,
        fold_pad,
        pack_constants,
    )
    stores_shapes = False

    def copy(self, graph: Graph, source: str, target: str) -> Node:
        attrs = graph.producers[target].attrs
        return make_node("Identity", [source], target, T=next(attrs[key] for key in _RESULT_TYPES if key in attrs))

    def model(self, graph: Graph) -> bytes:
        return bytes(to_proto(graph).SerializeToString())

    def admit(self, graph: Graph) -> None:
        if reason := why_unfixable(graph):
            raise ModelError(reason)
        if sum(constant.nbytes for constant in graph.constants.values()) > MAX_BYTES // 2:
            raise ModelError("its constants take more than 1 GB once they are written out, as TIDL needs them")

    def as_written(self, graph: Graph) -> Graph:
        """A node's name is that of its first output, and a graph's outputs are the nodes that nothing reads."""
        names = EditContext(graph, {})
        producers = {name: graph.producers[name] for name in graph.outputs if name in graph.producers}
        inner = {
            name: names.fresh_name(f"{name}/{node.op}")
            for name, node in producers.items()
            if len(node.outputs) > 1 or graph.readers(name)
        }
        nodes = [renamed(node, inner) for node in graph.nodes] + [
            self.copy(graph, new, old) for old, new in inner.items()
        ]
        named = (
            node if node.name == node.output else msgspec.structs.replace(node, name=node.output) for node in nodes
        )
        return dataclasses.replace(graph, nodes=tuple(named))
