"""What a log shows: how the import ended, and its causes ahead of their symptoms."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import msgspec

from tidlcheck.findings import Effect, Finding, finding
from tidlcheck.target import Flow
from tidlcheck.toolchain.facts import MessageRole, log_facts
from tidlcheck.toolchain.logs.events import Event, cleaned, find_events, pattern

_ROLES: tuple[MessageRole, ...] = get_args(MessageRole)
_EFFECTS: tuple[Effect, ...] = get_args(Effect)
_SOME_LAYER = "layer"
"""In place of an operator that the log does not give."""
_REFUSED_FOR_A_REASON = "unsupported-operator"


@dataclass(frozen=True)
class Entry:
    finding: Finding
    role: MessageRole = "cause"
    event: Event | None = None


@dataclass(frozen=True)
class Reading:
    """What one log shows. A field is None where the log does not say."""

    release: str | None
    flow: Flow | None
    bits: int | None
    subgraphs: int
    entries: Sequence[Entry]
    is_run: bool = False
    """Whether it is the log of a run, on the board or in PC emulation, and not of a compilation."""


def read_log(raw: str, is_float: bool = False) -> Reading:
    """A float import is for the PC, so it needs no network compiler."""
    text, patterns = cleaned(raw), log_facts().patterns
    if pattern(patterns.run).search(text) and not pattern(patterns.compilation).search(text):
        return _read_run(text)
    flow: Flow | None = None
    if pattern(patterns.osrt).search(text):
        flow = "osrt"
    elif pattern(patterns.standalone).search(text):
        flow = "standalone"
    starts = _starts(patterns.next_import, text)[1:]
    if not starts:
        return _read_import(text, flow, is_float)
    parts = [text[start:end] + "\n" for start, end in zip([0, *starts], [*starts, len(text)], strict=True)]
    bits = pattern(patterns.bits).findall(text)
    is_float = is_float or set(bits) == {"32"}
    return _joined([_read_import(part, flow, is_float) for part in parts], text)


def _joined(readings: Sequence[Reading], text: str) -> Reading:
    """A log of several imports passes only if each of them does."""
    # Imports that run side by side mix their lines, so that one's success may stand in another's part.
    is_complete = len(pattern(log_facts().patterns.success).findall(text)) >= sum(
        max(reading.subgraphs, 1) for reading in readings
    )
    is_mixed = is_complete and not any(map(_is_unfinished, readings[-1].entries))
    entries = []
    for number, reading in enumerate(readings, 1):
        for entry in reading.entries:
            if not _is_unfinished(entry):
                entries.append(entry)
            elif not is_mixed:
                message = f"import {number} of {len(readings)}: {entry.finding.message}"
                entries.append(replace(entry, finding=msgspec.structs.replace(entry.finding, message=message)))
    release = next((reading.release for reading in readings if reading.release), None)
    bits = next((reading.bits for reading in readings if reading.bits), None)
    return Reading(release, readings[0].flow, bits, max(reading.subgraphs for reading in readings), entries)


def _is_unfinished(entry: Entry) -> bool:
    return entry.finding.name in ("no-outcome", "calibration-hang")


def _read_import(text: str, flow: Flow | None, is_float: bool) -> Reading:
    patterns = log_facts().patterns
    successes = _starts(patterns.success, text)
    counts = _counts(text)
    is_tidl = flow is not None or bool(successes) or "tidl" in text.lower()
    events = _with_reasons(find_events(text, is_tidl, is_run=False))
    if not is_tidl and all(event.rule.finding in ("importer-crash", "import-error") for event in events):
        events = []  # Any program can crash.
    bits = pattern(patterns.bits).search(text)
    if is_float or (bits and bits[1] == "32"):
        # Its final check ends with that complaint, in place of a verdict.
        successes += _starts(patterns.float_checked, text)
        events = [event for event in events if not _is_for_fixed_point(event)]
    else:
        float_passes = [range(*found.span()) for found in pattern(patterns.float_pass).finditer(text)]
        successes = [at for at in successes if not any(at in span for span in float_passes)]
        events = [event for event in events if not _is_float_pass_complaint(event, float_passes)]
    started = set(pattern(patterns.started).findall(text))
    subgraphs = counts.get("subgraphs", len(started) or min(len(successes), 1))
    is_done = bool(successes) or counts.get("subgraphs") == 0
    entries = [_entry(event, flow, is_done, max(successes, default=-1)) for event in events]
    if successes and len(successes) >= subgraphs:
        entries = _with_crash_at_exit(entries, text, max(successes))
    entries += _placement(counts)
    is_all_on_cpu = counts.get("subgraphs") == 0 or any(e.finding.name == "incomplete-artifacts" for e in entries)
    if not is_all_on_cpu and not any(entry.finding.effect == "fails" for entry in entries):
        entries += _unfinished(is_tidl or bool(events), len(successes), subgraphs)
    return Reading(_release(text), flow, int(bits[1]) if bits else None, subgraphs, entries)


def _read_run(text: str) -> Reading:
    """A run prints no success of its own. It went well if it names its subgraphs and shows no error."""
    counts = _counts(text)
    entries = [_entry(event, "osrt", False, -1) for event in find_events(text, is_tidl=True, is_run=True)]
    entries += _placement(counts)
    message = "this is the log of a run, not of a compilation"
    if "offloaded" in counts:
        message += f"; {counts['offloaded']} of {counts['offloaded'] + _on_cpu(counts)} nodes are offloaded"
    elif not any(entry.finding.severity in ("error", "fallback") for entry in entries):
        help = "Give the output from the start of the program, standard error too."
        unsaid = finding("no-outcome", "unknown", None, "it does not say what is offloaded", "reported", help=help)
        entries.append(Entry(unsaid, "symptom"))
    entries.append(Entry(finding("board-run", "note", None, message, "reported")))
    return Reading(_release(text), "osrt", None, counts.get("subgraphs", 0), entries, is_run=True)


def _starts(source: str, text: str) -> list[int]:
    return [found.start() for found in pattern(source).finditer(text)]


def _release(text: str) -> str | None:
    named = pattern(log_facts().patterns.release).search(text)
    return None if named is None else f"{int(named[1])}.{int(named[2])}"


def _counts(text: str) -> dict[str, int]:
    """The numbers of `subgraphs`, and of nodes `offloaded`, on the `cpu` and in `total`, as far as the log has them."""
    counts: dict[str, int] = {}
    for source in reversed(log_facts().patterns.placement):
        for found in pattern(source).finditer(text):
            counts.update((name, int(value)) for name, value in found.groupdict().items() if value)
    return counts


def _on_cpu(counts: dict[str, int]) -> int:
    return counts.get("cpu", counts.get("total", counts["offloaded"]) - counts["offloaded"])


def _is_float_pass_complaint(event: Event, float_passes: Sequence[range]) -> bool:
    """The float pass runs no network compiler, and some releases warn that it gave no plan."""
    return event.rule.finding == "not-compiled" and any(event.at in span for span in float_passes)


def _with_crash_at_exit(entries: Sequence[Entry], text: str, last_success: int) -> list[Entry]:
    """A crash after the last subgraph's final check comes too late to harm the artefacts."""
    late = [e for e in entries if e.finding.name == "importer-crash" and e.event and e.event.at > last_success]
    others = [entry for entry in entries if entry not in late]
    if not late or any(entry.finding.severity == "error" for entry in others):
        return list(entries)
    if pattern(log_facts().patterns.shut_down).search(text, last_success):
        message = "the process died at exit, after the final check; the artefacts were probably written whole"
        return [*others, Entry(finding("crash-after-import", "warning", None, message, "reported"))]
    message = "the process died after the final check, perhaps in what the script did next"
    return [*others, Entry(finding("crash-after-import", "unknown", None, message, "inferred"))]


def _is_for_fixed_point(event: Event) -> bool:
    """A complaint of a missing step that a float import does not have."""
    is_uncalibrated = event.rule.finding == "not-calibrated" and event.rule.effect == "unknown"
    return is_uncalibrated or event.rule.finding in ("not-compiled", "calibration-hang")


def _with_reasons(events: Sequence[Event]) -> list[Event]:
    """The stand-alone importer calls a node's type unsupported whatever is wrong with it, and then gives the reason."""
    kept: list[Event] = []
    for event in events:
        before = kept[-1] if kept else None
        if before and before.rule.finding == _REFUSED_FOR_A_REASON and "op" in before.groups and _is_reason(event):
            kept[-1] = Event(event.rule, before.at, event.line, {**event.groups, **before.groups})
        else:
            kept.append(event)
    return kept


def _is_reason(event: Event) -> bool:
    return event.rule.effect == "refusal" and "op" not in event.groups


def _entry(event: Event, flow: Flow | None, is_done: bool, last_success: int) -> Entry:
    rule = event.rule
    outcome = rule.osrt if flow == "osrt" and rule.osrt else rule.effect
    effect: Effect
    if outcome == "refusal" and flow == "osrt":
        # The parser also grumbles about nodes that it then accepts, so the log's own count decides.
        effect = "partial" if "op" in event.groups else "warning"
    elif outcome in ("refusal", "error", "ignored"):
        effect = "warning" if event.at < last_success or (is_done and last_success < 0) else "fails"
    else:
        effect = outcome
    words = defaultdict(str, {"line": event.line, **event.groups})
    words["form"] = words["form"] and f"({words['form'].lower()})"
    message = " ".join(rule.says.format_map(words).split()) or "the importer failed, and did not say why"
    found = finding(rule.finding, effect, None, message, "measured", help=rule.help)
    op, tensor = event.groups.get("op"), event.groups.get("tensor")
    node = event.groups.get("node") or tensor
    if node and not op:
        op = event.groups.get("layer") or ("tensor" if node == tensor else _SOME_LAYER)
    return Entry(msgspec.structs.replace(found, node=node, op=op, output=tensor), rule.role, event)


def _placement(counts: dict[str, int]) -> Iterator[Entry]:
    if "offloaded" not in counts:
        return
    offloaded, subgraphs = counts["offloaded"], counts["subgraphs"]
    on_cpu = _on_cpu(counts)
    if on_cpu > 0 or not offloaded:
        message = "no node is offloaded: all run on the CPU"
        if offloaded:
            noun = "subgraph" if subgraphs == 1 else "subgraphs"
            message = f"{on_cpu} of {on_cpu + offloaded} nodes run on the CPU, and the rest in {subgraphs} {noun}"
        yield Entry(finding("cpu-nodes", "partial", None, message, "measured"), "symptom")


def _unfinished(is_tidl: bool, compiled: int, subgraphs: int) -> Iterator[Entry]:
    if not is_tidl:
        message = "nothing in this text is known from TI's importer"
    elif compiled >= max(subgraphs, 1):
        return
    elif compiled:
        message = f"the log shows only {compiled} of the {subgraphs} subgraphs as compiled"
    else:
        message = "the log ends before the importer's final check"
    yield Entry(finding("no-outcome", "unknown", None, message, "measured"), "symptom")


def _names_only_a_function(entry: Entry) -> bool:
    """As the importer gives up, each function on its stack prints its own name, which says nothing of the cause."""
    return entry.event is not None and entry.event.line.lstrip().startswith("Failed in")


def in_order(entries: Sequence[Entry]) -> list[Finding]:
    """Errors, then fallbacks, then the rest; among each, causes first. Echoes go where there is anything better."""
    fatal = [entry for entry in entries if entry.finding.effect == "fails"]
    echoes = [entry for entry in fatal if entry.role == "echo"]
    spoken = [entry for entry in echoes if not _names_only_a_function(entry)] or echoes
    kept = [entry for entry in entries if entry.role != "echo"] + (spoken[:1] if len(echoes) == len(fatal) else [])

    def rank(entry: Entry) -> tuple[int, int]:
        effect = "fails" if entry.finding.effect == "wrong" else entry.finding.effect
        return _EFFECTS.index(effect), _ROLES.index(entry.role)

    findings = [entry.finding for entry in sorted(kept, key=rank)]
    placed = {found.name for found in findings if found.op is not None}
    # The importer says most things twice, with and without the node. Nameless layers each count, though.
    counted = ("substitute-weights", "leftover-layer", "unvalidated-layer", "bypassed-operator")
    unique: dict[object, Finding] = {}
    for at, found in enumerate(findings):
        if found.op is not None or found.name not in placed or found.name in ("refused-node", *counted):
            is_counted = found.node is None and found.name in counted
            key = at if is_counted else (found.name, found.node or found.message)
            if key not in unique or unique[key].op == _SOME_LAYER:
                unique[key] = found
    return list(unique.values())
