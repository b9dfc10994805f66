"""A copy of an ONNX model in which a viewer such as Netron shows the findings."""

import copy
import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
import onnx

from tidlcheck.errors import ModelError
from tidlcheck.findings import Report
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.sources import sources_of
from tidlcheck.render.annotations import annotations
from tidlcheck.render.text import render_report
from tidlcheck.target.settings import Settings


def write_annotated(
    model: ModelSource,
    report: Report,
    settings: Settings,
    path: str | os.PathLike[str],
    protected: Iterable[str] = (),
    *,
    force: bool = False,
) -> None:
    """It computes the same, and has every shape. Only descriptions, and the names of nodes with findings, differ."""
    graph = read_model(copy.deepcopy(model) if isinstance(model, onnx.ModelProto) else model)
    if graph.format != "onnx":
        raise ModelError(f"{report.path}: only an ONNX model can be annotated; --format html draws any")
    analyses = AnalysisCache(settings.profile)
    backend = backend_for("onnx")
    backend.admit(graph)
    by_output = annotations(report)
    nodes = []
    for node in graph.nodes:
        prefix, description = by_output.get(node.output, ("", ""))
        _describe(node.native, description)
        nodes.append(msgspec.structs.replace(node, name=prefix + node.label) if prefix else node)
    _describe(graph.native, render_report(report))
    annotated = dataclasses.replace(analyses.with_shapes(graph), nodes=tuple(nodes))
    inputs = [*sources_of(model, graph), *settings.sources, *protected]
    backend.save(backend.as_written(annotated), Path(path), inputs, force=force)


def _describe(message: onnx.NodeProto | onnx.ModelProto, description: str) -> None:
    """Ahead of the exporter's own text, which is bytes where it is not UTF-8."""
    if not description:
        return
    existing: str | bytes = message.doc_string
    if isinstance(existing, bytes):
        existing = existing.decode(errors="replace")
    message.doc_string = f"{description}\n{existing}".strip()
