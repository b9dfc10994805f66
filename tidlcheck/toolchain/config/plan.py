"""All that a compilation needs, worked out from the model: the graph to import, its options, and its frames."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias, TypeVar

import msgspec

from tidlcheck.analysis.input_shapes import InputShapes, pinned
from tidlcheck.analysis.regions import region
from tidlcheck.analysis.shapes import as_onnx_1_14_infers, infer_shapes
from tidlcheck.errors import ModelError, Option, SettingsError
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.driver.deny import deny_list
from tidlcheck.fixes.driver.options import tuned
from tidlcheck.formats.carried import CarriedOptions, applicable_options, carried_by, carrying, with_carried
from tidlcheck.frames.inputs import inputs_of
from tidlcheck.frames.loader import Frames, Source
from tidlcheck.frames.preprocessing import Preprocessing
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction, predict
from tidlcheck.keywords import File
from tidlcheck.quantization.fitness import ENOUGH_FRAMES
from tidlcheck.quantization.hazards import find_hazards
from tidlcheck.target import Profile
from tidlcheck.target.options import can_set, lacking_options
from tidlcheck.target.profile import Options
from tidlcheck.toolchain.config.byte_inputs import plan_byte_inputs
from tidlcheck.toolchain.config.calibration import InputFeeding, calibration_frames, plan_feeding
from tidlcheck.toolchain.config.postprocessing import SecondModel, cut_now, plan_cut
from tidlcheck.toolchain.facts import meta_arch_facts
from tidlcheck.toolchain.meta_arch.assume import DetectorOptions
from tidlcheck.toolchain.meta_arch.check import types_for
from tidlcheck.toolchain.meta_arch.surgery import with_outputs
from tidlcheck.toolchain.meta_arch.write import MetaArch, describe
from tidlcheck.toolchain.names import with_safe_names

_Options = TypeVar("_Options", Options, CarriedOptions)
_NAME_LISTS = ("deny_nodes", "allow_nodes", "outputs_16bit", "params_16bit")


@dataclass(frozen=True)
class CompileOptions:
    """What the user asks of a compilation, beyond the target and its options."""

    input_shapes: InputShapes = field(default_factory=dict)
    calibration: Sequence[Source] = ()
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    as_float: bool = False
    tools: File | None = None
    detector_options: DetectorOptions = field(default_factory=DetectorOptions)
    uint8_input: bool = False
    cut_postprocessing: bool = False


@dataclass(frozen=True)
class CompilePlan:
    """One compilation, from which the writer for each flow makes its files."""

    graph: Graph
    is_changed: bool
    """Whether the graph must be written, as it is no longer that of the given file."""
    profile: Profile
    compile_options: CompileOptions
    frames: Frames
    feeding: InputFeeding
    meta_arch: MetaArch | None
    notes: Sequence[str]
    postprocessing: SecondModel | None
    original_names: Mapping[str, str]
    """What the user calls the tensors that were renamed."""


Fixer: TypeAlias = Callable[[Graph, Profile, Frames], Graph]
"""It gets the calibration frames as that graph takes them."""


def make_plan(
    given: Graph,
    profile: Profile,
    compile_options: CompileOptions,
    fix: Fixer | None = None,
    source: Path | None = None,
) -> CompilePlan:
    """`fix` gets a detector's backbone alone, after its decoding has been read, and any other model whole.

    `source` is the model's file, beside which the post-processing lies if it was cut off.
    """
    # Nothing that we write runs shape inference, so the model is judged with the shapes that it is written with.
    profile = profile.for_format(given.format).with_options(shape_inference=False)
    profile = dataclasses.replace(with_carried(profile, given), is_float=compile_options.as_float)
    _require_known_options(profile)
    graph, pins = pinned(given, compile_options.input_shapes)
    notes = [f"The input {pin}." for pin in pins]
    if open_input := next((name for name in graph.inputs if graph.stored[name].shape is None), None):
        raise ModelError(f"the input {open_input!r} is not a tensor of fixed shape")
    renames: dict[str, str] = {}
    meta_arch, is_changed = None, False
    postprocessing = None
    if graph.format == "onnx":
        if not profile.is_osrt:
            graph = _without_unread_inputs(graph, notes)
        graph, renames = with_safe_names(graph)
        notes += _renaming_notes(given, renames)
        graph = carrying(graph, _renamed_in(carried_by(graph), renames))
        cut = plan_cut(given, source, renames, compile_options.detector_options, notes)
        postprocessing, detector_options = cut.second_model, cut.options
        if compile_options.cut_postprocessing and postprocessing is None:
            if compile_options.detector_options not in (DetectorOptions(), DetectorOptions(detector="none")):
                raise SettingsError(Option("cut_postprocessing"), " leaves no use for the options of a prototxt")
            graph, postprocessing = cut_now(graph, notes)
            detector_options = DetectorOptions(detector="none")
        meta_arch = describe(graph, detector_options, profile, notes, cut.replaced)
        graph = meta_arch.graph if meta_arch else graph
        # The runtime infers no shapes for TIDL, and the stand-alone importer reads those that are stored.
        if is_changed := graph is not given or profile.is_osrt:
            graph = backend_for("onnx").as_written(dataclasses.replace(graph, stored=as_onnx_1_14_infers(graph)))
    elif compile_options.cut_postprocessing:
        raise SettingsError(Option("cut_postprocessing"), " takes ONNX models only")
    original_names = {new: old for old, new in renames.items()}
    inputs = inputs_of(graph, original_names)
    feeding = plan_feeding(graph, inputs, compile_options.preprocessing, profile.is_osrt)
    if compile_options.uint8_input:
        if not profile.is_osrt:
            raise SettingsError(
                Option("uint8_input"), " is for osrt; stand-alone, images are taken as bytes without it"
            )
        graph, feeding = plan_byte_inputs(graph, inputs, compile_options.preprocessing)
        notes.append("The compiled model takes images as uint8, and applies the mean and scale itself.")
    frames = calibration_frames(compile_options.calibration, feeding, compile_options.preprocessing)
    notes += frames.notes
    if 0 < len(frames) < ENOUGH_FRAMES and not compile_options.as_float:
        notes.append(
            f"Too few calibration frames for real use: {len(frames)}, where TI's default is {ENOUGH_FRAMES}. "
            "Ranges from so few clip other inputs; give more, like those that the device will see."
        )
    if compile_options.preprocessing.changes_values and not feeding.in_network:
        notes.append("The mean and scale are no part of the compiled network: the application must apply them.")
    judged = region(graph, graph.inputs, meta_arch.block.heads, infer_shapes(graph).types) if meta_arch else graph
    profile = dataclasses.replace(profile, options=_renamed_in(profile.options, renames))
    if meta_arch is not None:
        # What `fix` chose for the post-processing is void, as the prototxt replaces that.
        kept = applicable_options(profile, judged)
        graph, judged = carrying(graph, kept), carrying(judged, kept)
        lists = (name for name in _NAME_LISTS if hasattr(kept, name) and name not in profile.given_options)
        profile = profile.with_options(**{name: getattr(kept, name) for name in lists})
    if any(any(normalisation.mean) for normalisation in feeding.in_network.values()):
        # Folded into a Conv that pads, the mean would shift the padding too.
        profile = profile.with_options(pre_batchnorm_fold=0)
    if fix is not None:
        own_frames = frames
        if feeding.in_network and not compile_options.uint8_input:
            # The importer will add the mean and scale, which the graph lacks.
            as_given = InputFeeding(inputs, {})
            own_frames = calibration_frames(compile_options.calibration, as_given, compile_options.preprocessing)
        graph = judged = fix(judged, profile, own_frames)
        if meta_arch is not None and profile.is_osrt:
            meta_arch = _around_backbone(meta_arch, judged, notes)
            graph = meta_arch.graph
        is_changed = True
        profile = with_carried(profile, graph)
    if taken := [name for name in carried_by(graph).as_dict() if name not in profile.given_options]:
        notes.append(f"Taken from the options that the model carries: {', '.join(taken)}.")
    profile = _with_optimizer_level(judged, profile, notes)
    profile = _with_options(judged, profile, notes).as_settled()
    return CompilePlan(
        graph, is_changed, profile, compile_options, frames, feeding, meta_arch, notes, postprocessing, original_names
    )


def _around_backbone(meta_arch: MetaArch, backbone: Graph, notes: list[str]) -> MetaArch:
    """The fixed backbone with the detection layer's two outputs. The export's own decoding may not fit it any more."""
    block = meta_arch.block
    graph = with_outputs(backbone, block.heads)
    graph = backend_for("onnx").as_written(dataclasses.replace(graph, stored=as_onnx_1_14_infers(graph)))
    block.fields.framework = meta_arch_facts().two_output_framework
    block.fields.output[:] = graph.outputs
    if graph.outputs != meta_arch.graph.outputs:
        notes.append(
            f"The copy of the model has TIDL's two outputs, {' and '.join(graph.outputs)}, and runs only there."
        )
    return dataclasses.replace(meta_arch, graph=graph, type=types_for(block)[0])


def _without_unread_inputs(graph: Graph, notes: list[str]) -> Graph:
    """The stand-alone importer fails on one when it converts the inputs."""
    unread = [name for name in graph.inputs if not graph.readers(name) and name not in graph.output_set]
    if not unread or len(unread) == len(graph.inputs):
        return graph
    notes.append(f"The copy of the model lacks the inputs that nothing reads: {', '.join(map(repr, unread))}.")
    return dataclasses.replace(graph, inputs=tuple(name for name in graph.inputs if name not in unread))


def _renaming_notes(graph: Graph, renames: Mapping[str, str]) -> list[str]:
    seen = [f"{old!r} is now '{renames[old]}'" for old in (*graph.inputs, *graph.outputs) if old in renames]
    ending = f": {'; '.join(seen)}" if seen else ""
    return [f"The copy of the model has new names where TIDL cannot list the old{ending}."] * bool(renames)


def _renamed_in(options: _Options, renames: Mapping[str, str]) -> _Options:
    lists = {key: getattr(options, key) for key in _NAME_LISTS if hasattr(options, key)}
    renamed = {key: tuple(renames.get(name, name) for name in names) for key, names in lists.items()}
    return msgspec.structs.replace(options, **renamed)


def _faults(prediction: Prediction) -> int:
    return sum(found.severity == "error" for found in prediction.findings)


def _require_known_options(profile: Profile) -> None:
    """TIDL ignores an option that is newer than itself, and the compilation would not be the one asked for."""
    if lacking := lacking_options(profile):
        raise SettingsError("; ".join(lacking.values()))


def _with_optimizer_level(graph: Graph, profile: Profile, notes: list[str]) -> Profile:
    """The artefacts hold the numbers of nodes, so one level must serve for compiling and for running."""
    if graph.format != "onnx" or not profile.is_osrt:
        return profile
    level = profile.options.ort_optimizer or predict(graph, profile).optimizer_level
    if level == "on":
        notes.append(
            "The script compiles with ONNX Runtime's optimiser on, as TI's applications have it. "
            "Leave it on wherever the artefacts run."
        )
    else:
        notes.append(
            "The script compiles with ONNX Runtime's optimiser off, so set ORT_DISABLE_ALL wherever the artefacts run. "
            "TI's applications have it on, and must be changed."
        )
    return profile.with_options(ort_optimizer=level)


def _with_options(graph: Graph, profile: Profile, notes: list[str]) -> Profile:
    """An option that costs only speed comes before a deny list, which costs a cut."""
    if profile.options.prequantized is None:
        is_quantized = any(node.op == "DequantizeLinear" for node in graph.nodes)
        profile = profile.with_options(prequantized=is_quantized and can_set("prequantized", profile))
    prediction = predict(graph, profile)
    if _faults(prediction) and profile.options.pre_batchnorm_fold:
        unfolded = profile.with_options(pre_batchnorm_fold=0)
        if _faults(better := predict(graph, unfolded)) < _faults(prediction):
            profile, prediction = unfolded, better
            notes.append("Scales and shifts are not folded into the Convs after them, which TIDL gets wrong here.")
    changes, _ = tuned(prediction)
    if changes:
        notes.append(f"Set, as the results would be wrong in fixed point: {CarriedOptions(**changes).describe()}.")
        profile = profile.with_options(**changes)
    if can_set("deny_nodes", profile):
        denied = deny_list(graph, (*prediction.findings, *find_hazards(prediction, profile)), [profile])
        if denied:
            notes.append(f"Kept on the CPU, as TIDL fails on them or gets them wrong: {', '.join(denied)}.")
            profile = profile.with_options(deny_nodes=denied)
    return profile
