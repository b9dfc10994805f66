"""`job.json`: what the generated script needs to know besides TIDL's options."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from tidlcheck.errors import SettingsError
from tidlcheck.frames.convert import Normalisation
from tidlcheck.frames.inputs import Input
from tidlcheck.frames.loader import Frames, load_frames
from tidlcheck.frames.preprocessing import Preprocessing, preprocessing
from tidlcheck.toolchain.files import read_bytes

JOB = "job.json"


class Conversion(msgspec.Struct, frozen=True):
    """What the loader of frames has worked out for one input, so that `infer.py` can do the same without it."""

    label: str
    channel_axis: int | None
    normalisation: Normalisation | None
    steps_are_pixels: bool
    """Whether an image's bytes are a quantised input's integers, but for their sign."""
    in_network: Normalisation | None
    """The mean and scale that the compiled model applies itself."""


class BoardJob(msgspec.Struct, frozen=True):
    """What `infer.py` needs, and what the compiling script puts into the board's folder."""

    script: str
    conversions: tuple[Conversion, ...]
    """In the order of the inputs."""
    output_labels: dict[str, str]
    """What the user calls the outputs that were renamed."""
    precision: str
    """As `verify --precision` takes it."""
    param_yaml: str


class Job(msgspec.Struct, frozen=True):
    """A compilation behind ONNX Runtime or TFLite. Its paths count from the folder of the file."""

    model: str
    inputs: tuple[Input, ...]
    frames: tuple[str, ...]
    preprocessing: Preprocessing | msgspec.UnsetType = msgspec.UNSET
    """What has been applied to `frames`, and is applied to those that are named to the script."""
    postprocessing: str | None = None
    """The second model, if the post-processing was cut off. It takes the outputs of `model`, or its inputs."""
    ort_optimizer: Literal["on", "off"] = "off"
    failure_messages: tuple[str, ...] = ()
    pc_only_messages: tuple[str, ...] = ()
    board: BoardJob | msgspec.UnsetType = msgspec.UNSET
    mean: tuple[float, ...] | msgspec.UnsetType | None = msgspec.UNSET
    scale: tuple[float, ...] | msgspec.UnsetType | None = msgspec.UNSET
    bgr: bool | msgspec.UnsetType = msgspec.UNSET
    """A job without `preprocessing` has these three, and they are still to be applied to its `frames`."""


def read_job(path: Path) -> Job:
    try:
        return msgspec.json.decode(read_bytes(path).decode("utf-8-sig"), type=Job)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"{path}: is no job of tidlcheck's: {error}") from error


def frames_for_job(path: Path, sources: Sequence[str]) -> Frames:
    """For the script: the frames named to it, or else those of a job whose frames are not prepared."""
    job = read_job(path)
    how = job.preprocessing
    if isinstance(how, msgspec.UnsetType):
        how = preprocessing(mean=job.mean or 0.0, scale=job.scale or 1.0, bgr=bool(job.bgr))
    own = [path.parent / name for name in job.frames]
    return load_frames(sources or own, job.inputs, how, is_calibration=True)
