"""Which findings `fix` can cure. `lint` asks, so this reads no weights and imports no runtime."""

import msgspec

from tidlcheck.findings import Finding, FixHint
from tidlcheck.fixes.backend import backend_for
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction
from tidlcheck.target import Profile


def fix_hints(graph: Graph, prediction: Prediction, profile: Profile) -> tuple[Finding, ...]:
    """The prediction's findings, each with the step or rewrite that answers it, if there is one."""
    if not prediction.findings:
        return ()
    backend = backend_for(graph.format)
    cure_finder = backend.cure_finder(graph, prediction, profile, backend.rewrites())
    findings = []
    for finding in prediction.findings:
        if cure := cure_finder.cure(finding):
            findings.append(msgspec.structs.replace(finding, fix=FixHint(*cure)))
        else:
            findings.append(finding)
    return tuple(findings)
