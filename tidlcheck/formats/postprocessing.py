"""The two files of a model whose post-processing was cut off, and how the first finds the second."""

import dataclasses
import hashlib
from pathlib import Path

from tidlcheck.errors import ModelError
from tidlcheck.formats import read_model
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.graph import Graph

METADATA_KEY = "tidlcheck.cut"
"""Both halves have the same value under it: a digest of the second, as it was when it was cut off."""
SUFFIX = ".tail.onnx"


def marked_as_pair(backbone: Graph, postprocessing: Graph) -> tuple[Graph, Graph]:
    digest = hashlib.sha256(to_proto(postprocessing).graph.SerializeToString()).hexdigest()[:16]
    return _with_mark(backbone, digest), _with_mark(postprocessing, digest)


def _with_mark(graph: Graph, value: str) -> Graph:
    return dataclasses.replace(graph, new_metadata={**graph.new_metadata, METADATA_KEY: value})


def cut_mark(graph: Graph) -> str:
    """Empty for a model that is not marked as one half of a cut."""
    if METADATA_KEY in graph.new_metadata:
        return graph.new_metadata[METADATA_KEY]
    if graph.format != "onnx" or graph.native is None:
        return ""
    return next((entry.value for entry in graph.native.metadata_props if entry.key == METADATA_KEY), "")


def find_postprocessing(backbone: Graph, path: Path) -> tuple[Path, Graph] | None:
    """The second half of the model at `path`, if it lies in the same folder.

    A marked model finds it under any name that ends in the suffix, so it may be renamed or fixed again.
    Raises ModelError if a marked model's own second file cannot be read.
    """
    if backbone.format != "onnx":
        return None
    mark = cut_mark(backbone)
    own = path.with_suffix(SUFFIX)
    others = sorted(path.parent.glob(f"*{SUFFIX}")) if mark else []
    for candidate in dict.fromkeys([own, *others]):
        if not candidate.is_file():
            continue
        try:
            graph = read_model(candidate)
        except ModelError as error:
            if mark and candidate == own:
                raise ModelError(f"its post-processing, {candidate}, cannot be read: {error}") from error
            continue
        if cut_mark(graph) == mark and _follows(graph, backbone):
            return candidate, graph
    return None


def _follows(postprocessing: Graph, backbone: Graph) -> bool:
    """Whether it takes the backbone's outputs, and nothing else but the backbone's inputs."""
    return set(postprocessing.inputs).difference(backbone.inputs) == backbone.output_set.difference(backbone.inputs)
