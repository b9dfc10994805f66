"""A report from an importer's log, and from the model where it is at hand."""

from dataclasses import replace
from typing import Literal

import msgspec

from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.findings import Report, finding, verdict_of
from tidlcheck.graph import Graph
from tidlcheck.linting.ignoring import with_findings
from tidlcheck.linting.report import report_on
from tidlcheck.target import Target, resolve
from tidlcheck.target.settings import Settings
from tidlcheck.target.tags import dotted
from tidlcheck.toolchain.logs.naming import (
    is_open_after_import,
    predicted_causes,
    settled,
    unlogged_faults,
    with_help,
    with_names,
)
from tidlcheck.toolchain.logs.outcome import Entry, in_order, read_log

UNKNOWN_RELEASE = "unknown"
_NAME_THE_RELEASE = "The log names no release. Give it with --release, and the causes known for it are looked up."
_UNKNOWN_TO_LINT = (
    "No fault of this model is known for this release. Check that the model and options are those of the log; "
    "'tidlcheck bisect' then finds the nodes behind it."
)


def as_text(data: bytes) -> str:
    """The importer's words are ASCII, so without its zero bytes a log saved as UTF-16 reads too."""
    return data.replace(b"\0", b"").decode("utf-8-sig", errors="replace")


def report_on_log(
    text: str,
    settings: Settings,
    graph: Graph | None,
    path: str | None,
    *,
    is_release_given: bool,
    is_float: bool = False,
) -> Report:
    """The target is the one that the log names. Where it names no release, only one that the user gave counts."""
    reading = read_log(text, is_float)
    given = settings.profile.target
    release = given.release if is_release_given else UNKNOWN_RELEASE
    # Only the line is read from the log, such as 11.2. A tools tag of that line from the user says more.
    is_on_given_line = is_release_given and reading.release == dotted(settings.profile.tools[:2])
    if reading.release and not is_on_given_line:
        release = reading.release
    flow = given.flow
    if reading.entries and not settings.profile.flow_is_chosen:
        flow = "standalone"
    bits: Literal[8, 16] = 16 if reading.bits == 16 else given.bits
    target = Target(given.device, release, reading.flow or flow, bits)
    entries = list(reading.entries)
    if graph is not None:
        settings = replace(settings, profile=replace(settings.profile, is_float=is_float or reading.bits == 32))
        has_failed_to_run = reading.is_run and any(entry.finding.effect == "fails" for entry in entries)
        if not has_failed_to_run:  # lint predicts nothing of a board's state.
            entries = _with_model(entries, graph, target, settings)
    verdict = verdict_of(entry.finding for entry in entries)
    report = Report(path=path, target=target, verdict=verdict, subgraphs=reading.subgraphs)
    return with_findings(report, in_order(entries), settings)


def _with_model(entries: list[Entry], graph: Graph, target: Target, settings: Settings) -> list[Entry]:
    has_failed = any(entry.finding.effect == "fails" for entry in entries)
    remark = ""
    if target.release == UNKNOWN_RELEASE:
        if has_failed:  # A cause from another release's rules would mislead.
            return with_help(with_names(entries, graph), _NAME_THE_RELEASE)
        target = msgspec.structs.replace(target, release=settings.profile.target.release)
        remark = f" (on {target.release}; the log names no release, so give --release if it is another)"
    try:
        predicted = _predicted(graph, target, settings, has_failed)
    except (SettingsError, ModelError) as error:
        message = f"lint cannot say whether the model has a fault that leaves no trace: {error}"
        unchecked = [] if has_failed else [Entry(finding("unlogged-fault", "unknown", None, message, "inferred"))]
        return with_names(entries, graph) + unchecked
    everything = predicted.findings + predicted.ignored
    entries = with_names(settled(entries, everything), graph)
    if predicted.verdict == "accelerated":
        entries = with_help(entries, _UNKNOWN_TO_LINT)
    if has_failed:
        return predicted_causes(entries, everything) + entries
    # These keep their own names, so that the settings ignore them again, and they still count in the verdict.
    ignored = [Entry(item) for item in predicted.ignored if item.effect == "wrong" or is_open_after_import(item)]
    return unlogged_faults(entries, predicted.findings, remark) + ignored + entries


def _predicted(graph: Graph, target: Target, settings: Settings, has_failed: bool) -> Report:
    options = settings.profile.options
    if not has_failed:
        # Without stored shapes lint would see nothing offloaded, and so no fault. The user may have inferred them.
        options = msgspec.structs.replace(options, shape_inference=True)
    if target.release == settings.profile.target.release:
        profile = replace(settings.profile, target=target, options=options, flow_is_chosen=True)
    else:
        profile = resolve(target, options, settings.user_rules)
        profile = replace(profile, is_float=settings.profile.is_float, given_options=settings.profile.given_options)
    return report_on(graph, replace(settings, profile=profile, further=()))
