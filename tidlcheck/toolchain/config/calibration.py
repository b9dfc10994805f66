"""The frames of a compilation, and whether their mean and scale go into the frames or into the network."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.errors import Option, SettingsError
from tidlcheck.frames.convert import Normalisation, normalisations
from tidlcheck.frames.inputs import Input
from tidlcheck.frames.loader import Frames, Source, load_frames
from tidlcheck.frames.preprocessing import Preprocessing
from tidlcheck.frames.seeded import CannotSeed, seeded_frame
from tidlcheck.graph import Graph
from tidlcheck.toolchain.config.apply import channels_of
from tidlcheck.toolchain.config.job import JOB, read_job


@dataclass(frozen=True)
class InputFeeding:
    """How a compiled network gets its inputs."""

    inputs: Sequence[Input]
    in_network: Mapping[str, Normalisation]
    """By input: the mean and scale that are built into the network. The frames then lack them."""

    def left_of(self, how: Preprocessing) -> Preprocessing:
        """What is done to the frames, and not by the network."""
        if not self.in_network:
            return how
        return dataclasses.replace(how, mean=(0.0,), scale=(1.0,))


def plan_feeding(graph: Graph, inputs: Sequence[Input], how: Preprocessing, is_osrt: bool) -> InputFeeding:
    wanted = normalisations(inputs, how)
    # The importer normalises every input or none.
    if is_osrt or len(wanted) < len(inputs):
        return InputFeeding(inputs, {})
    in_network = {}
    for input in inputs:
        mean, scale = wanted[input.name].mean, wanted[input.name].scale
        is_uniform = len(set(mean)) == len(set(scale)) == 1
        if not input.is_float or not (is_uniform or has_tidl_layout(graph, input)):
            return InputFeeding(inputs, {})
        if is_uniform:
            channels = channels_of(graph, input.name) or 1
            mean, scale = mean[:1] * channels, scale[:1] * channels
        in_network[input.name] = Normalisation(mean, scale)
    return InputFeeding(inputs, in_network)


def has_tidl_layout(graph: Graph, input: Input) -> bool:
    """Whether the input has its channels where the importer looks for them in this format."""
    return input.channel_axis == len(input.shape) - (3 if graph.format == "onnx" else 1)


def calibration_frames(sources: Sequence[Source], feeding: InputFeeding, how: Preprocessing) -> Frames:
    if not sources:
        return Frames()
    how = feeding.left_of(how)
    return load_frames(sources, feeding.inputs, how, is_calibration=True, leave_out=_frames_of_jobs(sources))


def _frames_of_jobs(sources: Sequence[Source]) -> list[Path]:
    """A job inside a folder of frames holds pre-processed copies of them, which must not be taken again."""
    copies = []
    for source in sources:
        if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):
            continue
        for path in Path(source).rglob(JOB):
            with suppress(SettingsError):  # Another program's file of that name.
                copies += [path.parent / name for name in read_job(path).frames]
    return copies


def random_frames(graph: Graph) -> Frames:
    """Enough to see whether an import goes through. The ranges that come of them mean nothing."""
    types = infer_any_shapes(graph).types
    try:
        frames = [seeded_frame(graph, types, "unit", seed) for seed in range(2)]
    except CannotSeed as error:
        raise SettingsError(f"no random frames can be made, as {error.reason}; give ", Option("calibration")) from error
    return load_frames(frames, graph, Preprocessing(is_stated=True))
