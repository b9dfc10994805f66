"""`lint` under an import config, the options of a runtime, or a meta-architecture file."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tidlcheck.analysis.regions import region
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.findings import VERDICTS, Finding, Report, finding, verdict_of
from tidlcheck.findings.order import causes_first
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.graph import Graph
from tidlcheck.keywords import File
from tidlcheck.linting.ignoring import with_findings
from tidlcheck.linting.report import report_on
from tidlcheck.target.settings import Settings
from tidlcheck.toolchain.config import apply, check
from tidlcheck.toolchain.config.options import RuntimeOptions
from tidlcheck.toolchain.config.parse import Config, parse
from tidlcheck.toolchain.facts import meta_arch_facts
from tidlcheck.toolchain.files import read_bytes
from tidlcheck.toolchain.meta_arch import check as meta
from tidlcheck.toolchain.meta_arch import read as prototxt

_NO_GRAPH = Graph((), (), (), {}, {})


def lint_setup(
    model: ModelSource | Graph | None,
    settings: Settings,
    import_config: File | None = None,
    meta_arch: File | None = None,
) -> Report:
    """The model may be left to the config to name."""
    if model is None and import_config is None:
        raise SettingsError("name a model, or an import config that does")
    config = options = None
    findings: list[Finding] = []
    if import_config is not None and Path(import_config).suffix.lower() == ".json":
        options = _runtime_options(Path(import_config), settings, model is None)
        settings = dataclasses.replace(settings, profile=options.profile)
        model = options.model if model is None else model
        meta_arch = meta_arch or options.meta_arch
        findings += options.findings
    elif import_config is not None:
        if settings.profile.flow_is_chosen and settings.profile.is_osrt:
            raise SettingsError("an import config is for the stand-alone importer, not for the osrt flow")
        config = parse(read_bytes(import_config))
        settings = dataclasses.replace(settings, profile=apply.profile_under(config, settings.profile))
        named, described = _follow_paths(config, Path(import_config), settings)
        model, meta_arch = named if model is None else model, meta_arch or described
    path = next((os.fspath(name) for name in (model, import_config) if isinstance(name, str | os.PathLike)), None)
    blocks = [] if meta_arch is None else _blocks(meta_arch, config, findings)
    report, graph = Report(path=path, target=settings.profile.target, verdict="accelerated"), _NO_GRAPH
    try:
        if model is not None:
            graph = model if isinstance(model, Graph) else read_model(model)
            graph = _as_imported(graph, settings, config, blocks, findings)
            report = report_on(graph, settings, path)
            if options is not None:
                findings += options.check_against(graph, report)
    except ModelError as error:
        unreadable = finding("unreadable-file", "unreadable", None, str(error), "documented")
        return Report(path=path, target=report.target, verdict="unreadable", findings=(unreadable,))
    findings = [*(config.findings if config else ()), *findings]
    verdict = min(report.verdict, verdict_of(findings), key=VERDICTS.index)
    merged = causes_first([*findings, *report.findings, *report.ignored], graph)
    return with_findings(msgspec.structs.replace(report, verdict=verdict), merged, settings)


def _runtime_options(path: Path, settings: Settings, needs_model: bool) -> RuntimeOptions:
    if settings.profile.flow_is_chosen and not settings.profile.is_osrt:
        raise SettingsError("options in JSON are for the runtimes, not for the standalone flow")
    options = RuntimeOptions(path, settings.profile)
    if needs_model and options.model is None:
        raise SettingsError(f"name the model: {path} does not, and there is no job.json beside it")
    return options


def _follow_paths(config: Config, path: Path, settings: Settings) -> tuple[Path | None, Path | None]:
    """Checks the config by itself. DetectorOptions the model and the meta-architecture file that it names, if they exist."""
    if not config.is_readable:
        return None, None
    base = check.base_folder(config, path)
    check.check_values(config, settings.profile)
    check.check_paths(config, base)
    values, facts = config.values, meta_arch_facts()
    model, described = (
        base / values[key] if values.get(key) and os.path.exists(base / values[key]) else None
        for key in ("inputNetFile", "metaLayersNamesList")
    )
    if (
        model is not None
        and not values.get("modelType")
        and "inputParamsFile" in values
        and model.suffix == ".prototxt"
    ):
        config.report("model-type", "unknown", None, "a Caffe model is not judged", "Export the network to ONNX.")
        model = None
    kind = values.get("metaArchType", -1)
    if kind == -1 and "metaLayersNamesList" in values:
        message = "without metaArchType, metaLayersNamesList is not read"
        config.report("config-value", "wrong", config.lines["metaLayersNamesList"], message)
    elif kind in facts.other_types:
        config.report("config-value", "unknown", config.lines["metaArchType"], f"metaArchType {kind} is not judged")
    return model, described if str(kind) in facts.types else None


def _blocks(path: File, config: Config | None, findings: list[Finding]) -> list[prototxt.Block]:
    def fault(message: str) -> None:
        findings.append(finding("meta-arch-syntax", "fails", None, f"{os.fspath(path)}: {message}", "source"))

    try:
        blocks = prototxt.parse(read_bytes(path))
    except prototxt.Unparsable as error:
        fault(str(error))
        return []
    if not blocks:
        fault("it holds no block, such as tidl_yolo or caffe_ssd")
    for block in blocks:
        findings += meta.check_form(block)
        kind, fitting = config and config.values.get("metaArchType"), meta.types_for(block)
        if kind and fitting and kind not in fitting:
            fault(f"metaArchType is {kind}, and this {block.kind} block needs {fitting[0]}")
    return blocks


def _as_imported(
    graph: Graph, settings: Settings, config: Config | None, blocks: Sequence[prototxt.Block], findings: list[Finding]
) -> Graph:
    """Cut at the config's names and at the heads, with the config's sizes."""
    analyses = AnalysisCache(settings.profile.for_format(graph.format))
    absent = [found for block in blocks for found in meta.check_heads(block, graph)]
    findings += absent
    heads = [] if absent else [name for block in blocks for name in block.heads]
    whole = graph
    if config is not None and config.is_readable:
        apply.check_model_type(config, graph)
        graph = apply.graph_under(config, graph, analyses.infer_shapes(graph).types, heads)
        apply.check_data_conversion(config, graph, analyses.profile)
        sized = {name: graph.stored[name] for name in whole.inputs if name in graph.inputs}
        whole = dataclasses.replace(whole, stored={**whole.stored, **sized})
    if not heads:
        return graph
    inferred = analyses.infer_shapes(whole)
    _check_against(blocks, whole, inferred, analyses.profile.is_osrt, findings)
    backbone = graph if config is not None else region(graph, graph.inputs, heads, inferred.types)
    if count := sum(node.op != "Constant" for node in set(whole.nodes).difference(backbone.nodes)):
        message = f"the {count} nodes behind the heads give way to TIDL's detection layer, and are not judged"
        findings.append(finding("replaced-tail", "note", None, message, "source"))
    return backbone


def _check_against(
    blocks: Sequence[prototxt.Block], graph: Graph, inferred: InferredShapes, is_osrt: bool, findings: list[Finding]
) -> None:
    for block in blocks:
        if not inferred.invalid and not any(meta.check_form(block)):
            findings += meta.check_numbers(block, graph, inferred)
    if is_osrt and graph.format == "onnx":
        findings += meta.check_outputs(blocks, graph)
