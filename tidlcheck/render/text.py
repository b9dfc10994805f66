"""A report as text: the verdict, then equal findings grouped, causes first."""

from collections import Counter
from collections.abc import Sequence

from tidlcheck.errors import plain
from tidlcheck.findings import Cut, Finding, Report, Tensor
from tidlcheck.findings.order import is_knock_on
from tidlcheck.graph import format_shape

__all__ = ["counted", "plain", "render_report"]

_SHOWN_GROUPS = 8
_SHOWN_CUTS = 3
_SHOWN_NAMES = 2
_SHOWN_OPS = 6
_LONGEST_LINE = 400
_HEADLINES = {
    "fails": "the import errors, crashes or hangs",
    "wrong": "it imports, and computes something else",
    "unknown": "the evidence does not say what TIDL does",
    "partial": "right, with nodes on the CPU",
    "accelerated": "every node runs on the accelerator",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def render_report(report: Report, verbose: bool = False) -> str:
    name = report.path or "model"
    if report.verdict == "unreadable":
        return plain(f"{name}: unreadable: {report.findings[0].message}")
    is_invalid = any(found.code.startswith("M") for found in report.findings)
    lines = [f"{name}: {report.verdict} ({'the model is broken' if is_invalid else _HEADLINES[report.verdict]})"]
    lines.append(f"  {report.target}{_placement(report)}")
    if report.basis is not None:
        lines.append(f"  Release {report.target.release}: {report.basis.summary}")
    groups = _grouped(report.findings, verbose)
    shown = groups if verbose else groups[:_SHOWN_GROUPS]
    lines += [""] * bool(groups) + [line for group in shown for line in _group_lines(group, report)]
    if rest := groups[len(shown) :]:
        kinds = ", ".join(dict.fromkeys(f"{group[0].code} {group[0].op or group[0].name}" for group in rest))
        lines.append(f"and {counted(sum(map(len, rest)), 'more finding')} ({kinds}); --verbose lists them all")
    ending = _cut_lines(report, verbose) + _advice(report)
    lines += [""] * bool(ending) + ending
    return "\n".join(
        plain(line if verbose or len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "...") for line in lines
    )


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


def _percent(share: float) -> str:
    """Never rounded up to all, or down to none."""
    return f"{share:.0%}" if share in (0, 1) or 0.01 <= share <= 0.99 else ">99%" if share > 0.5 else "<1%"


def _grouped(findings: Sequence[Finding], verbose: bool) -> list[list[Finding]]:
    if verbose:
        return [[found] for found in findings]
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for found in findings:
        # An operator's limits differ from the next one's, while the other findings say the same of any operator.
        op = found.op if found.code.startswith("O") and found.name != "unsupported-operator" else None
        # Faults in TI's own files each need their own mending, and a log's refusals are in the importer's words.
        op = found.message if found.code[0] in "CD" else found.op if found.name == "refused-node" else op
        groups.setdefault((found.code, found.effect, is_knock_on(found), op), []).append(found)
    return list(groups.values())


def _group_lines(group: Sequence[Finding], report: Report) -> list[str]:
    first = group[0]
    label = "unknown" if first.effect == "unknown" else first.severity
    head = f"{label} {first.code} {first.name}"
    if first.node is None:
        lines = [f"{head}: {first.message}" + (f" (and {len(group) - 1} more)" if len(group) > 1 else "")]
    elif is_knock_on(first) and len(group) > 1:
        return [f"{head}: {counted(len(group), 'node')}, {_knock_on(group, report)}"]
    elif first.severity == "note":
        others = f" (and {len(group) - 1} more)" if len(group) > 1 else ""
        return [f"{head}: {_nodes(group[:1])}: {first.message}{others}"]
    else:
        lines = [
            f"{head}: {_nodes(group)}",
            f"    {'the first: ' * (len({f.message for f in group}) > 1)}{first.message}",
        ]
    return [*lines, f"    help: {first.help}{_fixable(group)}"]


def _nodes(group: Sequence[Finding]) -> str:
    nodes = list(dict.fromkeys((found.op, found.node) for found in group))
    if len(nodes) == 1:
        return f"{group[0].op} '{group[0].node}'"
    ops = Counter(op for op, _ in nodes)
    kinds = ", ".join(f"{count} {op}" for op, count in ops.most_common(_SHOWN_OPS)) + ", ..." * (len(ops) > _SHOWN_OPS)
    more = ", ..." if len(nodes) > _SHOWN_NAMES else ""
    return f"{kinds} (" + ", ".join(f"'{name}'" for _, name in nodes[:_SHOWN_NAMES]) + f"{more})"


def _knock_on(group: Sequence[Finding], report: Report) -> str:
    if group[0].cause is None or group[0].name == "missing-coefficients":
        return f"such as '{group[0].node}': {group[0].message}"
    labels = {node.output: f"{node.op} '{node.name or node.output}'" for node in report.nodes}
    causes = list(dict.fromkeys(found.cause or "" for found in group))
    more = f" and {len(causes) - 1} more" if len(causes) > 1 else ""
    return "whose shapes are open because of " + labels.get(causes[0], f"the input '{causes[0]}'") + more


def _fixable(group: Sequence[Finding]) -> str:
    hints = [found.fix for found in group if found.fix is not None]
    if not hints:
        return ""
    how = {"exact": "fix", "unsafe": "fix --unsafe", "retrain": "fix, then retrain"}[hints[0].safety]
    return f" [{how}: {hints[0].name}{f', for {len(hints)} of these' * (len(hints) < len(group))}]"


def _cut_lines(report: Report, verbose: bool) -> list[str]:
    if report.verdict == "fails" and not verbose:
        return []
    nodes = {node.output: node for node in report.nodes}
    cuts = sorted(report.cuts, key=lambda cut: -_traffic(cut))
    shown = cuts if verbose else cuts[:_SHOWN_CUTS]
    lines = []
    for cut in shown:
        first = nodes[cut.nodes[0]]
        others = f" and {counted(len(cut.nodes) - 1, 'more node')}" if len(cut.nodes) > 1 else ""
        crossings = (("to the CPU", cut.from_accelerator), ("to the accelerator", cut.to_accelerator))
        traffic = "; ".join(f"{_tensors(tensors)} {where}" for where, tensors in crossings if tensors)
        lines.append(f"cut at {first.op} '{first.name or first.output}'{others}: {traffic}")
    if len(cuts) > len(shown):
        lines.append(f"and {counted(len(cuts) - len(shown), 'smaller cut')}")
    cures = report.work.cures if report.work else ()
    for cure in cures if verbose else cures[:1]:
        what = f"{cure.code} {cure.name}" + (f" on {cure.op}" if cure.op else "")
        gain = (
            f"{_percent(cure.accelerated_share)} of the multiply-accumulates in {counted(cure.subgraphs, 'subgraph')}"
        )
        lines.append(f"{'most to gain: ' * (cure is cures[0])}curing {what} gives {gain}")
    return lines


def _traffic(cut: Cut) -> int:
    return sum(tensor.bytes or 0 for tensor in cut.from_accelerator + cut.to_accelerator)


def _tensors(tensors: Sequence[Tensor]) -> str:
    what = format_shape(tensors[0].shape) if len(tensors) == 1 else counted(len(tensors), "tensor")
    size = sum(tensor.bytes or 0 for tensor in tensors)
    return f"{what} ({size / 1e6:.1f} MB)" if size >= 1e5 else what


def _advice(report: Report) -> list[str]:
    lines = [f"{counted(len(report.ignored), 'finding')} ignored by the settings"] if report.ignored else []
    serious = [found for found in report.findings if found.severity != "note" and not is_knock_on(found)]
    if fixable := sum(found.fix is not None and found.fix.safety == "exact" for found in serious):
        lines.append(f"'tidlcheck fix' has an exact cure for {fixable:,} of {counted(len(serious), 'finding')}.")
    return lines
