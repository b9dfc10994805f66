"""The one declaration of each setting: a key of the settings file, a Python keyword and a flag, all of one name.

A line here gives the type that mypy and editors see, the values that are accepted, and the text of `--help` and
`help()`. None always means "not given". The command line reads this module at every start, so it imports little.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypedDict, get_args, get_origin

File: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]
"""A list, or TI's comma-separated text."""
Numbers: TypeAlias = float | Iterable[float]
Releases: TypeAlias = str | float | Sequence[str | float]
CodesByNode: TypeAlias = Mapping[str, Sequence[str]] | Sequence[str]
Anchors: TypeAlias = Sequence[Sequence[tuple[float, float]]]
FailOn: TypeAlias = Literal["error", "fallback", "warning"]
DetectorFamily: TypeAlias = Literal["yolov3", "yolov5", "yolov7", "yolox", "yolov8", "ssd", "retinanet", "none"]


class Help(NamedTuple):
    """What a keyword means, and the word that stands for its value in `--help`."""

    text: str
    metavar: str | None = None


class ReleaseKeywords(TypedDict, total=False):
    """Apart from the rest of the target, because `lint_releases` has another default for it."""

    release: Annotated[
        Releases | None,
        Help("TIDL's release, such as 9.2 or 09_02_09_00; a list; or all (default: 11.2, if it has the device)"),
    ]


class DeviceKeywords(TypedDict, total=False):
    """The chip, and how the model gets onto it."""

    device: Annotated[
        str | None, Help("such as tda4vm (default), am68a, am69a, am62a or am67a, under any of its names")
    ]
    flow: Annotated[
        Literal["osrt", "standalone"] | None,
        Help(
            "osrt is TI's open-source runtimes, ONNX Runtime and TFLite (default); "
            "standalone is tidl_model_import.out (default for TensorFlow)"
        ),
    ]
    bits: Annotated[Literal[8, 16] | None, Help("the width of the accelerator's integers (default: 8)")]


class FileKeywords(TypedDict, total=False):
    """The files that settings and rules are read from."""

    config: Annotated[
        File | Literal[False] | None,
        Help("the settings file (default: the nearest tidlcheck.toml or [tool.tidlcheck])", "FILE"),
    ]
    rules: Annotated[File | None, Help("a rule table of your own, laid over the release's", "FILE")]


class GateKeywords(TypedDict, total=False):
    """What keeps a model from passing."""

    fail_on: Annotated[FailOn | None, Help("the least severity that does not pass (default: fallback)")]
    ignore: Annotated[Names | None, Help("codes or names of findings that do not keep a model from passing", "CODES")]
    ignore_nodes: Annotated[CodesByNode | None, Help("nodes whose findings are ignored, or the codes for each node")]
    require_verified: Annotated[
        bool | None, Help("fail if a changed model could not be run against the original (default: yes)")
    ]


class ImporterKeywords(TypedDict, total=False):
    """How the user runs TI's importer."""

    deny_types: Annotated[Names | None, Help("as deny_list:layer_type, comma-separated", "OPS")]
    deny_nodes: Annotated[Names | None, Help("as deny_list:layer_name", "NAMES")]
    allow_nodes: Annotated[Names | None, Help("as allow_list:layer_name", "NAMES")]
    max_num_subgraphs: Annotated[int | None, Help("as TI's option (default: 16)", "N")]
    max_num_subgraph_nodes: Annotated[int | None, Help("as TI's option (default: 864; pre-quantised, 2048)", "N")]
    pre_batchnorm_fold: Annotated[Literal[0, 1, 2] | None, Help("as TI's option (default: 1)")]
    prequantized: Annotated[bool | None, Help("as prequantized_model (default: on if the model has Q/DQ nodes)")]
    shape_inference: Annotated[
        bool | None, Help("you run ONNX's shape inference before compiling (default: the stored shapes are judged)")
    ]
    ort_optimizer: Annotated[
        Literal["on", "off"] | None,
        Help("ONNX Runtime's optimiser, when compiling and on the board (default: a pass must hold both ways)"),
    ]


class QuantizationKeywords(TypedDict, total=False):
    """The importer's options for calibration and mixed precision."""

    accuracy_level: Annotated[
        Literal[0, 1, 2, 9] | None, Help("TI's level of calibration (default: 1; stand-alone, ranges only)")
    ]
    calibration_iterations: Annotated[
        int | None, Help("as TI's option (default: 50; stand-alone, 1 for ranges only)", "N")
    ]
    quantization_scale_type: Annotated[Literal[0, 1, 3, 4] | None, Help("as TI's option (default: 0)")]
    outputs_16bit: Annotated[Names | None, Help("as output_feature_16bit_names_list", "NAMES")]
    params_16bit: Annotated[Names | None, Help("as params_16bit_names_list", "NAMES")]
    activation_clipping: Annotated[bool | None, Help("for accuracy level 9")]
    weight_clipping: Annotated[bool | None, Help("for accuracy level 9")]
    bias_calibration: Annotated[bool | None, Help("for accuracy level 9")]
    channel_wise_quantization: Annotated[bool | None, Help("for accuracy level 9")]


class PreprocessingKeywords(TypedDict, total=False):
    """How images and arrays become a model's values. These are not keys of the settings file."""

    mean: Annotated[
        Numbers | None,
        Help("the model gets (frame - mean) x scale, with images as 0 to 255; one, or one a channel", "M,..."),
    ]
    scale: Annotated[Numbers | None, Help("such as 1/255, or 1 for a model that takes 0 to 255", "S,...")]
    std: Annotated[Numbers | None, Help("divide by this, in place of the scale", "D,...")]
    bgr: Annotated[bool | None, Help("feed images with blue first; the mean and scale are then in that order")]
    resize: Annotated[Literal["stretch", "crop", "letterbox"] | None, Help("of images (default: stretch)")]
    allow_nan: Annotated[bool | None, Help("take frames that hold NaN, and calibrate on infinities")]


class DetectorKeywords(TypedDict, total=False):
    """How a detector's heads are decoded. These are not keys of the settings file."""

    detector: Annotated[DetectorFamily | None, Help("how to decode raw heads; none writes no prototxt")]
    anchors: Annotated[Anchors | None, Help("in pixels, for each level from the largest", "'W,H W,H; ...'")]
    score_threshold: Annotated[float | None, Help("default: the graph's, or 0.3", "X")]
    iou_threshold: Annotated[float | None, Help("default: the graph's, or 0.45", "X")]
    max_detections: Annotated[int | None, Help("default: the graph's, or 200", "N")]
    background: Annotated[int | None, Help("default: the graph's; else 0 after a softmax, and -1 for none", "CLASS")]


class BoardKeywords(TypedDict, total=False):
    """What the compiled model takes and gives. These are not keys of the settings file."""

    uint8_input: Annotated[bool | None, Help("for osrt: take images as uint8, with the mean and scale in the model")]
    cut_postprocessing: Annotated[
        bool | None, Help("run a detector's post-processing on the CPU as a second model, and write no prototxt")
    ]


class TargetKeywords(DeviceKeywords, ReleaseKeywords, FileKeywords):
    """What it takes to choose the rule tables."""


class AnyReleaseKeywords(DeviceKeywords, FileKeywords, GateKeywords, ImporterKeywords, QuantizationKeywords):
    """Every setting but `release`."""


class SettingKeywords(ReleaseKeywords, AnyReleaseKeywords):
    """Every setting."""


class FrameKeywords(PreprocessingKeywords, SettingKeywords):
    """For a function that takes frames."""


class CompileKeywords(BoardKeywords, DetectorKeywords, FrameKeywords):
    """For a function that prepares a compilation."""


class Keyword(NamedTuple):
    """One line of the declarations above."""

    name: str
    type: Any
    help: Help

    def is_a(self, kind: Any) -> bool:
        return bool(self.type == kind | None)

    @property
    def choices(self) -> tuple[Any, ...]:
        """Its values, where they are listed."""
        first = get_args(self.type)[0]
        return get_args(first) if get_origin(first) is Literal else ()


def keywords_of(group: type) -> dict[str, Keyword]:
    """The keywords of one of the classes above, by name."""
    return {name: Keyword(name, *get_args(hint)) for name, hint in group.__annotations__.items()}


def pick(group: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values that are given for the keywords of one of the classes above."""
    return {name: given[name] for name in group.__annotations__ if given.get(name) is not None}
