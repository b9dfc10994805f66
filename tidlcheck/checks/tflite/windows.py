"""Convolutions, pools and resizes, where TIDL's TFLite readers differ from its ONNX reader."""

import msgspec

from tidlcheck.checks.convolution import Form, outside_forms, planar
from tidlcheck.checks.registry import CheckSite, check, size
from tidlcheck.graph import Shape, tensorflow, tflite
from tidlcheck.graph.tflite import nominal_pads, nominal_plane
from tidlcheck.graph.views import Window


def window(site: CheckSite) -> Window | None:
    """The stand-alone readers end in the same final check; that of ONNX did until 9.2."""
    if site.graph.format == "onnx":
        return planar(site)
    return tensorflow.window(site) if site.graph.format == "tensorflow" else tflite.window(site)


def _is_global(site: CheckSite, window: Window) -> bool:
    return site.node.op in ("AVERAGE_POOL_2D", "AvgPool") and window.kernel == site.dims(0)[1:3]


def _admits(form: Form, window: Window, pads: Shape) -> bool:
    return form.admits(window.kernel, window.strides, window.dilations) and (
        form.pad is None or set(pads) == {form.pad}
    )


@check("shifted-window", "SAME pads unevenly where TIDL pads evenly, so that the output has another size")
def same_size(site: CheckSite) -> str | None:
    geometry = window(site)
    meant = (site.out_shape() or ())[1:3]
    if geometry is None or not meant:
        return None
    made = (1, 1) if _is_global(site, geometry) else nominal_plane(site, geometry, site.dims(0)[1:3])
    return None if made == meant else f"TIDL pads it so that its output is {size(made)} instead of {size(meant)}"


@check("average-divisor", "SAME pads its top or left, which TFLite leaves out of the divisor")
def no_start_pads(site: CheckSite) -> str | None:
    geometry = window(site)
    if geometry is None or not any(geometry.begin):
        return None
    return f"TIDL counts its start pads {list(geometry.begin)} in the divisor, and TFLite does not"


@check("pool-shape", "it is none of {forms}; an average over the whole plane is exempt")
def padded_pool_form(site: CheckSite, *, forms: list[Form]) -> str | None:
    geometry = window(site)
    if (
        geometry is None
        or _is_global(site, geometry)
        or any(_admits(form, geometry, nominal_pads(site, geometry)) for form in forms)
    ):
        return None
    return f"it is {site.attr('padding')}, with " + outside_forms(geometry, forms)


@check("substitute-weights", "it has groups, which the importer does not read")
def ungrouped(site: CheckSite) -> str | None:
    channels = site.dims(0)[3:]
    depth = site.dims(1)[3:]
    if channels and depth and channels != depth:
        return f"it has {channels[0] // depth[0]} groups; TIDL takes it for one, which its weights do not fill"
    return None


@check("depthwise-shape", "it has several outputs for each of several input channels")
def unit_multiplier(site: CheckSite) -> str | None:
    channels = site.dims(0)[3:]
    outputs = site.dims(1)[3:]
    if channels > (1,) and outputs > channels:
        return f"its depth multiplier is {outputs[0] // channels[0]}; TIDL takes 1"
    return None


@check("deconv-shape", "it is none of {forms}, where the delegate sees no padding at all")
def tflite_deconv_form(site: CheckSite, *, forms: list[Form]) -> str | None:
    geometry = window(site)
    if geometry is None:
        return None
    pads = (0, 0) if site.profile.is_osrt else nominal_pads(site, geometry)
    if any(_admits(form, geometry, pads) for form in forms):
        return None
    return f"TIDL reads its pads as {list(pads)}, and it has " + outside_forms(geometry, forms)


@check(
    "deconv-result", "it has a bias or a stride of 1, or the delegate, which reads no padding, gives it another size"
)
def tflite_deconv_result(site: CheckSite) -> str | None:
    geometry = window(site)
    bias = site.value(3)
    meant = (site.out_shape() or ())[1:3]
    if site.node.input(3) and (bias is None or bias.any()):
        return "TIDL drops its bias"
    if geometry is None:
        return None
    if geometry.strides == (1, 1):
        return "TIDL runs a TRANSPOSE_CONV of stride 1 as a convolution, with other values"
    made = tuple((n - 1) * s + k for n, s, k in zip(site.dims(2)[1:3], geometry.strides, geometry.kernel, strict=True))
    if site.profile.is_osrt and made != meant:
        return f"TIDL makes its output {size(made)} instead of {size(meant)}"
    return None


class Banned(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """At one stride, kernels whose sides are both above a size, unless a side is excepted or equals the stride."""

    stride: int
    above: int = 0
    unless: int = 0

    def __str__(self) -> str:
        kernels = f"above {self.above}" if self.above else f"other than {self.unless}"
        return f"(kernels {kernels} at stride {self.stride})"


@check("conv-shape", "its strides differ, or it is one of {banned}")
def unbanned_conv(site: CheckSite, *, banned: list[Banned]) -> str | None:
    geometry = window(site)
    if geometry is None:
        return None
    found = f"it has kernel {size(geometry.kernel)} with stride {size(geometry.strides)}"
    if geometry.strides[0] != geometry.strides[1]:
        return f"{found}; TIDL takes equal strides"
    for ban in banned if geometry.kernel != geometry.strides else ():
        if geometry.strides[0] == ban.stride and min(geometry.kernel) > ban.above and ban.unless not in geometry.kernel:
            return f"{found}; TIDL refuses {ban}"
    return None


@check("resize-sampling", "its samples differ from half-pixel ones")
def half_pixel_centers(site: CheckSite) -> str | None:
    before = site.dims(0)[1:3]
    after = (site.out_shape() or ())[1:3]
    axes = [(old, new) for old, new in zip(before, after, strict=False) if old not in (0, 1, new)]
    if not axes or (site.attr("half_pixel_centers") and not site.attr("align_corners")):
        return None
    is_nearest = site.node.op in ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
    if site.attr("align_corners"):
        if is_nearest and not site.attr("half_pixel_centers") and all(new == 2 * old for old, new in axes):
            return None
        return "it has align_corners, and TIDL samples at half pixels instead"
    if is_nearest and all(new % old == 0 for old, new in axes):
        return None
    return "it lacks half_pixel_centers, and TIDL samples at half pixels all the same"
