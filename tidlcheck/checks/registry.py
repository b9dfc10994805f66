"""What a check is, and how a table's rows are bound to checks."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec

from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.findings import Effect, Finding, code_named, finding
from tidlcheck.graph import Graph, Node, Shape, Site, TensorType, Types
from tidlcheck.model_formats import MODEL_FORMATS
from tidlcheck.target import Evidence, Profile
from tidlcheck.target.documents import convert
from tidlcheck.target.schema import Rule, Stage

SLOTS = 6
"""TIDL gives every tensor this many dims."""
ASSUMED_RANK = 4
"""What the importer takes for the rank of a tensor without a shape."""
Test = TypeVar("Test", bound=Callable[..., str | None])


class CheckSite(Site):
    """A node as the importer sees it. `merged` is true in the model check, which follows the merges."""

    __slots__ = ("merged", "profile", "true_types")

    def __init__(
        self, graph: Graph, node: Node, types: Types, profile: Profile, true_types: Types, merged: bool = False
    ) -> None:
        self.graph = graph
        self.node = node
        self.types = types
        self.true_types = true_types
        self.profile = profile
        self.merged = merged

    @property
    def true(self) -> Site:
        """The node under the true shapes."""
        return Site(self.graph, self.node, self.true_types)

    @property
    def variables(self) -> list[int]:
        return [at for at, name in enumerate(self.node.inputs) if name and name not in self.graph.constants]

    @property
    def constants(self) -> list[int]:
        return [at for at, name in enumerate(self.node.inputs) if name in self.graph.constants]

    @property
    def first_variable(self) -> int:
        for at, name in enumerate(self.node.inputs):
            if name and name not in self.graph.constants:
                return at
        return 0

    def dims(self, index: int) -> Shape:
        """An input's dims as the importer reads them: empty if unrecorded, and 0 for a symbol."""
        return _as_read(self.input_type(index))

    def dims_of(self, tensor: str) -> Shape:
        return _as_read(self.type_of(tensor))

    def from_end(self, axis: int) -> int:
        """An axis as a negative number."""
        if axis < 0:
            return axis
        return axis - (len(self.dims(self.first_variable)) or ASSUMED_RANK)


def _as_read(recorded: TensorType) -> Shape:
    if recorded.dims is None:
        return ()
    return recorded.shape or tuple(dim if isinstance(dim, int) else 0 for dim in recorded.dims)


def effective_rank(dims: Shape) -> int:
    """The rank after dropping leading dims of 1."""
    for at, dim in enumerate(dims):
        if dim != 1:
            return len(dims) - at
    return 0


def size(numbers: Shape) -> str:
    return "x".join(map(str, numbers))


def listing(items: Any, last: str = "or") -> str:
    """The items as a phrase: "1, 2 or 3"."""
    words = [str(item) for item in items]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {last} {words[-1]}"


class Check(msgspec.Struct, frozen=True):
    """A condition on one node. A table's row supplies its limits."""

    name: str
    finding: str
    wording: str
    test: Callable[..., str | None]


CHECKS: dict[str, Check] = {}


def check(raises: str, wording: str) -> Callable[[Test], Test]:
    """Register a function under its own name, with hyphens.

    It takes a CheckSite and, as typed keywords, the row's limits. It answers None for a pass, and otherwise says
    what it saw and what the limit is. `wording` states the failing condition for the docs, with the limits in braces.
    """

    def register(test: Test) -> Test:
        name = test.__name__.replace("_", "-")
        CHECKS[name] = Check(name, raises, wording, test)
        return test

    return register


class BoundRule(msgspec.Struct, frozen=True):
    """A row of the tables, joined to the check that it names, with its limits validated."""

    name: str
    row: Rule
    check: Check
    limits: Mapping[str, Any]
    finding: str
    evidence: Evidence
    source: str

    @property
    def stage(self) -> Stage:
        return self.row.stage

    @property
    def condition(self) -> str:
        spelled = {key: listing(value) if isinstance(value, list) else value for key, value in self.limits.items()}
        return self.check.wording.format(**spelled)

    def report(self, effect: Effect, node: Node, message: str) -> Finding:
        return finding(self.finding, effect, node, message, self.evidence, help=self.row.help)

    def test(self, site: CheckSite) -> str | None:
        return self.check.test(site, **self.limits)


class Rulebook:
    """A release's rules by operator, bound when first asked for."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._applicable: dict[tuple[str, Stage], list[BoundRule]] = {}
        self._bound: dict[str, list[BoundRule]] = {}

    def all_rules(self, op: str) -> list[BoundRule]:
        """For any device, flow and bit width."""
        if op not in self._bound:
            operator = self._profile.operators.get(op)
            rows = operator.rules if operator is not None and operator.supported is True else {}
            self._bound[op] = [self._bind(op, name, row) for name, row in rows.items() if row.enabled]
        return self._bound[op]

    def rules(self, op: str, stage: Stage) -> list[BoundRule]:
        """Those of one stage that hold for the target."""
        rules = self._applicable.get((op, stage))
        if rules is None:
            rules = [rule for rule in self.all_rules(op) if rule.stage == stage and self._profile.covers(rule.row)]
            self._applicable[op, stage] = rules
        return rules

    def validate(self) -> None:
        """Raise SettingsError for a misspelt check, finding or limit in any row, even one that is switched off."""
        for op, operator in self._profile.operators.items():
            for name, row in operator.rules.items():
                self._bind(op, name, row)

    def _bind(self, op: str, name: str, row: Rule) -> BoundRule:
        origin = f"rule {self._profile.format}.{op}.rules.{name}"
        try:
            check = _check_named(row.check)
            finding_name = code_named(row.finding or check.finding).name
        except SettingsError as error:
            raise SettingsError(f"{origin}: {error}") from error
        limits = {}
        if row.limits or _has_limits(check):
            limits = msgspec.structs.asdict(convert(row.limits, _limits_type(row.check), origin))
        operator = self._profile.operators[op]
        evidence = row.evidence or operator.evidence
        source = row.source or operator.source
        return BoundRule(name, row, check, limits, finding_name, evidence, source)


def _check_named(name: str) -> Check:
    """Any table may name any check. Those of the other formats are imported only then, to keep `lint` quick."""
    for model_format in MODEL_FORMATS.values():
        if name not in CHECKS:
            model_format.load_checks()
    if name not in CHECKS:
        raise unknown_name("check", name, CHECKS)
    return CHECKS[name]


def _has_limits(check: Check) -> bool:
    """Most checks take the site alone, and need no type made to validate their rows."""
    code = check.test.__code__
    return code.co_argcount + code.co_kwonlyargcount > 1


@cache
def _limits_type(check_name: str) -> type[msgspec.Struct]:
    parameters = list(inspect.signature(CHECKS[check_name].test).parameters.values())[1:]
    fields = [(p.name, p.annotation) if p.default is p.empty else (p.name, p.annotation, p.default) for p in parameters]
    return msgspec.defstruct("Limits", fields, kw_only=True, forbid_unknown_fields=True)


@lru_cache(maxsize=64)
def rulebook(profile: Profile) -> Rulebook:
    return Rulebook(profile)


def rules_with_check(profile: Profile, op: str, check_name: str) -> list[BoundRule]:
    """Every row of the operator that runs this check on the target, whatever the row is called.

    A user's table may add a row beside ours, and a node must then pass both.
    """
    wanted = _check_named(check_name)
    return [rule for rule in rulebook(profile).all_rules(op) if rule.check is wanted and profile.covers(rule.row)]


def lowest_limit(profile: Profile, op: str, check_name: str, key: str) -> int | None:
    """The tightest of the upper limits that the rows with this check set, or None if none sets one."""
    rules = rules_with_check(profile, op, check_name)
    keys = _limits_type(check_name).__struct_fields__
    if key not in keys:
        raise unknown_name(f"limit of {check_name}", key, keys)
    return min((rule.limits[key] for rule in rules if rule.limits[key] is not None), default=None)
