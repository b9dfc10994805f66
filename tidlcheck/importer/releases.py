"""The answer for a release between two tables: what both say holds, and the rest is unknown."""

import dataclasses
from collections.abc import Sequence

import msgspec

from tidlcheck.findings import Finding, Placement, finding, verdict_of
from tidlcheck.graph import Node
from tidlcheck.importer.evidence import inferred
from tidlcheck.importer.prediction import Prediction
from tidlcheck.target import Profile


def combine(sides: Sequence[Prediction], profile: Profile) -> Prediction:
    """`sides` are the predictions of the tables before and after, or of the later alone if only it has the flow."""
    older, newer = sides[0], sides[-1]
    if len(sides) == 1:
        release = profile.neighbours[0][0]
        message = f"release {release} has no {profile.target.flow} flow, so the answer is that of the next table alone"
        findings = [finding("unknown-support", "unknown", None, message, "inferred"), *newer.findings]
    else:
        findings = _findings_of_both(older, newer)

    placements: dict[Node, Placement] = {}
    for node, placement in newer.placements.items():
        placements[node] = placement if older.placements[node] == placement else "unknown"
    groups = ([node for node in group if placements[node] == "accelerator"] for group in newer.subgraphs)

    needs_optimizer_off = any(side.optimizer_level == "off" for side in sides)
    return dataclasses.replace(
        newer,
        verdict=verdict_of(findings),
        findings=tuple(findings),
        placements=placements,
        subgraphs=[group for group in groups if group],
        optimizer_level="off" if needs_optimizer_off else "on",
    )


def _findings_of_both(older: Prediction, newer: Prediction) -> list[Finding]:
    findings = [_hedged(reported, newer, older) for reported in newer.findings]
    in_newer = {(reported.name, reported.output, reported.effect) for reported in newer.findings}
    for reported in older.findings:
        if (reported.name, reported.output, reported.effect) not in in_newer:
            findings.append(_hedged(reported, older, newer))
    return findings


def _hedged(reported: Finding, side: Prediction, other: Prediction) -> Finding:
    """One side's finding, as far as it holds between the two."""
    if reported.group == "model":
        return reported
    reported = inferred(reported)
    if (reported.output, reported.effect) in other.troubles:
        return reported
    here = side.context.profile.target.release
    there = other.context.profile.target.release
    reported = msgspec.structs.replace(reported, message=f"in {here}, but not in {there}: {reported.message}")
    # An import that fails on both sides fails between them, whichever cause it is.
    if reported.effect in ("warning", "note") or reported.effect == other.verdict == "fails":
        return reported
    return msgspec.structs.replace(reported, effect="unknown", severity="warning")
