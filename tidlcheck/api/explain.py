"""The pages of `explain`, made from the same tables and registries that `lint` and `fix` use."""

from tidlcheck.checks import BoundRule, rulebook
from tidlcheck.errors import unknown_name
from tidlcheck.findings import Code, codes
from tidlcheck.findings.page import Page
from tidlcheck.fixes.catalogue import catalogue
from tidlcheck.formats.onnx.nodes import schema_for
from tidlcheck.targets import Profile
from tidlcheck.targets.schema import Fact, Scoped, Stage

_CONSEQUENCES: dict[Stage, str] = {
    "crash": "the importer crashes",
    "parser": "refused",
    "constraint": "refused",
    "decision": "refused in osrt only",
    "late": "the import fails",
    "silent": "wrong result",
    "unpredictable": "unknown",
    "warning": "warning",
}
_ANY_OPSET = 1000


def explain(topic: str, profile: Profile) -> Page:
    """`topic` is a finding's code or name, or an operator, in any letter case."""
    spellings = {spelling.lower(): code for code in codes().values() for spelling in (code.code, code.name)}
    operators = {op.lower(): op for op in profile.release.onnx}
    key = topic.strip().lower()
    if key in spellings:
        return finding_page(spellings[key], profile)
    if key in operators or (op := _standard_operator(key)) is not None:
        return operator_page(operators.get(key) or op or "", profile)
    names = [*profile.release.onnx, *(name for code in codes().values() for name in (code.code, code.name))]
    raise unknown_name("finding code or operator", topic, names)


def _standard_operator(lower_case: str) -> str | None:
    from onnx.defs import get_all_schemas

    names = (schema.name for schema in get_all_schemas() if schema.name.lower() == lower_case)
    return next((name for name in names if schema_for(name, "", _ANY_OPSET)), None)


def finding_page(code: Code, profile: Profile) -> Page:
    release = profile.release
    paragraphs = [("", code.rule), ("Example", code.example), ("Cure", code.cure)]
    if rewrites := [rewrite for rewrite in catalogue() if code.name in rewrite.cures]:
        paragraphs.append(("Rewrites", ", ".join(rewrite.name for rewrite in rewrites)))
    rules: dict[tuple[str, ...], list[str]] = {}
    sources: dict[str, None] = {}
    for op in release.onnx:
        for rule in rulebook(profile).all_rules(op):
            if rule.finding == code.name:
                rules.setdefault(_cells(rule), []).append(op)
                sources.update(dict.fromkeys(rule.source.split(", ")))
    if (fault := release.faults.get(code.name)) is not None and fault.enabled:
        paragraphs += [("Evidence", fault.evidence + _scope(fault)), ("Source", fault.source)]
    elif (fact := _whole_graph_facts(profile).get(code.name)) is not None:
        paragraphs += [("Evidence", fact.evidence), ("Source", fact.source)]
    elif code.code.startswith("M"):
        paragraphs += [("Evidence", "documented"), ("Source", "the ONNX specification")]
    elif sources:
        paragraphs.append(("Source", ", ".join(sources) if len(sources) < 7 else "see the page of each operator"))
    rows = tuple((", ".join(ops), *cells) for cells, ops in rules.items())
    return Page(f"{code.code} {code.name}", tuple(paragraphs), ("Operators", "When", "Then", "Evidence"), rows)


def _whole_graph_facts(profile: Profile) -> dict[str, Fact]:
    """The parts of the release's table behind findings that are neither an operator's rule nor a fault."""
    release = profile.release
    partition = ("denied-node", "no-compute-run", "too-many-subgraphs", "subgraph-split", "unmatched-option")
    return {
        "version-too-new": release.versions,
        "unsupported-device": release.devices,
        **dict.fromkeys(("unsafe-name", "boundary-type", "size-limit"), release.limits),
        **dict.fromkeys(("unmerged-pad", "merged-pad"), release.merges),
        **dict.fromkeys(
            (
                "shapes-not-stored",
                "dynamic-input",
                "unknown-shape",
                "unsupported-operator",
                "unfolded-arithmetic",
                "not-judged",
            ),
            release.partition,
        ),
        **dict.fromkeys(partition, release.partition),
    }


def operator_page(op: str, profile: Profile) -> Page:
    operator = profile.release.onnx.get(op)
    rewrites = [rewrite for rewrite in catalogue() if op in rewrite.ops]
    cures = [(f"Rewrite {rewrite.name}", rewrite.summary) for rewrite in rewrites]
    release = f"TIDL {profile.target.release}"
    if operator is None or not operator.supported:
        code = codes()["unsupported-operator"]
        text = (
            f"{release} has no layer for it: osrt runs it on the CPU, and the stand-alone import fails ({code.code})."
        )
        facts = profile.release.partition
        return Page(
            op, (("", text), ("Cure", code.cure), *cures, ("Evidence", facts.evidence), ("Source", facts.source))
        )
    rows = tuple((f"{codes()[r.finding].code} {r.finding}", *_cells(r)) for r in rulebook(profile).all_rules(op))
    text = f"{release} takes it{', except as listed' if rows else ''}."
    paragraphs = (("", text), *cures, ("Evidence", operator.evidence), ("Source", operator.source))
    return Page(op, paragraphs, ("Finding", "When", "Then", "Evidence"), rows)


def _cells(rule: BoundRule) -> tuple[str, ...]:
    return rule.condition, _CONSEQUENCES[rule.stage] + _scope(rule.row), rule.evidence


def _scope(fact: Scoped) -> str:
    parts = [*fact.flows, *map(str.upper, fact.devices), *(f"{bits} bits" for bits in fact.bits)]
    return f" ({', '.join(parts)})" if parts else ""
