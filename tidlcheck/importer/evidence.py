"""How sure a finding is, on a release that was not measured."""

from collections.abc import Sequence

import msgspec

from tidlcheck.checks import rulebook
from tidlcheck.findings import Finding, finding
from tidlcheck.findings.finding import LIKELY
from tidlcheck.graph import Node
from tidlcheck.importer.context import ImportContext
from tidlcheck.target import Evidence, Profile


def report_unknown_support(context: ImportContext, offloaded: Sequence[Node]) -> None:
    """Such operators were taken as accepted, so that the rest of the model is judged too."""
    profile = context.profile
    reader, release = profile.release.readers[profile.format], f"release {profile.target.release}"
    if not reader.known:
        message = f"no list of the {reader.title} operators of {release} was found; it is judged by a later one"
        advice = "Try the import, or convert the model to ONNX."
        context.findings.append(finding("unknown-support", "unknown", None, message, "inferred", help=advice))
    for node in offloaded:
        if (operator := context.operator(node)) is not None and operator.supported == "unknown":
            message = f"nothing says whether {release} takes {node.op}"
            context.findings.append(finding("unknown-support", "unknown", node, message, operator.evidence))


def as_known(found: Finding, profile: Profile) -> Finding:
    """The model of the importer's stages is that of 11.2. Elsewhere, only what a table states keeps its evidence."""
    if profile.is_measured or found.evidence not in ("measured", "source") or found.evidence in _stated(found, profile):
        return found
    return inferred(found)


def inferred(found: Finding) -> Finding:
    is_unhedged = found.effect == "wrong" and found.evidence == "measured"
    return msgspec.structs.replace(found, evidence="inferred", message=found.message + LIKELY * is_unhedged)


def _stated(found: Finding, profile: Profile) -> set[Evidence]:
    op, fault = found.op or "", profile.fault(found.name)
    stated = {rule.evidence for rule in rulebook(profile).all_rules(op) if rule.finding == found.name}
    if found.name in ("unsupported-operator", "unknown-support", "bypassed-operator"):
        stated.add(profile.evidence_on(op))
    return stated if fault is None else stated | {fault.evidence}
