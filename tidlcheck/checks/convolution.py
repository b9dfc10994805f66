"""Conv, ConvTranspose and DeformConv."""

import operator

import msgspec

from tidlcheck.checks.registry import CheckSite, check, listing, size
from tidlcheck.graph import Shape
from tidlcheck.graph.views import Window, window

_SHIFTED = "with these pads, TIDL shifts its output"


class Form(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Kernels that go with one stride. Sizes are [height, width]."""

    kernels: tuple[tuple[int, int], ...]
    stride: int | tuple[int, int]
    dilated: bool = False
    pad: int | None = None
    """The larger pad on each axis, where that is fixed."""

    @property
    def strides(self) -> tuple[int, int]:
        return (self.stride, self.stride) if isinstance(self.stride, int) else self.stride

    def admits(self, kernel: Shape, strides: Shape, dilations: Shape = (1, 1)) -> bool:
        return kernel in self.kernels and strides == self.strides and (self.dilated or set(dilations) == {1})

    def __str__(self) -> str:
        stride = self.stride if isinstance(self.stride, int) else size(self.stride)
        extras = ""
        if self.dilated:
            extras += ", any dilation"
        if self.pad is not None:
            extras += f", pad {self.pad}"
        return f"({' '.join(map(size, self.kernels))} at stride {stride}{extras})"


def planar(site: CheckSite) -> Window | None:
    """The window on the first two spatial axes, which is all that the importer reads."""
    full = window(site)
    if full is None or len(full.kernel) < 2:
        return None
    return Window(full.kernel[:2], full.strides[:2], full.dilations[:2], full.begin[:2], full.end[:2])


def outside_forms(geometry: Window, forms: list[Form]) -> str:
    """The window, and the forms of the same stride."""
    dilation = f" and dilation {size(geometry.dilations)}" if set(geometry.dilations) != {1} else ""
    nearby = [form for form in forms if form.strides == geometry.strides] or forms
    return (
        f"kernel {size(geometry.kernel)} with stride {size(geometry.strides)}{dilation}; TIDL takes {listing(nearby)}"
    )


@check("conv-shape", "`kernel_shape` has one entry, or more than two (some layers take further entries of 1)")
def two_dimensional(site: CheckSite, *, unit_depth: bool = False) -> str | None:
    kernel = site.attr("kernel_shape")
    if kernel is None or len(kernel) == 2 or (unit_depth and len(kernel) > 2 and set(kernel[2:]) == {1}):
        return None
    return f"it is {len(kernel)}-dimensional (kernel {size(kernel)}); TIDL takes two dimensions"


def is_patch_embedding(geometry: Window, group: int, plane: Shape, least_kernel: int) -> bool:
    side = geometry.kernel[0]
    return (
        side >= least_kernel
        and geometry.kernel == geometry.strides == (side, side)
        and geometry.dilations == (1, 1)
        and group == 1
        and all(length % side == 0 for length in plane)
    )


@check(
    "conv-shape",
    "it is none of {forms}, nor a patch embedding: an unpadded, ungrouped square kernel of {patch_from} or more "
    "(0: none) that equals its stride and divides H and W",
)
def conv_form(site: CheckSite, *, forms: list[Form], patch_from: int, plain_patches: bool = True) -> str | None:
    """Without `plain_patches`, a patch embedding need only have a square kernel that equals its stride."""
    geometry = planar(site)
    if geometry is None:
        return "it is 1-dimensional; TIDL takes two dimensions" if site.rank(1) == 3 else None
    if any(form.admits(geometry.kernel, geometry.strides, geometry.dilations) for form in forms):
        return None
    is_plain = not any(geometry.pads) and is_patch_embedding(
        geometry, site.attr("group", 1), site.dims(0)[-2:], patch_from
    )
    is_square = len({*geometry.kernel, *geometry.strides}) == 1 and geometry.kernel[0] >= patch_from
    if patch_from and (is_plain if plain_patches else is_square):
        return None
    return "it has " + outside_forms(geometry, forms)


@check("unvalidated-dilation", "a dilation is not {allowed}")
def dilation_among(site: CheckSite, *, allowed: list[int]) -> str | None:
    geometry = planar(site)
    if geometry is None or set(geometry.dilations) <= set(allowed):
        return None
    return f"its dilation is {size(geometry.dilations)}, which TIDL calls not validated; {listing(allowed, 'and')} pass"


@check("conv-shape", "it is one of {forms}")
def conv_form_excluded(site: CheckSite, *, forms: list[Form]) -> str | None:
    geometry = planar(site)
    if geometry is not None and any(form.admits(geometry.kernel, geometry.strides) for form in forms):
        return f"this device does not take kernel {size(geometry.kernel)} with stride {size(geometry.strides)}"
    return None


def is_depthwise(site: CheckSite) -> bool:
    weights = site.dims(1)
    group = site.attr("group", 1)
    if len(weights) < 2 or group != weights[0]:
        return False
    return weights[1] == 1 or (weights[1] == group and not site.merged)


@check("depthwise-shape", "it is depthwise, and none of {forms}")
def depthwise_form(site: CheckSite, *, forms: list[Form]) -> str | None:
    geometry = planar(site)
    if geometry is None or not is_depthwise(site):
        return None
    # By the time of the model check, 2x2 at stride 2 has been widened.
    kernel = (3, 3) if site.merged and geometry.kernel == geometry.strides == (2, 2) else geometry.kernel
    if any(form.admits(kernel, geometry.strides) for form in forms):
        return None
    undilated = Window(geometry.kernel, geometry.strides, (1, 1), geometry.begin, geometry.end)
    return "it is depthwise, with " + outside_forms(undilated, forms)


@check("conv-padding", "it is depthwise, with a left or right pad above {most}")
def depthwise_pad(site: CheckSite, *, most: int) -> str | None:
    geometry = planar(site)
    if geometry is not None and is_depthwise(site) and (pad := max(geometry.begin[1], geometry.end[1])) > most:
        return f"it is depthwise, with a horizontal pad of {pad}; the limit is {most}"
    return None


@check("conv-padding", "a left or right pad is wider than the input")
def pad_within_width(site: CheckSite) -> str | None:
    geometry = planar(site)
    dims = site.dims(0)
    if geometry is not None and dims and (pad := max(geometry.begin[1], geometry.end[1])) > dims[-1]:
        return f"its horizontal pad of {pad} is wider than its input of {dims[-1]}, which this device refuses"
    return None


@check("substitute-weights", "it has three spatial dims, of which the importer reads two")
def planar_weights(site: CheckSite) -> str | None:
    if (site.rank(1) or 0) > 4:
        return "it is 3-dimensional, so its weights do not fit TIDL's layer and are replaced by random ones"
    return None


@check("deconv-shape", "a dilation is not 1")
def undilated(site: CheckSite) -> str | None:
    dilations = site.attr("dilations", ())[:2]
    return f"its dilation is {size(dilations)}; TIDL takes none here" if set(dilations) - {1} else None


@check("deconv-shape", "it is none of {forms}")
def deconv_form(site: CheckSite, *, forms: list[Form]) -> str | None:
    geometry = planar(site)
    if geometry is None:
        return None
    pads = set(map(max, geometry.begin, geometry.end))
    if any(
        form.admits(geometry.kernel, geometry.strides) and (form.pad is None or pads == {form.pad}) for form in forms
    ):
        return None
    return f"it has pads {list(geometry.pads)} and " + outside_forms(geometry, forms)


@check("missing-attribute", "it has no `pads`, `output_shape` or `auto_pad`, so the pads are uninitialised memory")
def deconv_pads_written(site: CheckSite) -> str | None:
    if "pads" in site.node.attrs or "output_shape" in site.node.attrs or site.attr("auto_pad", "NOTSET") != "NOTSET":
        return None
    return "pads is left out, and TIDL then reads uninitialised memory"


@check(
    "deconv-result",
    "its stride is 1, or one of {stuffed} is cropped to another size, or an end pad exceeds its start pad, or "
    "`output_padding` exceeds an end pad",
)
def deconv_result(site: CheckSite, *, stuffed: list[Form]) -> str | None:
    geometry = planar(site)
    before = site.shape()
    after = site.out_shape()
    if geometry is None or before is None or after is None or len(before) != 4:
        return None
    if geometry.strides == (1, 1):
        return "TIDL runs a ConvTranspose of stride 1 as a Conv, with other values"
    whole = tuple(n * s for n, s in zip(before[2:], geometry.strides, strict=True))
    if any(form.admits(geometry.kernel, geometry.strides) for form in stuffed) and all(
        map(operator.le, after[2:], whole)
    ):
        return _as_stuffed_conv(geometry, whole, after[2:])
    begin = geometry.begin
    end = geometry.end
    if geometry.kernel == (3, 3) and geometry.strides == (2, 2):
        # Widened to 4x4, by a row and column of zeros at the start if no start pad is the larger.
        if all(map(operator.le, begin, end)):
            begin = tuple(pad + 1 for pad in begin)
        else:
            end = tuple(pad + 1 for pad in end)
    elif any(map(operator.gt, site.attr("output_padding", ()), end)):
        return "TIDL gets the rows and columns that output_padding adds wrong"
    return _SHIFTED if any(map(operator.lt, begin, end)) else None


def _as_stuffed_conv(geometry: Window, whole: Shape, meant: Shape) -> str | None:
    """Zeros are put between the input's cells, a Conv runs over that, and a smaller output is cropped from it."""
    if meant == whole:
        return None if geometry.begin == (1, 1) or (geometry.kernel, geometry.begin) == ((3, 3), (0, 0)) else _SHIFTED
    made = tuple(side - 2 * (pad - 1) for side, pad in zip(whole, geometry.end, strict=True))
    if made != meant:
        return f"TIDL makes its output {size(made)} instead of {size(meant)}"
    return None if min(geometry.begin) > 0 else _SHIFTED


@check("deconv-shape", "its stride is 1, which makes it a Conv, and its kernel is none of {forms}")
def deconv_as_conv(site: CheckSite, *, forms: list[Form]) -> str | None:
    geometry = planar(site)
    if (
        geometry is None
        or geometry.strides != (1, 1)
        or any(form.admits(geometry.kernel, geometry.strides) for form in forms)
    ):
        return None
    return "TIDL makes it a Conv, which has " + outside_forms(geometry, forms)


@check("deconv-result", "it has an `output_padding`, which is ignored")
def no_output_padding(site: CheckSite) -> str | None:
    return "TIDL ignores its output_padding" if any(site.attr("output_padding", ())) else None


@check("grouped-deconv", "it has groups with several output channels each, unless the inputs per group equal `group`")
def deconv_groups(site: CheckSite) -> str | None:
    weights = site.dims(1)
    group = site.attr("group", 1)
    if group > 1 and len(weights) > 1 and weights[1] > 1 and weights[0] // group != group:
        return f"TIDL reorders the weights of its {group} groups wrongly"
    return None


@check("conv-shape", "it is none of {forms}")
def deformable_form(site: CheckSite, *, forms: list[Form]) -> str | None:
    geometry = planar(site)
    if geometry is None or any(form.admits(geometry.kernel, geometry.strides) for form in forms):
        return None
    return "it has " + outside_forms(geometry, forms)


@check("dropped-operand", "it has a bias and no mask; the bias is ignored")
def deformable_bias(site: CheckSite) -> str | None:
    return "without a mask, TIDL ignores its bias" if len(site.node.inputs) == 4 and site.node.input(3) else None
