"""What a target's tables allow, for the rewrites that aim at it.

A limit is looked up by its check, over all rows: a user's table may add a row beside ours, and both then hold.
"""

import math
from functools import lru_cache

import msgspec

from tidlcheck.checks import BoundRule, lowest_limit, rulebook, rules_with_check
from tidlcheck.checks.convolution import Form
from tidlcheck.target import Profile, tables

_REFERENCE_RELEASE = "11.2"
"""The release whose forms the rewrites are written to produce."""


@lru_cache(maxsize=64)
def has_reference_tables(profile: Profile) -> bool:
    """Whether the target takes what the rewrites produce. Another release or a user's table may refuse that too."""
    own = profile.release
    reference = tables.release(_REFERENCE_RELEASE)
    has_same_operators = own.operators(profile.format) == reference.operators(profile.format)
    return has_same_operators and own.faults == reference.faults and own.limits == reference.limits


def has_check(profile: Profile, op: str, check: str) -> bool:
    return bool(rules_with_check(profile, op, check))


def upper_limit(profile: Profile, op: str, check: str, key: str = "most") -> float:
    """The tightest that any row sets; infinite if none sets one."""
    limit = lowest_limit(profile, op, check, key)
    return math.inf if limit is None else limit


def allowed_forms(profile: Profile, op: str, check: str) -> list[Form]:
    """The windows that every row with this check allows, each as a form with one kernel."""
    rules = rules_with_check(profile, op, check)
    if not rules:
        # Where this flow or bit width checks nothing, the windows listed for the others are those known to work.
        rules = [rule for rule in rulebook(profile).all_rules(op) if rule.check.name == check]
    if not rules:
        return []
    forms = _one_for_each_kernel(rules[0])
    for rule in rules[1:]:
        forms = [both for one in forms for other in _one_for_each_kernel(rule) if (both := _in_both(one, other))]
    return list(dict.fromkeys(forms))


def _one_for_each_kernel(rule: BoundRule) -> list[Form]:
    forms: list[Form] = rule.limits["forms"]
    return [msgspec.structs.replace(form, kernels=(kernel,)) for form in forms for kernel in form.kernels]


def _in_both(one: Form, other: Form) -> Form | None:
    if one.kernels != other.kernels or one.strides != other.strides:
        return None
    if one.pad is not None and other.pad is not None and one.pad != other.pad:
        return None
    pad = other.pad if one.pad is None else one.pad
    return Form(one.kernels, one.stride, one.dilated and other.dilated, pad)
