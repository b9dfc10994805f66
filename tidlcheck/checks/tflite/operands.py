"""Constants, quantisation and fused activations, which many TFLite operators share."""

from typing import Literal, TypeAlias

import numpy as np

from tidlcheck.checks.registry import CheckSite, check, listing
from tidlcheck.graph.tflite import activation, quantization

FusedActivation: TypeAlias = Literal["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"]


@check("constant-type", "a constant that it reads is not {types}, or lacks scales and zero points to match")
def tflite_constants(site: CheckSite, *, types: list[str]) -> str | None:
    for index in site.constants:
        if site.dtype(index) not in types:
            return f"it has a constant of type {site.dtype(index)}; TIDL reads {listing(types, 'and')}"
        found = quantization(site.graph, site.node.input(index))
        if site.dtype(index) in ("int8", "uint8") and (found is None or found.scales.size != found.zero_points.size):
            return f"its {site.dtype(index)} constant does not have as many scales as zero points"
    return None


@check("constant-type", "a constant operand is int32 without a scale")
def unscaled_integers(site: CheckSite) -> str | None:
    for index in site.constants:
        if site.dtype(index) == "int32" and quantization(site.graph, site.node.input(index)) is None:
            return "its constant is a plain int32, and the importer looks for its scale"
    return None


@check("dropped-activation", "its fused activation is other than {kept}")
def fused_activation(site: CheckSite, *, kept: list[FusedActivation]) -> str | None:
    fused = activation(site)
    output = quantization(site.graph, site.node.output)
    if fused in kept:
        return None
    # A quantised output is clipped to its range, which does the work of a ReLU if the range is no wider.
    bounds = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}.get(fused)
    dtype = site.type_of(site.node.output).dtype
    if bounds and output is not None and output.zero_points.size and dtype in ("int8", "uint8"):
        codes = np.iinfo(dtype)
        step = float(output.scales[0])
        low, high = ((code - int(output.zero_points[0])) * step for code in (codes.min, codes.max))
        if low >= bounds[0] - step / 2 and high <= bounds[1] + step / 2:
            return None
    return f"TIDL drops its fused {fused}"


@check("quantization-form", "its weights have one scale for each output")
def dense_scales(site: CheckSite) -> str | None:
    found = quantization(site.graph, site.node.input(1))
    if found is not None and (found.scales != found.scales[0]).any():
        return f"its weights have {found.scales.size} scales, and TIDL applies them to the wrong weights"
    return None


@check("quantization-form", "its weights can hold twice their zero point, a code that TIDL turns into 0")
def spoilt_code(site: CheckSite) -> str | None:
    found = quantization(site.graph, site.node.input(1))
    dtype = site.dtype(1)
    if found is None or dtype not in ("int8", "uint8"):
        return None
    codes = np.iinfo(dtype)
    spoilt = next((2 * zero for zero in found.zero_points.tolist() if zero and codes.min <= 2 * zero <= codes.max), 0)
    weights = site.value(1) if spoilt else None
    if weights is not None and (count := int((weights == spoilt).sum())):
        return f"TIDL turns {count} of its weights, those with the code {spoilt}, into 0"
    return None


@check("quantization-form", "it converts other than {types} to float32")
def dequantizes_bytes(site: CheckSite, *, types: list[str]) -> str | None:
    if site.variables and site.dtype() not in types:
        return f"its input is {site.dtype()}; TIDL converts {listing(types, 'and')}"
    return None


@check("attribute-value", "`{name}` is not {value}; it is not read")
def ignored_option(site: CheckSite, *, name: str, value: float) -> str | None:
    return None if site.attr(name, value) == value else f"its {name} is {site.attr(name):g}, and TIDL takes {value:g}"
