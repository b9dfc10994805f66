"""The files of a stand-alone import."""

import os
from collections.abc import Iterator

import numpy as np

from tidlcheck.toolchain.config.apply import size_keys
from tidlcheck.toolchain.config.plan import Plan
from tidlcheck.toolchain.facts import config_facts
from tidlcheck.toolchain.files import is_safe_name

CONFIG, NETWORK, DESCRIPTOR = "import.cfg", "artifacts/tidl_net.bin", "artifacts/tidl_io_"
META_ARCH = "meta_arch.prototxt"
_IMAGE_LIST, _RAW_FRAMES = "calibration.txt", "calibration.bin"
_RAW, _LIST = 1, 2
_SIZES = ("inWidth", "inHeight", "inNumChannels")


def image_names(plan: Plan) -> list[str]:
    """The copies have names of our own, which TI's list can hold."""
    return [f"calibration/{at:04}{path.suffix.lower()}" for at, path in enumerate(plan.frames.images)]


def standalone_files(plan: Plan, model: str, folder: str, tools: str | None) -> dict[str, bytes]:
    """`model`, `folder` and `tools` are the paths under which the importer is to find them."""
    lines = ["# For tidl_model_import.out. A comment needs a line of its own, and '=' a space on each side."]
    for key, value in _entries(plan, model, folder, tools):
        spelt = f'"{value}"' if isinstance(value, str) else " ".join(f"{item:.9g}" for item in np.ravel(value))
        lines.append(f"{key} = {spelt}")
    files = {CONFIG: os.fsencode("\n".join(lines) + "\n")}
    if plan.frames.images:
        files[_IMAGE_LIST] = os.fsencode("".join(f"{os.path.join(folder, name)} 0\n" for name in image_names(plan)))
    elif plan.frames.arrays:
        # The importer holds every image with its channels first.
        moves = plan.graph.format != "onnx"
        arrays = (np.moveaxis(a, -1, 1) if moves and a.ndim > 2 else a for frame in plan.frames.arrays for a in frame)
        files[_RAW_FRAMES] = b"".join(array.astype("<f4").tobytes() for array in arrays)
    return files


def _entries(
    plan: Plan, model: str, folder: str, tools: str | None
) -> Iterator[tuple[str, str | float | list[int] | list[float]]]:
    facts, graph, options = config_facts(), plan.graph, plan.profile.options
    yield "modelType", facts.words["modelType"][graph.format]
    yield "inputNetFile", model
    yield "outputNetFile", os.path.join(folder, NETWORK)
    yield "outputParamsFile", os.path.join(folder, DESCRIPTOR)
    bits = 32 if plan.request.as_float else plan.profile.target.bits
    yield "numParamBits", bits
    yield "numFeatureBits", bits
    # Left out, the lists are the graph's own.
    for key, names in (
        ("inDataNamesList", graph.inputs),
        ("outDataNamesList", () if plan.meta_arch else graph.outputs),
    ):
        if names and all(map(is_safe_name, names)):
            yield key, ",".join(dict.fromkeys(names))
    shapes = [graph.stored[name].shape or () for name in graph.inputs]
    sizes = [dict(zip(size_keys(graph.format, len(shape)), shape, strict=False)) for shape in shapes]
    for key in (*_SIZES, "inDIM2", "inDIM1", "numBatches"):
        values = [size.get(key, 1) for size in sizes]
        if key in _SIZES or set(values) != {1}:
            yield key, values
    yield from _feeding(plan, folder)
    if options.prequantized:
        yield "preQuantizedModel", 1
    if options.pre_batchnorm_fold != 1:
        yield "foldPreBnConv2D", options.pre_batchnorm_fold
    if plan.meta_arch is not None:
        yield "metaArchType", plan.meta_arch.type
        yield "metaLayersNamesList", os.path.join(folder, META_ARCH)
    if tools is not None:
        yield from ((key, os.path.join(tools, companion.file)) for key, companion in facts.companions.items())


def _feeding(plan: Plan, folder: str) -> Iterator[tuple[str, str | float | list[int] | list[float]]]:
    types, graph, count = config_facts().element_types, plan.graph, len(plan.graph.inputs)
    is_image = count == 1 and len(graph.stored[graph.inputs[0]].dims or ()) == 4 and not plan.frames.arrays
    if is_image and (plan.frames.images or plan.normalisation):
        yield "inElementType", types["uint8"]
        yield "inDataFormat", int(not plan.request.bgr)
        yield "inFileFormat", _LIST
        yield "inData", os.path.join(folder, _IMAGE_LIST)
    else:
        yield "inElementType", [types.get(graph.stored[name].dtype or "", types["float32"]) for name in graph.inputs]
        yield "rawDataInElementType", [types["float32"]] * count
        yield "addDataConvertToNet", 1
        yield "inFileFormat", _RAW
        yield "inData", os.path.join(folder, _RAW_FRAMES)
    if plan.frames:
        yield "numFrames", len(plan.frames)
    if plan.normalisation is not None:
        yield "inDataNorm", [1] * count
        yield "inMean", list(plan.normalisation[0])
        yield "inScale", list(plan.normalisation[1])
