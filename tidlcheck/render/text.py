"""A report as text: the verdict, then equal findings grouped, causes first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from tidlcheck.errors import plain
from tidlcheck.findings import VERDICTS, Cut, Finding, NodeReport, Report, Tensor
from tidlcheck.findings.order import is_knock_on
from tidlcheck.graph import format_shape
from tidlcheck.render.postprocessing import postprocessing_remedies, postprocessing_summary, split_findings
from tidlcheck.render.sources import describe_sources

_SHOWN_GROUPS = 8
_SHOWN_CUTS = 3
_SHOWN_NAMES = 2
_SHOWN_OPS = 6
_SHOWN_FIXES = 2
_LONGEST_LINE = 400
_LONGEST_NAME = 90
_FLOWS = {"osrt": "open-source runtime (osrt)", "standalone": "standalone"}
HEADLINES = {
    "fails": "the import errors, crashes or hangs",
    "wrong": "it imports, and computes something else",
    "unknown": "the evidence does not say what TIDL does",
    "partial": "right, with nodes on the CPU",
    "accelerated": "every node runs on the accelerator",
}
_RUN_HEADLINES = {
    **HEADLINES,
    "fails": "the run fails",
    "wrong": "it runs, and computes something else",
    "unknown": "the log does not say how the run went",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def render_report(report: Report, verbose: bool = False, *, is_simulated: bool = False, title: str = "") -> str:
    """`is_simulated` is for a caller that shows the accuracy itself. `title` stands in for the model's path."""
    name = title or report.path or "model"
    if report.verdict == "unreadable":
        return plain(f"{name}: unreadable: {report.findings[0].message}")
    lines = [f"{name}: {report.verdict} ({headline(report)})", *(f"  {line}" for line in summary(report))]
    listed, summed_up = split_findings(report)
    groups = [[finding] for finding in report.findings] if verbose else grouped(listed)
    shown = groups if verbose else groups[:_SHOWN_GROUPS]
    if report.findings:
        lines.append("")
    for group in shown:
        lines += _group_lines(group, report)
    if rest := groups[len(shown) :]:
        kinds = ", ".join(dict.fromkeys(f"{group[0].code} {group[0].op or group[0].name}" for group in rest))
        lines.append(f"and {counted(sum(map(len, rest)), 'more finding')} ({kinds}); --verbose lists them all")
    if report.postprocessing is not None:
        lines += _postprocessing_lines(report, summed_up)
    ending = _cut_lines(report, verbose) + advice(report, is_simulated)
    if ending:
        lines += ["", *ending]
    return "\n".join(
        plain(line if verbose or len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "...") for line in lines
    )


def _postprocessing_lines(report: Report, summed_up: Sequence[Finding]) -> list[str]:
    label = label_of(summed_up[0]) if summed_up else "note"
    lines = [f"{label}: {postprocessing_summary(report, summed_up)}"]
    for way, command in postprocessing_remedies(report):
        lines += [f"    help: {way}:", f"        {command}"]
    return lines


def render_tally(reports: Sequence[Report], passing: int) -> str:
    """The last line for several models, from the deciding report of each."""
    counts = Counter(report.verdict for report in reports)
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    return f"{passing:,} of {counted(len(reports), 'model')} passed: {verdicts}"


def headline(report: Report) -> str:
    """What the verdict means."""
    if report.verdict == "unreadable":
        return report.findings[0].message
    if any(finding.name == "board-run" for finding in report.findings):
        return _RUN_HEADLINES[report.verdict]
    is_invalid = any(finding.group == "model" for finding in report.findings + report.ignored)
    return "the model is broken" if is_invalid else HEADLINES[report.verdict]


def summary(report: Report) -> list[str]:
    """The target, what runs where, how well the release is known, and the settings file in force."""
    target = report.target
    flow = _FLOWS[target.flow]
    lines = [f"{target.device.upper()}, TIDL {target.release}, {flow}, {target.bits} bits{_placement(report)}"]
    if report.basis is not None:
        lines.append(f"Release {report.target.release}: {report.basis.summary}")
    if report.settings_file is not None:
        lines.append(f"Settings: {report.settings_file}")
    return lines


def _placement(report: Report) -> str:
    counts = Counter(node.placement for node in report.nodes)
    total = counts["accelerator"] + counts["cpu"]
    if not total:
        return ""
    if report.target.flow == "standalone":
        return (
            f": {counts['cpu']:,} of {counted(total, 'node')} refused"
            if counts["cpu"]
            else f": {counted(total, 'node')}"
        )
    text = (
        f": {counts['accelerator']:,} of {counted(total, 'node')} offloaded, in {counted(report.subgraphs, 'subgraph')}"
    )
    if counts["cpu"] and report.work and report.work.accelerated_share is not None:
        text += f", {_percent(report.work.accelerated_share)} of the multiply-accumulates"
    return text


def placement_of(node: NodeReport, report: Report) -> str:
    if report.target.flow == "osrt":
        words = {"accelerator": f"subgraph {node.subgraph}", "cpu": "on the CPU"}
    else:
        words = {"accelerator": "accepted", "cpu": "refused"}
    return {**words, "constant": "a constant", "unknown": "not placed"}[node.placement]


def _percent(share: float) -> str:
    """Never rounded up to all, or down to none."""
    if 0 < share < 0.01:
        return "<1%"
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.0%}"


def grouped(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Findings of one kind together. What `fix` cures is kept apart from what is left to the user."""
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        is_consequence = is_knock_on(finding)
        safety = None if is_consequence or finding.fix is None else finding.fix.safety
        key = (finding.code, finding.effect, is_consequence, safety, _distinction(finding))
        groups.setdefault(key, []).append(finding)
    ordered: list[list[Finding]] = []
    for are_fallbacks, run in groupby(groups.values(), key=lambda group: _is_own_fallback(group[0])):
        if are_fallbacks:
            # Only the first groups are shown, and those without a cure are the user's work.
            ordered += sorted(run, key=lambda group: group[0].has_exact_fix)
        else:
            ordered += run
    return ordered


def _is_own_fallback(finding: Finding) -> bool:
    return finding.effect == "partial" and finding.node is not None and not is_knock_on(finding)


def _distinction(finding: Finding) -> str | None:
    """What keeps two findings of one code in separate groups."""
    if finding.group in ("import-config", "detector"):
        return finding.message  # Faults in TI's own files each need their own mending.
    if finding.name == "refused-node":
        return finding.op  # A log's refusals are in the importer's words.
    if finding.group == "operator" and finding.name != "unsupported-operator":
        return finding.op  # An operator's limits differ from the next one's.
    if finding.name == "unsupported-operator" and finding.source is not None and not finding.has_exact_fix:
        return finding.op  # The user needs the place of each.
    return None


def label_of(finding: Finding) -> str:
    return "unknown" if finding.effect == "unknown" else finding.severity


def what_was_seen(group: Sequence[Finding]) -> str:
    """What is wrong with the group's first node, which may break several limits."""
    first = group[0]
    of_the_first = [first.message]
    if first.node is not None and first.group == "operator":
        of_the_first = list(dict.fromkeys(finding.message for finding in group if finding.output == first.output))
    text = ". Also, ".join(of_the_first)
    if all(finding.message in of_the_first for finding in group):
        return text
    return f"for example, {text}"


def remedy(group: Sequence[Finding]) -> str:
    return group[0].help + _fixable(group)


def _group_lines(group: Sequence[Finding], report: Report) -> list[str]:
    first = group[0]
    head = f"{label_of(first)} {first.code} {first.name}"
    if first.node is None:
        lines = [f"{head}: {first.message}" + (f" (and {len(group) - 1} more)" if len(group) > 1 else "")]
    elif is_knock_on(first) and len(group) > 1:
        return [f"{head}: {counted(len(group), 'node')}, {_shared_cause(group, report)}"]
    elif first.severity == "note":
        others = f" (and {len(group) - 1} more)" if len(group) > 1 else ""
        return [f"{head}: {nodes_of(group[:1])}: {first.message}{others}"]
    else:
        lines = [f"{head}: {nodes_of(group)}", f"    {what_was_seen(group)}"]
        if place := describe_sources(group):
            lines.append(f"    {place}")
    return [*lines, f"    help: {remedy(group)}"]


def operators_of(group: Sequence[Finding]) -> str:
    ops = Counter(op for op, _ in dict.fromkeys((finding.op, finding.node) for finding in group) if op)
    words = [f"{count} {op}" for op, count in ops.most_common(_SHOWN_OPS)]
    if len(ops) > _SHOWN_OPS:
        words.append("...")
    return ", ".join(words)


def nodes_of(group: Sequence[Finding]) -> str:
    nodes = list(dict.fromkeys((finding.op, finding.node) for finding in group))
    if len(nodes) == 1:
        return f"{group[0].op} '{group[0].node}'"
    more = ", ..." if len(nodes) > _SHOWN_NAMES else ""
    return (
        f"{operators_of(group)} (" + ", ".join(f"'{_shortened(name)}'" for _, name in nodes[:_SHOWN_NAMES]) + f"{more})"
    )


def _shortened(name: str | None) -> str:
    """TFLite's converter joins the names of all that it fuses."""
    name = name or ""
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..."


def _shared_cause(group: Sequence[Finding], report: Report) -> str:
    if group[0].cause is None or group[0].name == "missing-coefficients":
        return f"such as '{group[0].node}': {group[0].message}"
    labels = {node.output: f"{node.op} '{node.name or node.output}'" for node in report.nodes}
    causes = list(dict.fromkeys(finding.cause or "" for finding in group))
    more = f" and {len(causes) - 1} more" if len(causes) > 1 else ""
    return "whose shapes are dynamic because of " + labels.get(causes[0], f"the input '{causes[0]}'") + more


def _fixable(group: Sequence[Finding]) -> str:
    hints = [finding.fix for finding in group if finding.fix is not None]
    if not hints:
        return ""
    how = {"exact": "fix", "unsafe": "fix --unsafe", "retrain": "fix, then retrain"}[hints[0].safety]
    names = list(dict.fromkeys(hint.name for hint in hints))
    named = ", ".join(names[:_SHOWN_FIXES])
    if len(names) > _SHOWN_FIXES:
        named += f" and {len(names) - _SHOWN_FIXES} more"
    if len(hints) < len(group):
        named += f", for {len(hints)} of these"
    return f" [{how}: {named}]"


def _cut_lines(report: Report, verbose: bool) -> list[str]:
    if report.verdict == "fails" and not verbose:
        return []
    if verbose:
        return [line for _, line in described_cuts(report)] + cure_lines(report)
    summed_up = set(report.postprocessing.nodes) if report.postprocessing else set()
    cuts = [line for cut, line in described_cuts(report) if not summed_up.issuperset(cut.nodes)]
    cures = cure_lines(report, split_findings(report)[0] if summed_up else None)
    rest = [f"and {counted(len(cuts) - _SHOWN_CUTS, 'smaller cut')}"] if len(cuts) > _SHOWN_CUTS else []
    return cuts[:_SHOWN_CUTS] + rest + cures[:1]


def described_cuts(report: Report) -> Iterator[tuple[Cut, str]]:
    """Most traffic first."""
    nodes = {node.output: node for node in report.nodes}
    for cut in sorted(report.cuts, key=lambda cut: -_traffic(cut)):
        first = nodes[cut.nodes[0]]
        others = f" and {counted(len(cut.nodes) - 1, 'more node')}" if len(cut.nodes) > 1 else ""
        crossings = (("to the CPU", cut.from_accelerator), ("to the accelerator", cut.to_accelerator))
        traffic = "; ".join(f"{_tensors(tensors)} {where}" for where, tensors in crossings if tensors)
        yield cut, f"cut at {first.op} '{first.name or first.output}'{others}: {traffic}"


def cure_lines(report: Report, among: Sequence[Finding] | None = None) -> list[str]:
    """`among` leaves out the cures of other findings than these."""
    lines: list[str] = []
    for cure in report.work.cures if report.work else ():
        if among is not None and not any(found.code == cure.code and cure.op in (None, found.op) for found in among):
            continue
        what = f"{cure.code} {cure.name}" + (f" on {cure.op}" if cure.op else "")
        gain = (
            f"{_percent(cure.accelerated_share)} of the multiply-accumulates in {counted(cure.subgraphs, 'subgraph')}"
        )
        lines.append(f"curing {what} gives {gain}")
    if lines:
        lines[0] = f"most to gain: {lines[0]}"
    return lines


def _traffic(cut: Cut) -> int:
    return sum(tensor.bytes or 0 for tensor in cut.from_accelerator + cut.to_accelerator)


def _tensors(tensors: Sequence[Tensor]) -> str:
    what = format_shape(tensors[0].shape) if len(tensors) == 1 else counted(len(tensors), "tensor")
    size = sum(tensor.bytes or 0 for tensor in tensors)
    return f"{what} ({size / 1e6:.1f} MB)" if size >= 1e5 else what


def advice(report: Report, is_simulated: bool = False) -> list[str]:
    ignored = f"{counted(len(report.ignored), 'finding')} ignored by the settings or the baseline"
    lines = [ignored] if report.ignored else []
    serious = [finding for finding in report.findings if finding.severity != "note" and not is_knock_on(finding)]
    fixable = sum(finding.has_exact_fix for finding in serious)
    if 0 < fixable < len(serious):
        lines.append(f"'tidlcheck fix' has an exact cure for at least {fixable:,} of {len(serious):,} findings.")
    elif fixable:
        # The checks of fixed point need a model that imports.
        further = "; more may show once they are cured" if report.verdict == "fails" else ""
        lines.append(f"'tidlcheck fix' has an exact cure for each of these findings{further}.")
    if report.nodes and report.verdict in ("accelerated", "partial") and not is_simulated:
        lines.append(f"Accuracy at {report.target.bits} bits was not simulated; 'tidlcheck simulate' does that.")
    return lines
