"""What an annotated model says at each node."""

from tidlcheck.errors import plain
from tidlcheck.findings import Finding, Report
from tidlcheck.render.text import label_of, placement_of, remedy


def annotations(report: Report) -> dict[str, tuple[str, str]]:
    """By first output: a prefix for the node's name, which a viewer's search finds, and its description."""
    by_node: dict[str | None, list[Finding]] = {}
    for found in report.findings:
        by_node.setdefault(found.output, []).append(found)
    said = {}
    for node in report.nodes:
        findings = by_node.get(node.output, [])
        codes = " ".join(dict.fromkeys(found.code for found in findings if found.severity != "note"))
        lines = [f"tidlcheck: {placement_of(node, report)}"]
        lines += [f"{label_of(f)} {f.code} {f.name}: {f.message}. {remedy([f])}" for f in findings]
        said[node.output] = f"[tidlcheck {codes}] " if codes else "", "\n".join(map(plain, lines))
    return said
