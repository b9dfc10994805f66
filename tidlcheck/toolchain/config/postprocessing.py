"""What becomes of a detector's post-processing in a compilation: TIDL's detection layer, or a second model."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tidlcheck.analysis.detectors.heads import split_at_heads
from tidlcheck.analysis.detectors.suppression import suppression_of
from tidlcheck.analysis.shapes import infer_shapes
from tidlcheck.errors import Option, SettingsError
from tidlcheck.fixes.backend import backend_for
from tidlcheck.formats.postprocessing import SUFFIX, cut_mark, find_postprocessing, marked_as_pair
from tidlcheck.graph import Graph
from tidlcheck.toolchain.meta_arch.assume import DetectorOptions
from tidlcheck.toolchain.names import with_names

POSTPROCESSING = f"tidl_model{SUFFIX}"
"""The second model's name in a job folder."""


@dataclass(frozen=True)
class SecondModel:
    """The post-processing that `fix` cut off. It runs on the CPU, on the outputs of the compiled model."""

    path: Path | None
    """None if it was cut off for this compilation."""
    graph: Graph


@dataclass(frozen=True)
class CutPlan:
    """What becomes of a model's post-processing, if that was cut off."""

    options: DetectorOptions
    """Those under which a prototxt is written, or is not."""
    second_model: SecondModel | None = None
    """If it goes into the job."""
    replaced: Graph | None = None
    """The second model, if a prototxt is to take its place."""


def plan_cut(
    given: Graph, source: Path | None, renames: Mapping[str, str], options: DetectorOptions, notes: list[str]
) -> CutPlan:
    """`renames` are the new names that the copy of the first model has."""
    found = None if source is None else find_postprocessing(given, source)
    if found is None and not cut_mark(given):
        return CutPlan(options)
    if options.detector not in (None, "none"):
        notes.append("As --detector is given, TIDL's detection layer replaces the post-processing that was cut off.")
        if found is None:
            return CutPlan(options)
        return CutPlan(_with_thresholds_of(found[1], options), replaced=with_names(found[1], renames))
    for name, value in dataclasses.asdict(options).items():
        if name != "detector" and value not in (None, (), []):
            raise SettingsError(
                Option(name),
                " is for a prototxt, and the post-processing was cut off. Leave it out, or give the whole model",
            )
    without_prototxt = DetectorOptions(detector="none")
    if found is None:
        wanted = f"NAME{SUFFIX}" if source is None else source.with_suffix(SUFFIX)
        notes.append(
            "The post-processing was cut off, so there is no prototxt and the outputs are the raw heads. "
            f"The job lacks the second model, which must lie beside the first as {wanted}."
        )
        return CutPlan(without_prototxt)
    path, graph = found
    notes.append(
        f"The post-processing was cut off, so there is no prototxt: run {POSTPROCESSING} on the outputs, on the CPU."
    )
    return CutPlan(without_prototxt, SecondModel(path, with_names(graph, renames)))


def cut_now(graph: Graph, notes: list[str]) -> tuple[Graph, SecondModel | None]:
    """For a whole model. The cut changes no node, so there is nothing to verify."""
    inferred = infer_shapes(graph)
    backbone, rest = (graph, None) if inferred.invalid else split_at_heads(graph, inferred)
    if rest is None:
        notes.append("Nothing was cut off, as no post-processing follows the last trained layers.")
        return graph, None
    notes.append(f"The post-processing is cut off as {POSTPROCESSING}, which runs on the outputs, on the CPU.")
    backbone, rest = marked_as_pair(backbone, backend_for("onnx").as_written(rest))
    return backbone, SecondModel(None, rest)


def _with_thresholds_of(graph: Graph, options: DetectorOptions) -> DetectorOptions:
    held = dataclasses.asdict(suppression_of(graph, graph.nodes, infer_shapes(graph)))
    return dataclasses.replace(options, **{name: held[name] for name in held if getattr(options, name) is None})
