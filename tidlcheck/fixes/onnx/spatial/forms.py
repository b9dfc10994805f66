"""The windows that a target takes, read from its tables."""

import math
from functools import lru_cache

import msgspec

from tidlcheck.checks import rules_with_check
from tidlcheck.fixes.limits import allowed_forms, has_check, upper_limit
from tidlcheck.graph import Shape
from tidlcheck.target import Profile


class ConvForm(msgspec.Struct, frozen=True):
    """A kernel and a stride that the target has a Conv for."""

    kernel: Shape
    stride: int
    dilated: bool


class Forms(msgspec.Struct, frozen=True):
    """The convolutions, pools and sizes from which the spatial rewrites may build."""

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
    excluded = [
        (kernel, form.strides)
        for rule in rules_with_check(profile, "Conv", "conv-form-excluded")
        for form in rule.limits["forms"]
        for kernel in form.kernels
    ]
    convs = [
        ConvForm(form.kernels[0], form.strides[0], form.dilated)
        for form in allowed_forms(profile, "Conv", "conv-form")
        if (form.kernels[0], form.strides) not in excluded
    ]
    depthwise = convs
    if has_check(profile, "Conv", "depthwise-form"):
        listed = _windows(profile, "Conv", "depthwise-form")
        depthwise = [form for form in convs if (form.kernel, (form.stride, form.stride)) in listed]
    return Forms(
        convs=tuple(convs),
        depthwise=tuple(depthwise),
        depthwise_pad=upper_limit(profile, "Conv", "depthwise-pad"),
        pads_within_width=has_check(profile, "Conv", "pad-within-width"),
        max_pools=_windows(profile, "MaxPool", "pool-form"),
        average_pools=_windows(profile, "AveragePool", "pool-form"),
        plane_cells=upper_limit(profile, "GlobalAveragePool", "global-pool-size", "cells"),
        linear_scale=upper_limit(profile, "Resize", "single-step"),
        matrix_size=upper_limit(profile, "MatMul", "matrix-size"),
        longest_dim=profile.release.limits.side,
        transposes=not has_check(profile, "Transpose", "never"),
    )


def _windows(profile: Profile, op: str, check: str) -> tuple[tuple[Shape, Shape], ...]:
    """Each kernel with its strides."""
    return tuple((form.kernels[0], form.strides) for form in allowed_forms(profile, op, check))
