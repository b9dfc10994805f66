"""All that a compilation needs, worked out from the model: the graph to import, its options, and its frames."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from tidlcheck.analysis.regions import region
from tidlcheck.analysis.shapes import as_onnx_1_14_infers, sweep
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.fixes.deny import deny_list
from tidlcheck.fixes.kit import kit_for
from tidlcheck.fixes.tidy.inputs import InputShapes, pinned
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction, predict
from tidlcheck.targets import Profile
from tidlcheck.toolchain.config.apply import channels_of
from tidlcheck.toolchain.config.calibration import Frames, gather
from tidlcheck.toolchain.files import PathLike
from tidlcheck.toolchain.meta_arch.assume import Answers
from tidlcheck.toolchain.meta_arch.write import MetaArch, describe
from tidlcheck.toolchain.names import with_safe_names


@dataclass(frozen=True)
class Request:
    """What the model cannot say."""

    input_shapes: InputShapes = field(default_factory=dict)
    calibration: Sequence[PathLike] = ()
    mean: Sequence[float] = ()
    scale: Sequence[float] = ()
    """The model gets (frame - mean) * scale. One value serves all channels."""
    bgr: bool = False
    as_float: bool = False
    tools: PathLike | None = None
    answers: Answers = field(default_factory=Answers)


@dataclass(frozen=True)
class Plan:
    graph: Graph
    is_changed: bool
    """Whether the graph must be written, as it is no longer that of the given file."""
    profile: Profile
    request: Request
    frames: Frames
    normalisation: tuple[Sequence[float], Sequence[float]] | None
    """Mean and scale for each channel of each input."""
    meta_arch: MetaArch | None
    notes: Sequence[str]


def make_plan(given: Graph, profile: Profile, request: Request, fix: Callable[[Graph], Graph] | None = None) -> Plan:
    """`fix` gets a detector's backbone alone, after its decoding has been read, and any other model whole."""
    profile = profile.for_format(given.format)
    graph, pins = pinned(given, request.input_shapes)
    notes = [f"The input {pin}." for pin in pins]
    if open_input := next((name for name in graph.inputs if graph.stored[name].shape is None), None):
        raise ModelError(f"the input {open_input!r} is not a tensor of fixed shape")
    renames: dict[str, str] = {}
    meta_arch, is_changed = None, False
    if graph.format == "onnx":
        graph, renames = with_safe_names(graph)
        notes += _renaming_notes(given, renames)
        meta_arch = describe(graph, request.answers, profile.is_osrt, notes)
        graph = meta_arch.graph if meta_arch else graph
        # The runtime infers no shapes for TIDL, and the stand-alone importer reads those that are stored.
        if is_changed := graph is not given or profile.is_osrt:
            graph = kit_for("onnx").as_written(dataclasses.replace(graph, stored=as_onnx_1_14_infers(graph)))
    normalisation = _normalisation(graph, request)
    judged = region(graph, graph.inputs, meta_arch.block.heads, sweep(graph).types) if meta_arch else graph
    if fix is not None:
        graph = judged = fix(judged)
        is_changed = True
    profile = _with_options(judged, _renamed(profile, renames), notes)
    if normalisation and any(normalisation[0]) and not profile.is_osrt:
        # Folded into a Conv that pads, the mean would shift the padding too.
        profile = _with(profile, pre_batchnorm_fold=0)
    frames = gather(request.calibration, graph, {new: old for old, new in renames.items()})
    return Plan(graph, is_changed, profile, request, frames, normalisation, meta_arch, notes)


def _renaming_notes(graph: Graph, renames: Mapping[str, str]) -> list[str]:
    seen = [f"{old!r} is now '{renames[old]}'" for old in (*graph.inputs, *graph.outputs) if old in renames]
    ending = f": {'; '.join(seen)}" if seen else ""
    return [f"The copy of the model has new names where TIDL cannot list the old{ending}."] * bool(renames)


def _with(profile: Profile, **options: object) -> Profile:
    return dataclasses.replace(profile, options=msgspec.structs.replace(profile.options, **options))


def _renamed(profile: Profile, renames: Mapping[str, str]) -> Profile:
    lists = {key: getattr(profile.options, key) for key in ("deny_nodes", "allow_nodes")}
    return _with(profile, **{key: tuple(renames.get(name, name) for name in names) for key, names in lists.items()})


def _faults(prediction: Prediction) -> int:
    return sum(found.severity == "error" for found in prediction.findings)


def _with_options(graph: Graph, profile: Profile, notes: list[str]) -> Profile:
    """An option that costs only speed comes before a deny list, which costs a cut."""
    if profile.options.prequantized is None:
        profile = _with(profile, prequantized=any(node.op == "DequantizeLinear" for node in graph.nodes))
    prediction = predict(graph, profile)
    if _faults(prediction) and profile.options.pre_batchnorm_fold:
        unfolded = _with(profile, pre_batchnorm_fold=0)
        if _faults(better := predict(graph, unfolded)) < _faults(prediction):
            profile, prediction = unfolded, better
            notes.append("Scales and shifts are not folded into the Convs after them, which TIDL gets wrong here.")
    if denied := deny_list(graph, prediction, [profile]):
        notes.append(f"Kept on the CPU, as TIDL fails on them or gets them wrong: {', '.join(denied)}.")
        profile = _with(profile, deny_nodes=denied)
    return profile


def _normalisation(graph: Graph, request: Request) -> tuple[list[float], list[float]] | None:
    if not request.mean and not request.scale:
        return None
    count = sum(channels_of(graph, name) or 1 for name in graph.inputs)
    filled = []
    for flag, values in (("--mean", request.mean or [0.0]), ("--scale", request.scale or [1.0])):
        if len(values) not in (1, count) or not all(map(math.isfinite, values)):
            raise SettingsError(f"{flag} takes one number, or one for each of the {count} channels")
        filled.append([float(value) for value in values] * (count // len(values)))
    return filled[0], filled[1]
