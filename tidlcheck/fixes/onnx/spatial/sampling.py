"""What a fixed Resize computes along each axis, as a matrix."""

import numpy as np

from tidlcheck.fixes.rewrite import Declined, known, require
from tidlcheck.graph import Array, Site, views


def resize_matrices(site: Site) -> dict[int, Array]:
    """A matrix [new length, old length] for each axis that changes."""
    sampling = known(views.sampling(site), "its scales or sizes are computed while the network runs")
    shape, result = known(site.shape()), known(site.out_shape())
    require(sampling.mode in ("nearest", "linear", "cubic"), f"its mode {sampling.mode!r} is not one of ONNX's")
    matrices = {}
    for axis, (old, new, scale) in enumerate(zip(shape, result, _scales(site, sampling), strict=True)):
        region = _region(site, axis) if sampling.coordinates == "tf_crop_and_resize" else (0.0, 1.0)
        if old == new:
            # Runtimes copy such an axis where the specification resamples it.
            require(region == (0.0, 1.0), "it crops an axis without changing its length, where runtimes disagree")
            require(scale == 1 or old == 1, "it scales an axis without changing its length, where runtimes disagree")
            continue
        positions = _positions(sampling.coordinates, old, new, np.float32(scale), region)
        if sampling.mode == "nearest":
            is_early = views.resize_operands(site)[1] is None
            matrices[axis] = _nearest(positions, old, "ceil" if is_early and scale < 1 else sampling.rounding)
        else:
            matrices[axis] = _filtered(site, sampling.mode, positions, old, scale)
    return matrices


def half_pixel_matrix(mode: str, old: int, scale: int) -> Array:
    """The nearest or linear enlargement that TIDL's Resize layer computes."""
    positions = _positions("half_pixel", old, old * scale, np.float32(scale), (0.0, 1.0))
    if mode == "nearest":
        return _nearest(positions, old, "round_prefer_floor")
    return linear_matrix(positions, old)


def linear_matrix(positions: Array, old: int) -> Array:
    return np.asarray(_triangle(np.clip(positions, 0, old - 1)[:, None] - np.arange(old)))


def _scales(site: Site, sampling: views.Sampling) -> tuple[float, ...]:
    policy = site.attr("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch" or not site.ints(3):
        return sampling.scales
    axes = _axes(site)
    common = (min if policy == "not_larger" else max)(sampling.scales[axis] for axis in axes)
    return tuple(common if axis in axes else 1.0 for axis in range(len(sampling.scales)))


def _axes(site: Site) -> list[int]:
    rank = known(site.rank())
    return [axis % rank for axis in site.attr("axes") or range(rank)]


def _region(site: Site, axis: int) -> tuple[float, float]:
    axes = _axes(site)
    roi = known(site.value(1), "its region of interest is not a constant").ravel()
    require(len(roi) == 2 * len(axes), "its region of interest does not match its axes")
    if axis not in axes:
        return 0.0, 1.0
    start, end = float(roi[axes.index(axis)]), float(roi[len(axes) + axes.index(axis)])
    require(0 <= start <= 1 and 0 <= end <= 1, "its region of interest reaches outside the input")
    return start, end


def _positions(coordinates: str, old: int, new: int, scale: np.float32, region: tuple[float, float]) -> Array:
    """Where each output lies in the input. In float32, as runtimes have it, since ties in rounding depend on that."""
    index, half, last = np.arange(new, dtype=np.float32), np.float32(0.5), np.float32(old - 1)
    if coordinates in ("align_corners", "pytorch_half_pixel") and new == 1:
        return index
    match coordinates:
        case "half_pixel" | "pytorch_half_pixel":
            return (index + half) / scale - half
        case "half_pixel_symmetric":
            return np.float32(old / 2 * (1 - new / (float(scale) * old))) + (index + half) / scale - half
        case "tf_half_pixel_for_nn":
            return (index + half) / scale
        case "asymmetric":
            return index / scale
        case "align_corners":
            return index * last / np.float32(new - 1)
        case "tf_crop_and_resize":
            start, end = np.float32(region[0]), np.float32(region[1])
            if new == 1:
                return index + half * (start + end) * last
            return start * last + index * (end - start) * last / np.float32(new - 1)
    raise Declined(f"its coordinate mode {coordinates!r} is not one of ONNX's")


def _nearest(positions: Array, old: int, rounding: str) -> Array:
    exact = positions.astype(np.float64)
    rounded = {
        "floor": np.floor(exact),
        "ceil": np.ceil(exact),
        "round_prefer_floor": np.ceil(exact - 0.5),
        "round_prefer_ceil": np.floor(exact + 0.5),
    }
    require(rounding in rounded, f"its nearest_mode {rounding!r} is not one of ONNX's")
    return np.asarray(np.clip(rounded[rounding], 0, old - 1)[:, None] == np.arange(old), np.float64)


def _filtered(site: Site, mode: str, positions: Array, old: int, scale: float) -> Array:
    narrowing = min(scale, 1.0) if site.attr("antialias") else 1.0
    reach = int(np.ceil((2 if mode == "cubic" else 1) / narrowing))
    cells = np.floor(positions).astype(np.int64)[:, None] + np.arange(-reach, reach + 1)
    distances = (cells - positions.astype(np.float64)[:, None]) * narrowing
    weights = _cubic(distances, site.attr("cubic_coeff_a", -0.75)) if mode == "cubic" else _triangle(distances)
    if site.attr("exclude_outside"):
        weights = weights * ((cells >= 0) & (cells < old))
    matrix = np.zeros((len(positions), old))
    np.add.at(matrix, (np.arange(len(positions))[:, None], np.clip(cells, 0, old - 1)), weights)
    return np.asarray(matrix / matrix.sum(axis=1, keepdims=True))


def _triangle(distances: Array) -> Array:
    return np.asarray(np.maximum(1 - np.abs(distances), 0))


def _cubic(distances: Array, a: float) -> Array:
    d = np.abs(distances)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))
