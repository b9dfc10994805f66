"""`lint` under an import config, the options of a runtime, or a meta-architecture file."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tidlcheck.analysis.regions import region
from tidlcheck.analysis.shapes import InferredShapes
from tidlcheck.errors import ModelError, Option, SettingsError
from tidlcheck.findings import VERDICTS, Finding, Report, finding, verdict_of
from tidlcheck.findings.order import causes_first
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.graph import Graph
from tidlcheck.keywords import File
from tidlcheck.linting.ignoring import with_findings
from tidlcheck.linting.report import report_on, unreadable_report
from tidlcheck.target.settings import Settings
from tidlcheck.toolchain.config import apply, check
from tidlcheck.toolchain.config.newer_keys import drop_newer_keys
from tidlcheck.toolchain.config.options import RuntimeOptions
from tidlcheck.toolchain.config.parse import Config, parse
from tidlcheck.toolchain.facts import meta_arch_facts
from tidlcheck.toolchain.files import read_bytes
from tidlcheck.toolchain.meta_arch import check as meta
from tidlcheck.toolchain.meta_arch import read as prototxt
from tidlcheck.toolchain.meta_arch.releases import check_release

_NO_GRAPH = Graph((), (), (), {}, {})


@dataclasses.dataclass
class _Setup:
    """What a model is judged under, as the user's arguments and TI's files give it."""

    model: ModelSource | Graph | None
    settings: Settings
    meta_arch: File | None
    config: Config | None = None
    """The stand-alone importer's config."""
    runtime_options: RuntimeOptions | None = None


def lint_setup(
    model: ModelSource | Graph | None,
    settings: Settings,
    import_config: File | None = None,
    meta_arch: File | None = None,
) -> Report:
    """One report on TI's files and on the model under them. The model may be left to the config to name."""
    if model is None and import_config is None:
        raise SettingsError("name a model, or an import config that does")
    setup = _Setup(model, settings, meta_arch)
    if import_config is not None and Path(import_config).suffix.lower() == ".json":
        _read_runtime_options(setup, Path(import_config))
    elif import_config is not None:
        _read_config(setup, import_config)
    names = [os.fspath(name) for name in (setup.model, import_config) if isinstance(name, str | os.PathLike)]
    path = names[0] if names else None
    try:
        return _report_under(setup, path)
    except ModelError as error:
        return unreadable_report(path, setup.settings, error)


def _report_under(setup: _Setup, path: str | None) -> Report:
    findings: list[Finding] = []
    if setup.runtime_options is not None:
        findings += setup.runtime_options.findings
    blocks = []
    if setup.meta_arch is not None:
        blocks = _blocks(setup.meta_arch, setup.config, findings)
    for block in blocks:
        findings += check_release(block, setup.settings.profile)
    if setup.model is None:
        graph = _NO_GRAPH
        report = Report(path=path, target=setup.settings.profile.target, verdict="accelerated")
    else:
        graph = setup.model if isinstance(setup.model, Graph) else read_model(setup.model)
        graph = _as_imported(graph, setup.settings, setup.config, blocks, findings)
        report = report_on(graph, setup.settings, path)
        if setup.runtime_options is not None:
            findings += setup.runtime_options.check_against(graph, report)
    if setup.config is not None:  # Last, since applying the config to the model adds to its findings.
        findings = [*setup.config.findings, *findings]
    verdict = min(report.verdict, verdict_of(findings), key=VERDICTS.index)
    merged = causes_first([*findings, *report.findings, *report.ignored], graph)
    return with_findings(msgspec.structs.replace(report, verdict=verdict), merged, setup.settings)


def _read_runtime_options(setup: _Setup, path: Path) -> None:
    profile = setup.settings.profile
    if profile.flow_is_chosen and not profile.is_osrt:
        raise SettingsError("options in JSON are for the runtimes, not for ", Option("flow"), " standalone")
    options = RuntimeOptions(path, profile)
    if setup.model is None:
        if options.model is None:
            raise SettingsError(f"name the model: {path} does not, and there is no job.json beside it")
        setup.model = options.model
    setup.runtime_options = options
    setup.settings = dataclasses.replace(setup.settings, profile=options.profile)
    setup.meta_arch = setup.meta_arch or options.meta_arch


def _read_config(setup: _Setup, path: File) -> None:
    """Check the config by itself, and take from it the model and the meta-architecture file that were not given."""
    profile = setup.settings.profile
    if profile.flow_is_chosen and profile.is_osrt:
        raise SettingsError("an import config is for the stand-alone importer, not for ", Option("flow"), " osrt")
    config = parse(read_bytes(path))
    drop_newer_keys(config, profile)
    setup.config = config
    setup.settings = dataclasses.replace(setup.settings, profile=apply.profile_under(config, profile))
    if not config.is_readable:
        return
    base = check.base_folder(config, Path(path))
    check.check_values(config, setup.settings.profile)
    check.check_paths(config, base)
    named_model = _named_model(config, base)
    named_meta_arch = _named_meta_arch(config, base)
    if setup.model is None:
        setup.model = named_model
    setup.meta_arch = setup.meta_arch or named_meta_arch


def _existing_file(config: Config, key: str, base: Path) -> Path | None:
    name: str | None = config.values.get(key)
    if name and os.path.exists(base / name):
        return base / name
    return None


def _named_model(config: Config, base: Path) -> Path | None:
    model = _existing_file(config, "inputNetFile", base)
    asks_for_caffe = not config.values.get("modelType") and "inputParamsFile" in config.values
    if model is not None and asks_for_caffe and model.suffix == ".prototxt":
        config.report("model-type", "unknown", None, "a Caffe model is not judged", "Export the network to ONNX.")
        return None
    return model


def _named_meta_arch(config: Config, base: Path) -> Path | None:
    facts = meta_arch_facts()
    kind = config.values.get("metaArchType", -1)
    if kind == -1 and "metaLayersNamesList" in config.values:
        message = "without metaArchType, metaLayersNamesList is not read"
        config.report("config-value", "wrong", config.lines["metaLayersNamesList"], message)
    elif kind in facts.other_types:
        config.report("config-value", "unknown", config.lines["metaArchType"], f"metaArchType {kind} is not judged")
    if str(kind) not in facts.types:
        return None
    return _existing_file(config, "metaLayersNamesList", base)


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
        kind = None if config is None else config.values.get("metaArchType")
        fitting = meta.types_for(block)
        if kind and fitting and kind not in fitting:
            fault(f"metaArchType is {kind}, and this {block.kind} block needs {fitting[0]}")
    return blocks


def _as_imported(
    graph: Graph, settings: Settings, config: Config | None, blocks: Sequence[prototxt.Block], findings: list[Finding]
) -> Graph:
    """Cut at the config's names and at the heads, with the config's sizes."""
    analyses = AnalysisCache(settings.profile.for_format(graph.format))
    absent = [fault for block in blocks for fault in meta.check_heads(block, graph)]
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
