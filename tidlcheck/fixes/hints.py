"""Which findings `fix` can cure. `lint` asks, so this reads no weights and imports no runtime."""

import msgspec

from tidlcheck.findings import Finding, FixHint, Report
from tidlcheck.fixes.backend import backend_for
from tidlcheck.formats.carried import carried_by
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction
from tidlcheck.target import Profile

_NEEDED_ON_CPU = "Leave it there: the model carries this deny list because TIDL would get the node wrong."


def fix_hints(graph: Graph, prediction: Prediction, profile: Profile) -> tuple[Finding, ...]:
    """The prediction's findings, each with the step or rewrite that answers it, if there is one."""
    if not prediction.findings:
        return ()
    backend = backend_for(graph.format)
    cure_finder = backend.cure_finder(graph, prediction, profile, backend.catalogue)
    needed_on_cpu = carried_by(graph).deny_nodes or ()
    findings = []
    for finding in prediction.findings:
        if cure := cure_finder.cure(finding):
            findings.append(msgspec.structs.replace(finding, fix=FixHint(*cure)))
        elif finding.name == "denied-node" and finding.node in needed_on_cpu:
            findings.append(msgspec.structs.replace(finding, help=_NEEDED_ON_CPU))
        elif obstacle := cure_finder.obstacle(finding):
            findings.append(msgspec.structs.replace(finding, help=f"{finding.help} {obstacle}"))
        else:
            findings.append(finding)
    return tuple(findings)


def without_spent_hints(report: Report, *, unsafe: bool) -> Report:
    """The report on a model that `fix` has just made. Only a cure that this run was not allowed is still advice."""
    spent = ("exact", "unsafe") if unsafe else ("exact",)
    findings = []
    for finding in report.findings:
        if finding.fix is not None and finding.fix.safety in spent:
            findings.append(msgspec.structs.replace(finding, fix=None))
        else:
            findings.append(finding)
    return msgspec.structs.replace(report, findings=tuple(findings))
