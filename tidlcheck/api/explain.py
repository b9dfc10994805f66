"""The pages of `explain`, made from the same tables and registries that `lint` and `fix` use."""

from dataclasses import replace
from functools import cache

from tidlcheck.checks import BoundRule, rulebook
from tidlcheck.errors import unknown_name
from tidlcheck.findings import Code, codes
from tidlcheck.findings.page import Page
from tidlcheck.fixes.kit import kit_for
from tidlcheck.formats.onnx.nodes import schema_for
from tidlcheck.graph import FORMATS, Format
from tidlcheck.targets import Profile
from tidlcheck.targets.schema import Fact, Scoped, Stage
from tidlcheck.toolchain.facts import fact_behind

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
    """`topic` is a finding's code or name, or an operator, in any letter case.

    Where formats share a name, the exact spelling decides, and then ONNX. "tflite:" or "tensorflow:" before it chooses.
    """
    spellings = {spelling.lower(): code for code in codes().values() for spelling in (code.code, code.name)}
    if topic.strip().lower() in spellings:
        return finding_page(spellings[topic.strip().lower()], profile)
    prefix, _, name = topic.strip().rpartition(":")
    formats = [format for format in FORMATS if prefix.lower() in ("", format)]
    known = [(format, op) for format in formats for op in _operators(profile, format)]
    if "onnx" in formats and (standard := _standard_operator(name.lower())) is not None:
        known.insert(0, ("onnx", standard))
    for format, op in sorted(known, key=lambda entry: entry[1] != name):
        if op.lower() == name.lower():
            return operator_page(op, replace(profile, format=format))
    raise unknown_name("finding code or operator", topic, [*(op for _, op in known), *_code_names()])


def _code_names() -> list[str]:
    return [name for code in codes().values() for name in (code.code, code.name)]


def _operators(profile: Profile, format: Format) -> list[str]:
    """Those with a layer, and those without that are known by name."""
    rewritten = (op for rewrite in kit_for(format).rewrites() for op in sorted(rewrite.ops))
    builtins = profile.release.tflite_runtime.newest if format == "tflite" else ()
    return [*profile.release.operators(format), *rewritten, *builtins]


def _titled(name: str, profile: Profile) -> str:
    """ONNX's names go unmarked."""
    return name if profile.format == "onnx" else f"{profile.release.readers[profile.format].title} {name}"


def _standard_operator(lower_case: str) -> str | None:
    from onnx.defs import get_all_schemas

    names = (schema.name for schema in get_all_schemas() if schema.name.lower() == lower_case)
    return next((name for name in names if schema_for(name, "", _ANY_OPSET)), None)


@cache
def _by_format(profile: Profile) -> list[Profile]:
    """Kept, so that each format's rules are bound once for all pages."""
    return [replace(profile, format=format) for format in FORMATS]


def finding_page(code: Code, profile: Profile) -> Page:
    release = profile.release
    paragraphs = [("", code.rule), ("Example", code.example), ("Cure", code.cure)]
    rules: dict[tuple[str, ...], list[str]] = {}
    sources: dict[str, None] = {}
    for reader in _by_format(profile):
        if rewrites := [rewrite.name for rewrite in kit_for(reader.format).rewrites() if code.name in rewrite.cures]:
            paragraphs.append(
                (_titled("rewrites", reader) if reader.format != "onnx" else "Rewrites", ", ".join(rewrites))
            )
        for op, rule in [(name, row) for name in reader.operators for row in rulebook(reader).all_rules(name)]:
            if rule.finding == code.name:
                rules.setdefault(_cells(rule), []).append(_titled(op, reader))
                sources.update(dict.fromkeys(rule.source.split(", ")))
    if (fault := release.faults.get(code.name)) is not None and fault.enabled:
        paragraphs += [("Evidence", fault.evidence + _scope(fault)), ("Source", fault.source)]
    elif (fact := _whole_graph_facts(profile).get(code.name) or fact_behind(code.code)) is not None:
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
    operator = profile.operators.get(op)
    rewrites = [rewrite for rewrite in kit_for(profile.format).rewrites() if op in rewrite.ops]
    cures = [(f"Rewrite {rewrite.name}", rewrite.summary) for rewrite in rewrites]
    release, title = f"TIDL {profile.target.release}", _titled(op, profile)
    if operator is None or not operator.supported:
        code = codes()["unsupported-operator"]
        text = (
            f"{release} has no layer for it: osrt runs it on the CPU, and the stand-alone import fails ({code.code})."
        )
        facts = profile.release.partition
        return Page(
            title, (("", text), ("Cure", code.cure), *cures, ("Evidence", facts.evidence), ("Source", facts.source))
        )
    rows = tuple((f"{codes()[r.finding].code} {r.finding}", *_cells(r)) for r in rulebook(profile).all_rules(op))
    text = f"{release} takes it{', except as listed' if rows else ''}."
    paragraphs = (("", text), *cures, ("Evidence", operator.evidence), ("Source", operator.source))
    return Page(title, paragraphs, ("Finding", "When", "Then", "Evidence"), rows)


def _cells(rule: BoundRule) -> tuple[str, ...]:
    return rule.condition, _CONSEQUENCES[rule.stage] + _scope(rule.row), rule.evidence


def _scope(fact: Scoped) -> str:
    parts = [*fact.flows, *map(str.upper, fact.devices), *(f"{bits} bits" for bits in fact.bits)]
    return f" ({', '.join(parts)})" if parts else ""
