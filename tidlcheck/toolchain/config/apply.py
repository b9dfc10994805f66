"""A config against its model, and the graph and the options that the importer then works with."""

import dataclasses
import difflib
from collections.abc import Sequence

import msgspec

from tidlcheck.analysis.regions import region
from tidlcheck.graph import UNKNOWN, Format, Graph, Shape, TensorType, Types, format_shape
from tidlcheck.target import Profile
from tidlcheck.toolchain.config.normalisation import check_folded_mean
from tidlcheck.toolchain.config.output_types import CONVERTS_INPUTS, CONVERTS_OUTPUTS, check_output_types
from tidlcheck.toolchain.config.parse import Config
from tidlcheck.toolchain.config.quantization import options_in_config
from tidlcheck.toolchain.facts import config_facts
from tidlcheck.toolchain.files import split_names

_SIZES = ("inNumChannels", "inHeight", "inWidth")
_NAME_LISTS = ("inDataNamesList", "outDataNamesList", "outputFeature16bitNamesList", "params16bitNamesList")


def size_keys(format: Format, rank: int) -> Sequence[str]:
    """The key of each dim. ONNX shapes fill the importer's six from the right; the others have their channels last."""
    if format == "onnx":
        return ("numBatches", "inDIM1", "inDIM2", *_SIZES)[-rank:] if rank else ()
    keys = ("inHeight", "inWidth", "inNumChannels") if rank > 2 else ("inWidth",)
    return ("numBatches", "inDIM1", "inDIM2")[: max(rank - len(keys), 0)] + keys[: rank or 0]


def profile_under(config: Config, profile: Profile) -> Profile:
    values = config.values
    is_wide = max(values.get("numParamBits", 8), values.get("numFeatureBits", 8)) > 8
    fold = values.get("foldPreBnConv2D")
    options = msgspec.structs.replace(
        profile.options,
        pre_batchnorm_fold=fold if fold in (0, 2) else 1,
        prequantized=bool(values.get("preQuantizedModel")),
        **options_in_config(values),
    )
    target = msgspec.structs.replace(profile.target, flow="standalone", bits=16 if is_wide else 8)
    is_float = 32 in (values.get("numParamBits"), values.get("numFeatureBits"))
    return dataclasses.replace(
        profile.as_settled(), target=target, options=options, flow_is_chosen=True, is_float=is_float
    )


def check_model_type(config: Config, graph: Graph) -> None:
    numbers = config_facts().words["modelType"]
    if (given := config.values.get("modelType", numbers["caffe"])) != numbers[graph.format]:
        meaning = next((f" ({word})" for word, number in numbers.items() if number == given), "")
        state = f"is {given}" if "modelType" in config.values else f"is not set, and so {given}"
        message = f"modelType {state}{meaning}, but the model needs {numbers[graph.format]} ({graph.format})"
        config.report("model-type", "fails", config.lines.get("modelType"), message)


def graph_under(config: Config, graph: Graph, types: Types, heads: Sequence[str] = ()) -> Graph:
    """With the config's cuts and sizes, as far as they make sense. `heads` are those of a meta-architecture file."""
    inputs, outputs, *_ = (_names(config, key, graph) for key in _NAME_LISTS)
    outputs = [*outputs, *heads]
    if (inputs and inputs != list(graph.inputs)) or (outputs and outputs != list(graph.outputs)):
        graph = region(graph, inputs or graph.inputs, outputs or graph.outputs, types)
    for name in (name for name in graph.inputs if inputs and name not in inputs and graph.readers(name)):
        message = f"inDataNamesList lacks '{name}', which the outputs need"
        config.report("config-name", "fails", config.lines["inDataNamesList"], message)
    sized = {name: _sized(config, graph, at, name) for at, name in enumerate(graph.inputs)}
    graph = dataclasses.replace(graph, stored={**graph.stored, **sized})
    _check_normalisation(config, graph)
    check_folded_mean(config, graph, types)
    return graph


def _names(config: Config, key: str, graph: Graph) -> list[str]:
    names = split_names(config.values.get(key, ""))
    tensors = [*graph.inputs, *graph.producers]
    outputs_of = {node.name: node.output for node in graph.nodes}
    absent = [name for name in names if name not in tensors]
    for name in absent:
        near = [outputs_of[name]] if name in outputs_of else difflib.get_close_matches(name, tensors, 1, 0.7)
        message = f"{key} names '{name}', which is no tensor of the model"
        message += "".join(f"; did you mean '{other}'?" for other in near)
        config.report("config-name", "fails" if key.endswith("DataNamesList") else "wrong", config.lines[key], message)
    return [] if absent else names


def _sized(config: Config, graph: Graph, at: int, name: str) -> TensorType:
    stored = graph.stored.get(name, UNKNOWN)
    keys = size_keys(graph.format, len(stored.dims) if stored.dims is not None else 4)
    dims = stored.dims if stored.dims is not None else (None,) * 4
    listed = {key: config.values.get(key, [])[at : at + 1] for key in (*keys, *_SIZES)}
    given = {key: sizes[0] for key, sizes in listed.items() if sizes and sizes[0] > 0}
    line = min((config.lines[key] for key in given), default=None)
    if missing := [key for key in _SIZES if key not in given]:
        if graph.format != "onnx":
            message = f"{', '.join(missing)} must be given for the input '{name}' of a {graph.format} model"
            config.report("config-size", "fails", line, message)
        elif len(missing) < len(_SIZES):
            is_lost = any(key in given and given[key] != dim for key, dim in zip(keys, dims, strict=False))
            message = f"without {' and '.join(missing)}, the other sizes of the input '{name}' are dropped"
            config.report("config-size", "wrong" if is_lost else "note", line, message)
        return stored
    if graph.format == "onnx" and len(dims) == 4:
        given["inDIM2"] = given.get("inDIM2", 1) * ([*config.values.get("numBatches", [])[at:], 1][0])
    shape: Shape = tuple(given.get(key, 1) for key in keys)
    if len(shape) != len(dims):
        return stored
    has_spare = any(given[key] != 1 for key in _SIZES if key not in keys)
    if has_spare or any(isinstance(dim, int) and 0 < dim != size for dim, size in zip(dims, shape, strict=True)):
        sizes = ", ".join(f"{key} = {given[key]}" for key in reversed(_SIZES))
        message = f"{sizes} make the input '{name}' {format_shape(shape)}, and the model has {format_shape(dims)}"
        config.report("config-size", "wrong", line, message)
        return stored
    return TensorType(stored.dtype, shape)


def channels_of(graph: Graph, name: str) -> int | None:
    shape = graph.stored.get(name, UNKNOWN).shape
    keys = size_keys(graph.format, len(shape or ()))
    return None if shape is None else dict(zip(keys, shape, strict=False)).get("inNumChannels", 1)


def _check_normalisation(config: Config, graph: Graph) -> None:
    channels = [channels_of(graph, name) for name in graph.inputs]
    if not config.values.get("inDataNorm", [0])[0] or None in channels:
        return
    needed = sum(filter(None, channels))
    for key in ("inMean", "inScale"):
        count = len(config.values.get(key, ()))
        if count < needed and (count or key == "inScale"):
            message = f"{key} has {count} values for {needed} channels, and the rest are taken as 0"
            config.report("config-size", "wrong", config.lines.get(key, config.lines["inDataNorm"]), message)


def check_data_conversion(config: Config, graph: Graph, profile: Profile) -> None:
    values = config.values
    converts = values.get("addDataConvertToNet", 0)
    if converts & CONVERTS_INPUTS:
        read = {name for node in graph.live_nodes for name in node.reads} | graph.output_set
        for name in graph.inputs:
            if name not in read:
                message = f"addDataConvertToNet is {converts}, with which the import fails, as nothing reads '{name}'"
                help = "Take that input out of the model, or set addDataConvertToNet to 0."
                config.report("config-value", "fails", config.lines["addDataConvertToNet"], message, help)
    if converts & CONVERTS_OUTPUTS or profile.is_float or values.get("metaArchType", -1) != -1:
        return
    # A type is forced only on an output that the config names.
    names = split_names(values.get("outDataNamesList", ""))
    dtypes = {number: dtype for dtype, number in config_facts().element_types.items()}
    forced = {}
    key = "outElementType"
    if graph.format == "onnx" and values.get("inElementType", [0])[0] == -1:
        forced = dict.fromkeys(names, f"int{profile.target.bits}")
        key = "inElementType"
    for name, number in zip(names, values.get("outElementType", ()), strict=False):
        if number in dtypes:
            forced[name] = dtypes[number]
            key = "outElementType"
    forced = {name: dtype for name, dtype in forced.items() if not graph.readers(name)}
    if forced:
        cause = f"line {config.lines[key]}: {key} is {' '.join(map(str, values[key]))} and nothing converts the outputs"
        help = f"Set addDataConvertToNet to {converts | CONVERTS_OUTPUTS}, or leave {key} out."
        config.findings += check_output_types(graph, forced, profile, cause, help)
