"""`tidlcheck.log`."""

import os
from dataclasses import replace
from typing import Any

from tidlcheck.api.lint import checked, report_on, set_aside
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.findings import Finding, Report, verdict_of
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.graph import Graph
from tidlcheck.targets import Target, resolve
from tidlcheck.targets.settings import Settings, load_settings
from tidlcheck.toolchain.files import PathLike, read_bytes
from tidlcheck.toolchain.logs.naming import from_prediction, settled, with_names
from tidlcheck.toolchain.logs.outcome import in_order, read_log

UNKNOWN_RELEASE = "unknown"


def log(
    file: PathLike | None = None, *, text: str | None = None, model: ModelSource | None = None, **settings: Any
) -> Report:
    """What an importer's log shows, from a file or from `text`. With the model, nameless layers get their nodes.

    The verdict is the log's, not lint's. Other keywords are those of `lint`, for what the log leaves unsaid.
    """
    if (file is None) == (text is None):
        raise SettingsError("give either a log file or text=")
    chosen = checked(load_settings(**settings))
    if file is None:
        return log_with(text or "", chosen, read_named(model), release=settings.get("release"))
    return log_with(as_text(read_bytes(file)), chosen, read_named(model), os.fspath(file), settings.get("release"))


def as_text(data: bytes) -> str:
    """The importer's words are ASCII, so without its zero bytes a log saved as UTF-16 reads too."""
    return data.replace(b"\0", b"").decode("utf-8-sig", errors="replace")


def read_named(model: ModelSource | None) -> Graph | None:
    try:
        return None if model is None else read_model(model)
    except ModelError as error:
        raise ModelError(f"{model if isinstance(model, str | os.PathLike) else 'the model'}: {error}") from error


def log_with(
    text: str,
    settings: Settings,
    graph: Graph | None = None,
    path: str | None = None,
    release: str | None = None,
    is_float: bool = False,
) -> Report:
    """`release` is what to report if the log names none."""
    reading, given = read_log(text, is_float), settings.profile.target
    target = Target(
        given.device,
        reading.release or (given.release if release else UNKNOWN_RELEASE),
        reading.flow or ("standalone" if reading.entries and not settings.profile.flow_is_chosen else given.flow),
        16 if reading.bits == 16 else given.bits,
    )
    entries = list(reading.entries)
    predicted = None if graph is None else _predicted(graph, target, settings)
    entries = entries if predicted is None else settled(entries, predicted)
    verdict = verdict_of(entry.finding for entry in entries)
    if graph is not None:
        entries = with_names(entries, graph)
        entries = from_prediction(entries, predicted or ()) + entries
    report = Report(path=path, target=target, verdict=verdict, subgraphs=reading.subgraphs)
    return set_aside(report, in_order(entries), settings)


def _predicted(graph: Graph, target: Target, settings: Settings) -> tuple[Finding, ...] | None:
    """None where there are no rules for the log's release and flow."""
    try:
        if target.release == settings.profile.target.release:
            profile = replace(settings.profile, target=target, flow_is_chosen=True)
        else:
            profile = resolve(target, settings.profile.options)
        return report_on(graph, Settings(profile)).findings
    except (SettingsError, ModelError):
        return None
