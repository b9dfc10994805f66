"""The pages of `explain`, made from the same tables and registries that `lint` and `fix` use."""

from dataclasses import replace
from functools import cache

import msgspec

from tidlcheck.checks import BoundRule
from tidlcheck.errors import unknown_name
from tidlcheck.findings import Code, codes
from tidlcheck.fixes.backend import backend_for
from tidlcheck.formats.onnx.nodes import schema_for
from tidlcheck.graph import FORMATS, Format
from tidlcheck.manual.history import changes, consequence, own_tables, rules_in_force, scope, support
from tidlcheck.manual.results import Page
from tidlcheck.target import Profile
from tidlcheck.target.schema import Fact
from tidlcheck.toolchain.facts import fact_behind

_ANY_OPSET = 1000
_SHOWN_SOURCES = 6


def page_on(topic: str, profile: Profile) -> Page:
    """`topic` is a finding's code or name, or an operator, in any letter case.

    Where formats share a name, the exact spelling decides, and then ONNX. "tflite:" or "tensorflow:" before it chooses,
    and for a finding it chooses whose rewrites are listed.
    """
    spellings = {spelling.lower(): code for code in codes().values() for spelling in (code.code, code.name)}
    prefix, _, name = topic.strip().rpartition(":")
    formats = [format for format in FORMATS if prefix.lower() in ("", format)]
    if name.lower() in spellings and formats:
        return finding_page(spellings[name.lower()], profile, formats[0])
    known = [(format, op) for format in formats for op in _operators(profile, format)]
    if "onnx" in formats and (standard := _standard_operator(name.lower())) is not None:
        known.insert(0, ("onnx", standard))
    for format, op in sorted(known, key=lambda entry: entry[1] != name):
        if op.lower() == name.lower():
            page = operator_page(op, replace(profile, format=format))
            return msgspec.structs.replace(page, history=tuple(changes(op, format)))
    raise unknown_name("finding code or operator", topic, [*(op for _, op in known), *_code_names()])


def _code_names() -> list[str]:
    return [name for code in codes().values() for name in (code.code, code.name)]


def _operators(profile: Profile, format: Format) -> list[str]:
    """Those with a layer, and those without that are known by name."""
    rewritten = (op for rewrite in backend_for(format).rewrites() for op in sorted(rewrite.ops))
    builtins = profile.release.tflite_runtime.newest if format == "tflite" else ()
    return [*profile.release.operators(format), *own_tables(format)[-1].operators, *rewritten, *builtins]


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


def finding_page(code: Code, profile: Profile, format: Format | None = None) -> Page:
    """With the rewrites of one format, or of all.

    A finding that the target cannot raise is shown for the newest release that can.
    """
    page, has_source = _finding_page(code, profile, format)
    if has_source:
        return page
    release = profile.target.release
    for other in reversed(own_tables("onnx")):
        other_page, has_source = _finding_page(code, other, format)
        if has_source:
            page = other_page
            release = other.target.release
            break
    return msgspec.structs.replace(page, paragraphs=(*page.paragraphs, ("Shown for release", release)))


def _finding_page(code: Code, profile: Profile, format: Format | None) -> tuple[Page, bool]:
    """The page, and whether the release has anything that raises the finding."""
    paragraphs = [("", code.rule), ("Example", code.example), ("Cure", code.cure)]
    operators_by_rule: dict[tuple[str, ...], list[str]] = {}
    sources: dict[str, None] = {}
    for reader in _by_format(profile):
        rewrites = [rewrite.name for rewrite in backend_for(reader.format).rewrites() if code.name in rewrite.cures]
        label = "Rewrites" if reader.format == "onnx" else _titled("rewrites", reader)
        if rewrites and format in (None, reader.format):
            paragraphs.append((label, ", ".join(rewrites)))
        elif rewrites and format == "onnx":
            paragraphs.append((label, f"see 'tidlcheck explain {reader.format}:{code.code}'"))
        for op in reader.operators:
            for rule in rules_in_force(reader, op):
                if rule.finding == code.name:
                    operators_by_rule.setdefault(_cells(rule, reader), []).append(_titled(op, reader))
                    sources.update(dict.fromkeys(rule.source.split(", ")))
    evidence = _evidence(code, profile, list(sources))
    rows = tuple((", ".join(ops), *cells) for cells, ops in operators_by_rule.items())
    page = Page(f"{code.code} {code.name}", (*paragraphs, *evidence), ("Operators", "When", "Then", "Evidence"), rows)
    return page, bool(evidence)


def _evidence(code: Code, profile: Profile, rule_sources: list[str]) -> list[tuple[str, str]]:
    """The paragraphs that say how the finding is known."""
    fault = profile.release.faults.get(code.name)
    if fault is not None and fault.enabled:
        return [("Evidence", fault.evidence + scope(fault, profile)), ("Source", fault.source)]
    fact = _whole_graph_facts(profile).get(code.name) or fact_behind(code.group)
    if fact is not None:
        return [("Evidence", fact.evidence), ("Source", fact.source)]
    if code.name == "carried-options":
        return [("Evidence", "documented"), ("Source", "TI's tools take their options from the caller alone")]
    if code.group == "model":
        return [("Evidence", "documented"), ("Source", "the ONNX specification")]
    if len(rule_sources) > _SHOWN_SOURCES:
        return [("Source", "see the page of each operator")]
    if rule_sources:
        return [("Source", ", ".join(rule_sources))]
    return []


def _whole_graph_facts(profile: Profile) -> dict[str, Fact | None]:
    """The parts of the release's table behind findings that are neither an operator's rule nor a fault."""
    release = profile.release
    partition = ("denied-node", "no-compute-run", "too-many-subgraphs", "subgraph-split", "unmatched-option")
    return {
        **dict.fromkeys(("version-too-new", "runtime-optimizer"), release.versions),
        "unsupported-device": release.devices,
        "unknown-support": release.basis,
        "leftover-pad": release.strict_pads,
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
        **dict.fromkeys((*partition, "slow-import"), release.partition),
    }


def operator_page(op: str, profile: Profile) -> Page:
    operator = profile.operators.get(op)
    rewrites = [rewrite for rewrite in backend_for(profile.format).rewrites() if op in rewrite.ops]
    cures = [(f"Rewrite {rewrite.name}", rewrite.summary) for rewrite in rewrites]
    release, title = f"TIDL {profile.target.release}", _titled(op, profile)
    if profile.neighbours:
        sides = "; ".join(f"{side.target.release}: {support(side, op)}" for side in profile.sides)
        text = f"{release} is answered from its neighbours ({sides}). Where their rules differ, the answer is unknown."
        return Page(title, (("", text), *cures))
    if operator is not None and operator.supported == "unknown":
        text = (
            f"Nothing says whether {release} takes it, so the verdict is unknown ({codes()['unknown-support'].code})."
        )
        return Page(title, (("", text), *cures, ("Evidence", operator.evidence), ("Source", operator.source)))
    if operator is None or not operator.supported:
        code = codes()["unsupported-operator"]
        text = (
            f"{release} has no layer for it: the open-source runtimes run it on the CPU, "
            f"and the stand-alone import fails ({code.code})."
        )
        facts = ("Evidence", profile.evidence_on(op)), ("Source", (operator or profile.release.basis).source)
        return Page(title, (("", text), ("Cure", code.cure), *cures, *facts))
    rows = tuple((f"{codes()[r.finding].code} {r.finding}", *_cells(r, profile)) for r in rules_in_force(profile, op))
    text = f"{release} takes it{', except as listed' if rows else ''}."
    paragraphs = (("", text), *cures, ("Evidence", operator.evidence), ("Source", operator.source))
    return Page(title, paragraphs, ("Finding", "When", "Then", "Evidence"), rows)


def _cells(rule: BoundRule, profile: Profile) -> tuple[str, ...]:
    return rule.condition, consequence(rule, profile), rule.evidence
