"""How sure a finding is, on a release that was not measured."""

from collections.abc import Sequence

import msgspec

from tidlcheck.checks import rulebook
from tidlcheck.findings import Finding, finding
from tidlcheck.findings.finding import LIKELY
from tidlcheck.graph import Node
from tidlcheck.importer.context import ImportContext
from tidlcheck.target import Evidence, Profile


def has_unknown_support(context: ImportContext, node: Node) -> bool:
    """Such operators are taken as accepted, so that the rest of the model is judged too."""
    operator = context.operator(node)
    return operator is not None and operator.supported == "unknown"


def unknown_support_findings(context: ImportContext, doubtful: Sequence[Node]) -> list[Finding]:
    """On the nodes of unknown support, and on the model if the release's list of operators is not known."""
    profile = context.profile
    reader = profile.release.readers[profile.format]
    release = f"release {profile.target.release}"
    findings = []
    if not reader.known:
        message = f"no list of the {reader.title} operators of {release} was found; it is judged by a later one"
        advice = "Try the import, or convert the model to ONNX."
        findings.append(finding("unknown-support", "unknown", None, message, "inferred", help=advice))
    for node in doubtful:
        message = f"nothing says whether {release} takes {node.op}"
        findings.append(finding("unknown-support", "unknown", node, message, profile.operators[node.op].evidence))
    return findings


def as_known(reported: Finding, profile: Profile) -> Finding:
    """The model of the importer's stages is that of 11.2. Elsewhere, only what a table states keeps its evidence."""
    if profile.is_measured or reported.evidence not in ("measured", "source"):
        return reported
    if reported.evidence in _stated(reported, profile):
        return reported
    return inferred(reported)


def inferred(reported: Finding) -> Finding:
    message = reported.message
    if reported.effect == "wrong" and reported.evidence == "measured":
        message += LIKELY
    return msgspec.structs.replace(reported, evidence="inferred", message=message)


def _stated(reported: Finding, profile: Profile) -> set[Evidence]:
    """The evidence that the release's own tables give for findings of this name."""
    op = reported.op or ""
    stated = {rule.evidence for rule in rulebook(profile).all_rules(op) if rule.finding == reported.name}
    if reported.name in ("unsupported-operator", "unknown-support", "bypassed-operator"):
        stated.add(profile.evidence_on(op))
    fault = profile.fault(reported.name)
    if fault is not None:
        stated.add(fault.evidence)
    return stated
