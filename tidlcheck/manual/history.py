"""An operator's rules in words, and how they changed from release to release."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from tidlcheck.checks import BoundRule, rulebook
from tidlcheck.graph import Format
from tidlcheck.target import Profile, Target, resolve, tables
from tidlcheck.target.schema import Scoped, Stage
from tidlcheck.target.tags import full_tag

_CONSEQUENCES: dict[Stage, str] = {
    "crash": "the importer crashes",
    "parser": "refused",
    "constraint": "refused",
    "decision": "refused by the open-source runtimes only",
    "late": "the import fails",
    "silent": "wrong result",
    "unpredictable": "unknown",
    "warning": "warning",
}
TAKEN = "taken"
NOT_ALONE = "read, but not taken by itself"
LACKED = "no layer"
DOUBTFUL = "not known"


def rules_in_force(profile: Profile, op: str) -> list[BoundRule]:
    """For some device, flow, bit width and tools tag of the release."""
    line = profile.tools[:2]
    return [
        rule
        for rule in rulebook(profile).all_rules(op)
        if full_tag(rule.row.since)[:2] <= line and (not rule.row.before or line <= full_tag(rule.row.before)[:2])
    ]


def consequence(rule: BoundRule, profile: Profile) -> str:
    return _CONSEQUENCES[rule.stage] + scope(rule.row, profile)


def scope(fact: Scoped, profile: Profile) -> str:
    """In brackets, the flows, devices, bit widths and tools tags to which a fact is confined; or nothing."""
    tags = (("from", fact.since), ("before", fact.before))
    parts = [*fact.flows, *map(str.upper, fact.devices), *(f"{bits} bits" for bits in fact.bits)]
    parts += [f"{word} {tag}" for word, tag in tags if full_tag(tag)[:2] == profile.tools[:2]]
    return f" ({', '.join(parts)})" if parts else ""


@cache
def own_tables(format: Format) -> list[Profile]:
    """The releases that answer for themselves, oldest first."""
    profiles = (resolve(Target(release=key), flow_is_chosen=False) for key in tables.releases())
    return [replace(profile, format=format) for profile in profiles if not profile.neighbours]


def support(profile: Profile, op: str) -> str:
    """In a few words, whether the release takes the operator."""
    operator = profile.operators.get(op)
    if operator is None or not operator.supported:
        return LACKED
    if operator.supported == "unknown":
        return DOUBTFUL
    for rule in rules_in_force(profile, op):
        refuses = rule.stage in ("parser", "constraint", "late")
        if refuses and rule.check.name == "never" and not scope(rule.row, profile):
            return NOT_ALONE
    return TAKEN


def changes(op: str, format: Format) -> Iterator[tuple[str, str]]:
    """Each release in which something changed, with one change a row."""
    previous_support = ""
    previous_rules: dict[str, str] = {}
    for profile in own_tables(format):
        release = profile.target.release
        current_support = support(profile, op)
        rules = {rule.name: f"{consequence(rule, profile)}: {rule.condition}" for rule in rules_in_force(profile, op)}
        if current_support != previous_support:
            yield release, current_support
        else:
            for text in rules.values():
                if text not in previous_rules.values():
                    yield release, f"now {text}"
            for name, text in previous_rules.items():
                if name not in rules and text not in rules.values():
                    yield release, f"no longer {text}"
        previous_support = current_support
        previous_rules = rules
