"""The options for TIDL that `fix` chose, stored in a model's metadata. TI's own tools do not read them."""

import dataclasses
from typing import Annotated, Any, Literal

import msgspec

from tidlcheck.errors import ModelError
from tidlcheck.graph import Graph, Node
from tidlcheck.target.options import can_set, has_scale_type, has_true_extremes
from tidlcheck.target.profile import Options, Profile

METADATA_KEY = "tidlcheck.options"
_MAX_ITERATIONS = 1000
"""A file is untrusted, and each iteration is a run over all calibration frames."""
_LONGEST_REASON = 200
SCALED_SUFFIX = "/scaled"
"""Ends the name of a tensor whose channels `fix --calibration` has rescaled."""
SWITCHES = ("activation_clipping", "weight_clipping", "bias_calibration", "channel_wise_quantization")
"""The options of accuracy level 9."""
_LONGEST_LIST = 60
_SHOWN_NAMES = 3


class CarriedOptions(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The fields of `Options` that a model can carry. It is stored as JSON, without those that are not set."""

    deny_nodes: tuple[str, ...] = ()
    outputs_16bit: tuple[str, ...] = ()
    params_16bit: tuple[str, ...] = ()
    accuracy_level: Literal[0, 1, 2, 9] | None = None
    calibration_iterations: Annotated[int, msgspec.Meta(ge=1, le=_MAX_ITERATIONS)] | None = None
    quantization_scale_type: Literal[0, 1, 4] | None = None
    activation_clipping: bool | None = None
    weight_clipping: bool | None = None
    bias_calibration: bool | None = None
    channel_wise_quantization: bool | None = None

    @classmethod
    def of(cls, options: Options) -> "CarriedOptions":
        values = {name: getattr(options, name) for name in cls.__struct_fields__}
        if values["quantization_scale_type"] == 3:
            # It only says that the file is quantised already.
            del values["quantization_scale_type"]
        if options.calibration_iterations is not None:
            values["calibration_iterations"] = min(options.calibration_iterations, _MAX_ITERATIONS)
        return cls(**values)

    def as_dict(self) -> dict[str, Any]:
        """Only the options that are set."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value not in (None, ())}

    def describe(self) -> str:
        """In a line. A long list gives only its length, and switches that are all off are summed up."""
        options = self.as_dict()
        has_ranges_only = "accuracy_level" in options and all(options.get(name) is False for name in SWITCHES)
        words = []
        for name, value in options.items():
            if has_ranges_only and name in SWITCHES:
                continue
            if isinstance(value, tuple):
                text = ", ".join(f"'{item}'" for item in value)
                if len(value) > 1 and (len(value) > _SHOWN_NAMES or len(text) > _LONGEST_LIST):
                    text = f"{len(value)} names"
            else:
                text = str(int(value))
            if has_ranges_only and name == "accuracy_level":
                text += " with its switches off"
            words.append(f"{name} = {text}")
        return "; ".join(words)


def carried_by(graph: Graph) -> CarriedOptions:
    """Raises ModelError if the entry is not what `carrying` writes."""
    text = _entry(graph)
    if not text:
        return CarriedOptions()
    try:
        return msgspec.json.decode(text, type=CarriedOptions)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        reason = str(error)[:_LONGEST_REASON]
        raise ModelError(f"its metadata entry {METADATA_KEY!r} cannot be read ({reason}); remove that entry") from error


def carrying(graph: Graph, carried: CarriedOptions) -> Graph:
    """The graph, to be written with these options in place of any that it has. A frozen graph has no room for them."""
    if graph.format == "tensorflow" or carried == carried_by(graph):
        return graph
    text = msgspec.json.encode(carried).decode() if carried.as_dict() else ""
    return dataclasses.replace(graph, new_metadata={**graph.new_metadata, METADATA_KEY: text})


def with_carried(profile: Profile, graph: Graph) -> Profile:
    """The profile with the model's options, but for those that the user has given."""
    carried = applicable_options(profile, graph).as_dict()
    taken = {name: value for name, value in carried.items() if name not in profile.given_options}
    if not taken:
        return profile
    return profile.with_options(**taken)


def applicable_options(profile: Profile, graph: Graph) -> CarriedOptions:
    """The carried options that mean something for this target. The graph may have lost nodes since they were stored."""
    carried = carried_by(graph)
    if not carried.as_dict():
        return carried
    deniable: set[str] = set()
    profile = profile.for_format(graph.format)
    if profile.is_osrt and can_set("deny_nodes", profile) and not profile.options.allow_nodes:
        deniable = {deny_list_name(graph, node) for node in graph.nodes}
    tensors = {*graph.inputs, *graph.producers}
    scale_type = carried.quantization_scale_type
    if scale_type == 4 and (profile.target.device == "tda4vm" or not has_scale_type(scale_type, profile)):
        scale_type = None
    level = carried.accuracy_level
    if level == 2 and not has_true_extremes(profile):
        level = None
    return msgspec.structs.replace(
        carried,
        accuracy_level=level,
        deny_nodes=tuple(name for name in carried.deny_nodes if name and name in deniable),
        outputs_16bit=tuple(name for name in carried.outputs_16bit if name in tensors),
        params_16bit=tuple(name for name in carried.params_16bit if name in tensors),
        quantization_scale_type=scale_type,
    )


def deny_list_name(graph: Graph, node: Node) -> str:
    """What TIDL's deny list calls the node. Empty for an ONNX node that has no name."""
    return node.label if graph.format == "tflite" else node.name


def _entry(graph: Graph) -> str | bytes:
    if METADATA_KEY in graph.new_metadata:
        return graph.new_metadata[METADATA_KEY]
    if graph.native is None:
        return ""
    if graph.format == "onnx":
        return next((entry.value for entry in graph.native.metadata_props if entry.key == METADATA_KEY), "")
    if graph.format == "tflite":
        from tidlcheck.formats.tflite.read import metadata_entry

        return metadata_entry(graph.native.data, METADATA_KEY)
    return ""
