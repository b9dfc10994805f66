"""Convolutions, pools and resizes, where TIDL's TensorFlow reader differs from its others."""

import math

from tidlcheck.checks.convolution import Form, is_patch_embedding, outside_forms
from tidlcheck.checks.registry import CheckSite, check, size
from tidlcheck.formats.tensorflow.tensors import is_packed
from tidlcheck.graph import Shape
from tidlcheck.graph.tensorflow import POOLS, window
from tidlcheck.graph.views import Window


def _undilated(site: CheckSite) -> Window | None:
    geometry = window(site)
    return geometry and Window(geometry.kernel, geometry.strides, (1, 1), geometry.begin, geometry.end)


def _is_depthwise(site: CheckSite) -> bool:
    return site.node.op == "DepthwiseConv2dNative" or site.dims(1)[2:] == (1, 1)


@check("depthwise-shape", "it is depthwise, and none of {forms}")
def depthwise_kernel(site: CheckSite, *, forms: list[Form], why: str = "") -> str | None:
    geometry = _undilated(site)
    if (
        geometry is None
        or not _is_depthwise(site)
        or any(form.admits(geometry.kernel, geometry.strides) for form in forms)
    ):
        return None
    return f"it is depthwise, with {outside_forms(geometry, forms)}{why}"


@check("conv-shape", "it is none of {forms}, nor a square kernel that equals its stride")
def validated_kernel(site: CheckSite, *, forms: list[Form]) -> str | None:
    geometry = _undilated(site)
    if (
        geometry is None
        or len({*geometry.kernel, *geometry.strides}) == 1
        or geometry.strides[0] != geometry.strides[1]
    ):
        return None
    if any(form.admits(geometry.kernel, geometry.strides) for form in forms):
        return None
    return f"TI has not validated kernel {size(geometry.kernel)} with stride {size(geometry.strides)}"


@check("depthwise-shape", "its depth multiplier is above 1")
def no_multiplier(site: CheckSite) -> str | None:
    multiplier = math.prod(site.dims(1)[3:])
    return f"its depth multiplier is {multiplier}; TIDL takes 1" if multiplier > 1 else None


@check("misread-window", "it is dilated, its kernel is not square, or its padding is EXPLICIT")
def window_as_read(site: CheckSite) -> str | None:
    geometry = window(site)
    if geometry is None:
        return None
    if geometry.extent != geometry.kernel:
        return f"its dilation is {size(geometry.dilations)}, which TIDL does not read"
    if site.attr("padding") == "EXPLICIT" and (any(geometry.pads) or max(geometry.kernel) > 2):
        return f"its padding is EXPLICIT, {list(geometry.pads)}, which TIDL does not read"
    if geometry.kernel[0] != geometry.kernel[1] and "ksize" not in site.node.attrs:
        return f"TIDL reads its kernel of {size(geometry.kernel)} as {size(geometry.kernel[::-1])}"
    return None


@check("misread-window", "it strides or pools over the batch or the channels")
def slides_over_plane(site: CheckSite) -> str | None:
    for name in ("strides", "ksize") if site.attr("data_format") != "NCHW" else ():
        if isinstance(sizes := site.attr(name), tuple) and sizes[::3] != (1, 1):
            return f"its {name} are {list(sizes)}, and TIDL reads only those of H and W"
    return None


@check("shifted-window", "it is SAME, and a convolution with an even kernel above 2, or a pool with uneven pads")
def same_start(site: CheckSite) -> str | None:
    geometry = window(site)
    if geometry is None or site.attr("padding") != "SAME":
        return None
    if site.node.op in POOLS:
        return (
            f"TIDL puts the larger of its pads {list(geometry.pads)} first" if geometry.begin != geometry.end else None
        )
    is_even = any(side > 2 and side % 2 == 0 for side in geometry.kernel)
    return f"TIDL starts its even kernel of {size(geometry.kernel)} at another pixel" if is_even else None


@check(
    "misread-window", "it is an unpadded square kernel of {least} or more that equals its stride and divides H and W"
)
def not_patches(site: CheckSite, *, least: int) -> str | None:
    geometry = window(site)
    if geometry is None or any(geometry.pads) or not is_patch_embedding(geometry, 1, site.dims(0)[1:3], least):
        return None
    return f"TIDL rebuilds its {size(geometry.kernel)} patches from reshapes, which mix up the elements of NHWC"


@check("average-divisor", "its window reaches padding, which TensorFlow leaves out of the divisor")
def unpadded_average(site: CheckSite) -> str | None:
    geometry = window(site)
    if geometry is None or not any(geometry.pads):
        return None
    return f"TIDL counts its pads {list(geometry.pads)} in the divisor, and TensorFlow does not"


@check("global-pool-size", "it averages a whole plane of more than {cells} cells, which TIDL's other readers refuse")
def averaged_cells(site: CheckSite, *, cells: int) -> str | None:
    plane = site.dims(0)[1:3]
    if math.prod(plane) <= cells or (site.out_shape() or ())[1:3] not in ((1, 1), site.dims(0)[3:]):
        return None
    return f"it averages {size(plane)} = {math.prod(plane)} cells; TIDL's other readers refuse more than {cells}"


def _size_as_read(site: CheckSite, plane: Shape, guess: int) -> Shape:
    """From a Const itself, or as the factors that are the second operand of a Mul."""
    producer = site.graph.producers.get(site.node.inputs[1])
    is_product = producer is not None and producer.op == "Mul"
    constant = site.at(producer).constant(1) if producer and is_product else None if producer else site.constant(1)
    if constant is None or constant.file or constant.size != 2 or constant.dtype != "int32" or not is_packed(constant):
        return tuple(side * guess for side in plane)
    numbers = constant.value().ravel().tolist()
    return tuple(side * factor for side, factor in zip(plane, numbers, strict=True)) if is_product else tuple(numbers)


@check("guessed-size", "its size is neither a Const nor a Mul by one, and is not {guess} times the input's")
def resize_size_found(site: CheckSite, *, guess: int) -> str | None:
    if not (plane := site.dims(0)[1:3]) or 0 in plane:
        return None
    made = _size_as_read(site, plane, guess)
    meant = (site.out_shape() or ())[1:3]
    if made == meant:
        return None
    return f"TIDL cannot read its size, and makes it {size(made)} instead of {size(meant) or 'what is computed'}"


@check("resize-form", "its factors are unequal, or not a power of two")
def even_factors(site: CheckSite) -> str | None:
    before = site.dims(0)[1:3]
    after = (site.out_shape() or ())[1:3]
    factors = {new / old for old, new in zip(before, after, strict=False) if old}
    if len(factors) > 1 or any(factor < 1 or math.log2(factor) % 1 for factor in factors):
        return f"it resizes {size(before)} to {size(after)}; TIDL's other readers take one power of two for both"
    return None


@check("resize-chain", "it enlarges by more than {most}")
def one_resize_step(site: CheckSite, *, most: int) -> str | None:
    before = site.dims(0)[1:3]
    after = (site.out_shape() or ())[1:3]
    if any(old > 1 and new > most * old for old, new in zip(before, after, strict=False)):
        return f"TIDL resizes {size(before)} to {size(after)} in steps of at most {most}, which is smoother"
    return None


@check("conv-shape", "it is one of {forms}")
def kernel_excluded(site: CheckSite, *, forms: list[Form]) -> str | None:
    geometry = window(site)
    if geometry is not None and any(form.admits(geometry.kernel, geometry.strides) for form in forms):
        return f"this device does not take kernel {size(geometry.kernel)} with stride {size(geometry.strides)}"
    return None


@check("substitute-weights", "it has groups, which the importer does not read")
def ungrouped_filter(site: CheckSite) -> str | None:
    channels = site.dims(0)[3:]
    depth = site.dims(1)[2:3]
    if channels and depth and channels != depth and site.attr("data_format") != "NCHW":
        return f"it has {channels[0] // max(depth[0], 1)} groups; TIDL takes it for one, and makes up its weights"
    return None
