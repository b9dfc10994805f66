"""The windows that a target takes, read from its tables."""

import math
from dataclasses import dataclass
from functools import lru_cache

from tidlcheck.checks import has_rule, limits_of, rulebook
from tidlcheck.graph import Shape
from tidlcheck.target import Profile


@dataclass(frozen=True)
class ConvForm:
    kernel: Shape
    stride: int
    dilated: bool


@dataclass(frozen=True)
class Forms:
    convs: tuple[ConvForm, ...]
    depthwise: tuple[ConvForm, ...]
    depthwise_pad: float
    pads_within_width: bool
    max_pools: tuple[tuple[Shape, Shape], ...]
    """Kernel and strides."""
    average_pools: tuple[tuple[Shape, Shape], ...]
    plane_cells: float
    """The largest plane of a global average."""
    linear_scale: float
    """The largest linear enlargement that runs as one step."""
    matrix_size: float
    """The largest constant of a matrix product that is not slow."""
    longest_dim: int
    transposes: bool
    """Whether there is a Transpose outside patterns."""

    def widest_pad(self, depthwise: bool, width: int) -> float:
        return min(self.depthwise_pad if depthwise else math.inf, width if self.pads_within_width else math.inf)


@lru_cache(maxsize=8)
def forms_for(profile: Profile) -> Forms:
    rules = [rule for rule in rulebook(profile).all_rules("Conv") if profile.covers(rule.row)]

    def listed(check: str) -> list[ConvForm]:
        rows = (row for rule in rules if rule.check.name == check for row in rule.limits["forms"])
        return [ConvForm(kernel, row.strides[0], row.dilated) for row in rows for kernel in row.kernels]

    def pools(op: str) -> tuple[tuple[Shape, Shape], ...]:
        rows = limits_of(profile, op, "form").get("forms", ())
        return tuple((kernel, row.strides) for row in rows for kernel in row.kernels)

    excluded = {(form.kernel, form.stride) for form in listed("conv-form-excluded")}
    convs = tuple(form for form in listed("conv-form") if (form.kernel, form.stride) not in excluded)
    depthwise = {(form.kernel, form.stride) for form in listed("depthwise-form")}
    return Forms(
        convs=convs,
        depthwise=tuple(form for form in convs if not depthwise or (form.kernel, form.stride) in depthwise),
        depthwise_pad=min((r.limits["most"] for r in rules if r.check.name == "depthwise-pad"), default=math.inf),
        pads_within_width=any(rule.check.name == "pad-within-width" for rule in rules),
        max_pools=pools("MaxPool"),
        average_pools=pools("AveragePool"),
        plane_cells=limits_of(profile, "GlobalAveragePool", "plane").get("cells", math.inf),
        linear_scale=limits_of(profile, "Resize", "steps").get("most", math.inf),
        matrix_size=limits_of(profile, "MatMul", "size").get("most", math.inf),
        longest_dim=profile.release.limits.side,
        transposes=not has_rule(profile, "Transpose", "alone"),
    )
