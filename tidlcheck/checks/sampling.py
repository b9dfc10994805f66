"""Resize, Upsample and Pad."""

import math
from collections.abc import Callable

import numpy as np

from tidlcheck.checks.operands import constant_input
from tidlcheck.checks.registry import CheckSite, check, listing
from tidlcheck.graph import Array
from tidlcheck.graph.views import padding, resize_operands, sampling


@check("resize-form", "it has no stored `scales` or `sizes` input")
def stored_scales(site: CheckSite) -> str | None:
    given = [index for index in resize_operands(site) if index is not None and site.node.input(index)]
    if "scales" in site.node.attrs or not given:
        return "it has no scales or sizes input; TIDL does not read the attribute"
    return None


@check("computed-parameter", "neither `scales` nor `sizes` is a stored, non-empty constant")
def constant_scales(site: CheckSite) -> str | None:
    scales_at, sizes_at = resize_operands(site)
    operands = {"scales": scales_at} if sizes_at is None else {"sizes": sizes_at, "scales": scales_at}
    if any((constant := site.constant(index)) is not None and constant.size for index in operands.values()):
        return None
    return next(filter(None, (constant_input(site, index=at, role=role) for role, at in operands.items())), None)


@check("resize-form", "it gives `sizes` in place of `scales`")
def scales_given(site: CheckSite) -> str | None:
    sizes_at = resize_operands(site)[1]
    return "it gives sizes, and TIDL is only known to read scales" if sizes_at and site.ints(sizes_at) else None


@check(
    "guessed-size", "it gives `sizes`, or the opset is not {opsets}, and its scale is not the {guess} that is assumed"
)
def scale_found(site: CheckSite, *, opsets: list[int], guess: int) -> str | None:
    resize = sampling(site.true)
    if (
        resize is None
        or resize.scales[-2:] == (guess, guess)
        or (site.graph.opset in opsets and not scales_given(site))
    ):
        return None
    return f"TIDL does not find its scale of {resize.scales[-1]:g}, and assumes {guess}"


@check("resize-form", "it scales an axis but the last two, or those unequally, or by other than a power of two")
def power_of_two_scales(site: CheckSite) -> str | None:
    resize = sampling(site)
    if resize is None:
        return None
    *outer, height, width = (1.0, 1.0, *resize.scales)
    if set(outer) == {1} and height == width and width >= 1 and math.log2(width).is_integer():
        return None
    return (
        f"its scales are {listing((f'{s:g}' for s in resize.scales), 'and')}; TIDL takes one power of two for H and W"
    )


@check("resize-form", "its coordinate mode, with `linear` or its `nearest_mode`, is not {allowed}")
def sampling_modes(site: CheckSite, *, allowed: list[str]) -> str | None:
    coordinates = site.attr("coordinate_transformation_mode", "half_pixel")
    linear = site.attr("mode") == "linear"
    pair = f"{coordinates}/{'linear' if linear else site.attr('nearest_mode', 'round_prefer_floor')}"
    if pair not in allowed:
        return f"it samples as {pair}; TIDL takes half-pixel with linear or round_prefer_*, and asymmetric with floor"
    if coordinates == "pytorch_half_pixel" and 1 in site.dims_of(site.node.output)[-2:]:
        return "its output has a side of 1, which TIDL refuses with pytorch_half_pixel"
    return None


ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}


@check("resize-sampling", "its samples differ from half-pixel ones: `align_corners`, or linear below opset 11")
def samples_half_pixels(site: CheckSite) -> str | None:
    resize = sampling(site)
    before = site.shape()
    after = site.out_shape()
    if resize is None or not before or not after or resize.coordinates not in ("align_corners", "asymmetric"):
        return None
    for old, new in zip(before[-2:], after[-2:], strict=False):
        if old in (1, new) or (resize.mode == "nearest" and resize.coordinates == "asymmetric"):
            continue
        steps = np.arange(min(new, 2**16))
        rounding = ROUNDINGS.get(resize.rounding, np.floor)
        if resize.mode != "nearest" or (rounding(steps * (old - 1) / max(new - 1, 1)) != steps * old // new).any():
            return f"it is {resize.mode} with {resize.coordinates} coordinates, and TIDL samples at half pixels instead"
    return None


@check("resize-chain", "it is linear with a scale above {most}, and is run as a chain")
def single_step(site: CheckSite, *, most: int) -> str | None:
    resize = sampling(site)
    if resize is not None and resize.mode == "linear" and resize.scales[-1] > most and site.dims(0)[-2:] != (1, 1):
        return f"TIDL runs its linear x{resize.scales[-1]:g} as a chain of x{most} and x2 steps, which is smoother"
    return None


@check("pad-form", "its value is not 0")
def pads_with_zero(site: CheckSite) -> str | None:
    pad = padding(site)
    return f"it pads with {pad.value:g}; TIDL takes 0" if pad is not None and pad.value else None


@check("pad-form", "it pads, or `axes` names, an axis but the last two")
def pads_the_plane(site: CheckSite) -> str | None:
    pad = padding(site)
    if pad is not None and any(pad.begin[:-2] + pad.end[:-2]):
        return f"its pads are {list(pad.begin + pad.end)}; TIDL pads the last two axes only"
    if any(site.from_end(axis) < -2 for axis in site.ints(3) or ()):
        return "its axes input names an axis before the last two, which TIDL refuses even with pads of 0"
    return None


@check("pad-form", "all four pads of H and W are negative")
def not_only_cropping(site: CheckSite) -> str | None:
    pad = padding(site)
    if pad is not None and len(pad.begin) > 1 and max(pad.begin[-2:] + pad.end[-2:]) < 0:
        return "all four of its pads are negative, which TIDL cannot turn into a layer"
    return None


@check("pad-mode", "its mode is not `constant`{instead}")
def constant_mode(site: CheckSite, *, instead: str = ", and TIDL pads with zeros instead") -> str | None:
    pad = padding(site)
    if pad is not None and pad.mode != "constant" and max(pad.begin + pad.end, default=0) > 0:
        return f"its mode is {pad.mode}{instead}"
    return None
