"""The settings of TIDL's calibration that are worth trying."""

from collections.abc import Iterator
from typing import Any

import msgspec

from tidlcheck.formats.carried import SWITCHES
from tidlcheck.target.options import has_true_extremes
from tidlcheck.target.profile import Options, Profile

_CUSTOM_LEVEL = 9
_PLAIN: dict[str, Any] = {
    "accuracy_level": _CUSTOM_LEVEL,
    "calibration_iterations": 1,
    **dict.fromkeys(SWITCHES, False),
}
_LEAST_BIAS_ITERATIONS = 10
"""Each moves a bias by a twentieth of its error, so fewer do next to nothing."""


def changed(profile: Profile, options: Options, **changes: Any) -> Options:
    """What the user has set stays as it is."""
    allowed = {name: value for name, value in changes.items() if name not in profile.given_options}
    options = msgspec.structs.replace(options, **allowed)
    if options.accuracy_level == _CUSTOM_LEVEL:
        return options
    # The switches mean nothing at the other levels.
    return msgspec.structs.replace(options, **{name: None for name in SWITCHES if name not in profile.given_options})


def plain(profile: Profile, options: Options) -> Options:
    """Ranges only, in one pass. TIDL then keeps the weights and biases as they are, and its result is the steadiest."""
    return changed(profile, options, **_PLAIN)


def with_true_extremes(profile: Profile, options: Options) -> Options:
    """The options as they are, for a release that lacks this level."""
    if not has_true_extremes(profile):
        return options
    return changed(profile, options, accuracy_level=2, calibration_iterations=1)


def other_scale_types(profile: Profile, options: Options, is_rescaled: bool) -> Iterator[Options]:
    if profile.target.device != "tda4vm":
        yield changed(profile, options, quantization_scale_type=4)
    if not is_rescaled:
        yield changed(profile, options, quantization_scale_type=1)
        yield changed(profile, plain(profile, options), channel_wise_quantization=True)


def with_clipping(profile: Profile, options: Options, is_rescaled: bool) -> Iterator[Options]:
    if options.accuracy_level != _CUSTOM_LEVEL:
        return
    yield changed(profile, options, activation_clipping=True)
    if not is_rescaled:
        yield changed(profile, options, weight_clipping=True)


def with_bias_calibration(profile: Profile, options: Options, iterations: int) -> Iterator[Options]:
    if iterations >= _LEAST_BIAS_ITERATIONS:
        yield changed(profile, options, bias_calibration=True, calibration_iterations=iterations)


def describe(options: Options) -> str:
    parts = []
    if options.accuracy_level is not None:
        parts.append(f"accuracy level {options.accuracy_level}")
    if options.accuracy_level == _CUSTOM_LEVEL:
        switched_on = [name.replace("_", " ") for name in SWITCHES if getattr(options, name)]
        parts[-1] += f" with {' and '.join(switched_on)}" if switched_on else " with ranges only"
    if options.calibration_iterations is not None:
        count = options.calibration_iterations
        parts.append(f"{count} iteration" if count == 1 else f"{count} iterations")
    if options.quantization_scale_type:
        parts.append(f"scale type {options.quantization_scale_type}")
    return ", ".join(parts) or "TI's default calibration"
