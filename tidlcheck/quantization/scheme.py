"""TI's options for quantisation, resolved to the switches that the arithmetic looks at."""

from dataclasses import dataclass

from tidlcheck.errors import SettingsError
from tidlcheck.target import Profile

_DEFAULT_LEVEL = 1
_DEFAULT_PASSES = 50
_CUSTOM_LEVEL = 9


@dataclass(frozen=True)
class Scheme:
    """How a network is calibrated and quantised."""

    device: str = "tda4vm"
    bits: int = 8
    passes: int = 1
    """Runs over all frames in fixed point, after the one in float."""
    power_of_two: bool = False
    """Scale type 1."""
    asymmetric: bool = False
    """Scale type 4."""
    clips_activations: bool = False
    clips_weights: bool = False
    calibrates_biases: bool = False
    per_channel_depthwise: bool = False
    guards_biases: bool = True
    """Whether scales are lowered so that biases fit. Accuracy level 0 turns this off."""
    true_extremes: bool = False
    """Whether a range is the extreme over all frames, and not the mean of each frame's extremes."""
    outputs_16bit: tuple[str, ...] = ()
    params_16bit: tuple[str, ...] = ()
    prequantized: bool = False


def scheme_of(profile: Profile, prequantized: bool = False) -> Scheme:
    """An option that is not given is as `config` writes it: level 1 in osrt, and plain ranges stand-alone."""
    options, target = profile.options, profile.target
    scale_type = options.quantization_scale_type or 0
    if scale_type == 3:
        raise SettingsError(
            "quantization_scale_type 3 keeps a quantised TFLite file's own scales; run that file instead"
        )
    if scale_type == 4 and target.device == "tda4vm":
        raise SettingsError("TDA4VM has no quantization_scale_type 4; use 0 or 1")
    level: int | None = options.accuracy_level
    if level is None and profile.is_osrt:
        level = _DEFAULT_LEVEL

    def switch(chosen: bool | None, levels: tuple[int, ...]) -> bool:
        if level == _CUSTOM_LEVEL:
            return chosen is not False
        return level in levels

    is_symmetric = scale_type != 4
    calibrates_biases = switch(options.bias_calibration, (1, 2))
    if not is_symmetric and profile.is_osrt and level != 2:
        calibrates_biases = options.bias_calibration is not False
    makes_one_pass = not profile.is_osrt and level in (None, 0)
    return Scheme(
        device=target.device,
        bits=target.bits,
        passes=options.calibration_iterations or (1 if makes_one_pass else _DEFAULT_PASSES),
        power_of_two=scale_type == 1,
        asymmetric=not is_symmetric,
        clips_activations=is_symmetric and switch(options.activation_clipping, (1,)),
        clips_weights=is_symmetric and switch(options.weight_clipping, (1,)),
        calibrates_biases=calibrates_biases,
        per_channel_depthwise=is_symmetric and level == _CUSTOM_LEVEL and bool(options.channel_wise_quantization),
        guards_biases=level != 0 or not is_symmetric,
        true_extremes=level == 2,
        outputs_16bit=options.outputs_16bit,
        params_16bit=options.params_16bit,
        prequantized=prequantized,
    )
