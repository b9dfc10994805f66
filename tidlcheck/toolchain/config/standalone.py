"""The files of a stand-alone import."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tidlcheck.frames.inputs import Input
from tidlcheck.toolchain.config.apply import size_keys
from tidlcheck.toolchain.config.calibration import has_tidl_layout
from tidlcheck.toolchain.config.plan import CompilePlan
from tidlcheck.toolchain.config.quantization import config_entries
from tidlcheck.toolchain.facts import config_facts
from tidlcheck.toolchain.files import is_safe_name

CONFIG, NETWORK, DESCRIPTOR = "import.cfg", "artifacts/tidl_net.bin", "artifacts/tidl_io_"
META_ARCH = "meta_arch.prototxt"
RAW_FRAMES = "calibration.bin"
_IMAGE_LIST = "calibration.txt"
_RAW, _LIST = 1, 2
_SIZES = ("inWidth", "inHeight", "inNumChannels")


def standalone_files(plan: CompilePlan, model: str, folder: str, tools: str | None) -> dict[str, bytes]:
    """`model`, `folder` and `tools` are the paths under which the importer is to find them."""
    lines = ["# For tidl_model_import.out. A comment needs a line of its own, and '=' a space on each side."]
    for key, value in _entries(plan, model, folder, tools):
        spelt = f'"{value}"' if isinstance(value, str) else " ".join(f"{item:.9g}" for item in np.ravel(value))
        lines.append(f"{key} = {spelt}")
    return {CONFIG: os.fsencode("\n".join(lines) + "\n")}


def write_raw_frames(plan: CompilePlan, path: Path) -> None:
    """One after another, each with its inputs in order. The importer holds every image with its channels first."""
    with path.open("wb") as file:
        for frame in plan.frames:
            for input in plan.feeding.inputs:
                values = frame[input.name]
                if plan.graph.format != "onnx" and values.ndim > 2:
                    values = np.moveaxis(values, -1, -3)
                if takes_pixels(plan):
                    values = np.clip(np.rint(values), 0, 255)
                file.write(values.astype(np.dtype(_raw_type(plan, input)).newbyteorder("<")).tobytes())


def takes_pixels(plan: CompilePlan) -> bool:
    """Whether the network is to take an image's bytes, and apply any mean and scale itself."""
    inputs = plan.feeding.inputs
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or not inputs[0].is_float:
        return False
    if not plan.frames:
        return bool(plan.feeding.in_network) and has_tidl_layout(plan.graph, inputs[0])
    are_normalised = plan.compile_options.preprocessing.changes_values and not plan.feeding.in_network
    return plan.frames.are_images and not are_normalised


def _raw_type(plan: CompilePlan, input: Input) -> str:
    """The importer takes floats for real values and quantises them, and takes bytes as they are."""
    if takes_pixels(plan):
        return "uint8"
    return input.dtype if input.quantization and input.dtype in config_facts().element_types else "float32"


def _entries(
    plan: CompilePlan, model: str, folder: str, tools: str | None
) -> Iterator[tuple[str, str | float | list[int] | list[float]]]:
    facts, graph, options = config_facts(), plan.graph, plan.profile.options
    yield "modelType", facts.words["modelType"][graph.format]
    yield "inputNetFile", model
    yield "outputNetFile", os.path.join(folder, NETWORK)
    yield "outputParamsFile", os.path.join(folder, DESCRIPTOR)
    bits = 32 if plan.compile_options.as_float else plan.profile.target.bits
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
    if not plan.compile_options.as_float:
        yield from config_entries(options)
    if options.prequantized:
        yield "preQuantizedModel", 1
    if options.pre_batchnorm_fold != 1:
        yield "foldPreBnConv2D", options.pre_batchnorm_fold
    if plan.meta_arch is not None:
        yield "metaArchType", plan.meta_arch.type
        yield "metaLayersNamesList", os.path.join(folder, META_ARCH)
    if tools is not None:
        yield from ((key, os.path.join(tools, companion.file)) for key, companion in facts.companions.items())


def _feeding(plan: CompilePlan, folder: str) -> Iterator[tuple[str, str | float | list[int] | list[float]]]:
    types, inputs = config_facts().element_types, plan.feeding.inputs
    if takes_pixels(plan):
        yield "inElementType", types["uint8"]
        yield "inDataFormat", int(not plan.compile_options.preprocessing.bgr)
    else:
        yield "inElementType", [types.get(input.dtype, types["float32"]) for input in inputs]
        yield "addDataConvertToNet", 1
    if takes_pixels(plan) and not plan.frames:
        yield "inFileFormat", _LIST
        yield "inData", os.path.join(folder, _IMAGE_LIST)
    else:
        yield "rawDataInElementType", [types[_raw_type(plan, input)] for input in inputs]
        yield "inFileFormat", _RAW
        yield "inData", os.path.join(folder, RAW_FRAMES)
    if plan.frames:
        yield "numFrames", len(plan.frames)
    if in_network := plan.feeding.in_network:
        yield "inDataNorm", [1] * len(inputs)
        yield "inMean", [value for normalisation in in_network.values() for value in normalisation.mean]
        yield "inScale", [value for normalisation in in_network.values() for value in normalisation.scale]
