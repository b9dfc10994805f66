"""The options for calibration and mixed precision, to and from the spelling of each flow."""

from collections.abc import Iterator, Mapping
from typing import Any

from tidlcheck.errors import SettingsError
from tidlcheck.target.profile import Options
from tidlcheck.toolchain.files import is_safe_name, split_names

ADVANCED = "advanced_options:"
CUSTOM_LEVEL = 9
SWITCHES = {"activation_clipping": 1, "weight_clipping": 2, "bias_calibration": 4, "channel_wise_quantization": 8}
"""Those of accuracy level 9, each with its bit in the stand-alone importer's calibrationOption."""
RUNTIME_LISTS = {
    "outputs_16bit": ADVANCED + "output_feature_16bit_names_list",
    "params_16bit": ADVANCED + "params_16bit_names_list",
}
_CONFIG_LISTS = {"outputs_16bit": "outputFeature16bitNamesList", "params_16bit": "params16bitNamesList"}
_CALIBRATION_OPTIONS = {0: 64, 1: 7, 2: 132}
"""By accuracy level."""
_STYLES = {0: 2, 1: 3, 3: 5, 4: 6}
"""quantizationStyle, by scale type."""


def switch_is_on(options: Options, name: str) -> bool:
    """At level 9, all but channel_wise_quantization are on by default."""
    chosen: bool | None = getattr(options, name)
    if chosen is None:
        return name != "channel_wise_quantization"
    return chosen


def runtime_options(options: Options) -> Iterator[tuple[str, int | str]]:
    yield "accuracy_level", 1 if options.accuracy_level is None else options.accuracy_level
    for name in ("calibration_iterations", "quantization_scale_type", *SWITCHES):
        if getattr(options, name) is not None:
            yield ADVANCED + name, int(getattr(options, name))
    for name, key in RUNTIME_LISTS.items():
        if getattr(options, name):
            yield key, _listed(getattr(options, name))


def config_entries(options: Options) -> Iterator[tuple[str, int | str]]:
    """Without an accuracy level, the stand-alone importer keeps its default, which finds ranges and no more."""
    if options.accuracy_level == CUSTOM_LEVEL:
        yield "calibrationOption", sum(bit for name, bit in SWITCHES.items() if switch_is_on(options, name))
    elif options.accuracy_level is not None:
        yield "calibrationOption", _CALIBRATION_OPTIONS[options.accuracy_level]
    if options.calibration_iterations is not None:
        yield "biasCalibrationIterations", options.calibration_iterations
    if options.quantization_scale_type is not None:
        yield "quantizationStyle", _STYLES[options.quantization_scale_type]
    for name, key in _CONFIG_LISTS.items():
        if getattr(options, name):
            yield key, _listed(getattr(options, name))


def options_in_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Options` that the values of a stand-alone config stand for."""
    bits = values.get("calibrationOption", 0)
    levels = {number: level for level, number in _CALIBRATION_OPTIONS.items()}
    scale_types = {style: scale_type for scale_type, style in _STYLES.items()}
    iterations = values.get("biasCalibrationIterations", -1)
    options: dict[str, Any] = {
        "accuracy_level": levels.get(bits, CUSTOM_LEVEL) if bits else None,
        "calibration_iterations": iterations if iterations > 0 else None,
        "quantization_scale_type": scale_types.get(values.get("quantizationStyle", -1)),
    }
    options.update((name, bool(bits & bit)) for name, bit in SWITCHES.items())
    options.update((name, tuple(split_names(values.get(key, "")))) for name, key in _CONFIG_LISTS.items())
    return options


def _listed(names: tuple[str, ...]) -> str:
    for name in names:
        if not is_safe_name(name):
            raise SettingsError(f"TIDL's lists of 16-bit layers cannot hold {name!r}")
    return ",".join(names)
