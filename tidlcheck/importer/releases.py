"""The answer for a release between two tables: what both say holds, and the rest is unknown."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from tidlcheck.findings import Finding, Placement, finding, verdict_of
from tidlcheck.graph import Node
from tidlcheck.importer.evidence import inferred
from tidlcheck.importer.prediction import Prediction
from tidlcheck.target import Profile


def combine(sides: Sequence[Prediction], profile: Profile) -> Prediction:
    newer = sides[-1]
    if len(sides) == 1:
        older = profile.neighbours[0][0]
        message = f"release {older} has no {profile.target.flow} flow, so the answer is that of the next table alone"
        findings = [finding("unknown-support", "unknown", None, message, "inferred"), *newer.findings]
    else:
        told = {(found.name, found.output, found.effect) for found in newer.findings}
        findings = [_hedged(found, newer, sides[0]) for found in newer.findings]
        findings += [_hedged(f, sides[0], newer) for f in sides[0].findings if (f.name, f.output, f.effect) not in told]
    placements: dict[Node, Placement] = {
        node: place if sides[0].placements[node] == place else "unknown" for node, place in newer.placements.items()
    }
    groups = ([node for node in group if placements[node] == "accelerator"] for group in newer.subgraphs)
    subgraphs = [group for group in groups if group]
    level: Literal["on", "off"] = "off" if any(side.optimizer_level == "off" for side in sides) else "on"
    return Prediction(
        verdict_of(findings), tuple(findings), placements, subgraphs, newer.types, newer.context, (), level
    )


def _hedged(found: Finding, side: Prediction, other: Prediction) -> Finding:
    if found.group == "model":
        return found
    found = inferred(found)
    if (found.output, found.effect) in other.troubles:
        return found
    here, there = (prediction.context.profile.target.release for prediction in (side, other))
    found = msgspec.structs.replace(found, message=f"in {here}, but not in {there}: {found.message}")
    # An import that fails on both sides fails between them, whichever cause it is.
    if found.effect in ("warning", "note") or found.effect == other.verdict == "fails":
        return found
    return msgspec.structs.replace(found, effect="unknown", severity="warning")
