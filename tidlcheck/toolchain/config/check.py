"""What is wrong with a config's values and paths, whatever the model."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from tidlcheck.findings import Effect
from tidlcheck.target import Profile
from tidlcheck.toolchain.config.parse import Config
from tidlcheck.toolchain.facts import Intervals, config_facts
from tidlcheck.toolchain.files import is_safe_path

_RANDOM_INPUT = 4
_IN_SHELL_COMMANDS = ("outputNetFile", "outputParamsFile", "inData", "tidlStatsTool", "perfSimTool", "perfSimConfig")


def check_values(config: Config, profile: Profile) -> None:
    facts, values = config_facts(), config.values
    tables: Sequence[tuple[dict[str, Intervals], Effect]] = ((facts.enforced, "fails"), (facts.meaningful, "unknown"))
    for table, effect in tables:
        for key in (key for key in table if key in values):
            for value in values[key] if isinstance(values[key], list) else [values[key]]:
                if not any(low <= value <= high for low, high in table[key]):
                    message = f"{key} is {value}; it takes {_spelt(table[key])}"
                    config.report("config-value", effect, config.lines[key], message)
    cores, mode = values.get("numCores", 1), values.get("inferenceMode", 0)
    most = facts.cores.get(profile.target.device, 1)
    is_mixed = values.get("outputFeature16bitNamesList") and values.get("numParamBits", 8) == 8
    is_ignored = not values.get("inDataNorm", [0])[0]
    clashes: list[tuple[str, object, Effect, str]] = [
        ("numCores", cores > most, "fails", f"{profile.device.title} has only {most}"),
        ("inferenceMode", mode and most == 1, "fails", f"{profile.device.title} has one core, and takes only 0"),
        ("inferenceMode", mode == 2 and cores == 1 < most, "fails", "it needs numCores above 1"),
        ("numCores", 1 < cores <= most and not mode, "fails", "it needs an inferenceMode other than 0"),
        ("enableHighResOptimization", is_mixed and values.get("enableHighResOptimization") == 1, "fails",
         "that does not go with 16-bit layers in an 8-bit network"),
        ("randParams", values.get("randParams") == 1, "wrong", "the weights are replaced by random ones"),
        ("numParamBits", values.get("numParamBits") == 32, "note", "the result is in float, and runs only on a PC"),
        ("inMean", is_ignored and any(values.get("inMean", ())), "wrong", "it is ignored without inDataNorm = 1"),
        ("inScale", is_ignored and set(values.get("inScale", ())) - {1}, "wrong",
         "it is ignored without inDataNorm = 1"),
    ]  # fmt: skip
    for key, holds, effect, why in clashes:
        if holds:
            config.report("config-value", effect, config.lines[key], f"{key} is {values[key]}; {why}")


def _spelt(ranges: Intervals) -> str:
    parts = (
        f"{low:g}" if low == high else f"{low:g} or more" if math.isinf(high) else f"{low:g} to {high:g}"
        for low, high in ranges
    )
    return " or ".join(parts)


def base_folder(config: Config, path: Path) -> Path:
    """The importer counts paths from its working folder. A model found only from the config's shows that one."""
    given = config.values.get("inputNetFile")
    if given and not os.path.exists(given) and os.path.exists(path.parent / given):
        message = f"'{given}' is found only from the config's folder, so the importer must be run there"
        config.report("missing-file", "warning", config.lines["inputNetFile"], message)
        return path.parent
    return Path()


def check_paths(config: Config, base: Path) -> None:
    facts, values = config_facts(), config.values

    def need(key: str, effect: Effect, then: str = "", default: str = "", folder: bool = False) -> None:
        given = values.get(key, default)
        if not given:
            config.report("missing-file", effect, None, f"{key} is not set{then}", f"Set {key}.")
        elif not os.path.exists(base / (os.path.dirname(given) if folder else given)):
            what = f"{key} '{given}'"
            if folder:
                what = f"the folder of {what}"
            if key not in values:
                what += " (its default)"
            config.report("missing-file", effect, config.lines.get(key), f"{what} does not exist{then}")

    need("inputNetFile", "fails")
    need("outputNetFile", "fails", folder=True)
    need("outputParamsFile", "fails", folder=True)
    if values.get("inFileFormat") != _RANDOM_INPUT and values.get("executeQuantsTool", 1):
        need("inData", "warning", "; without it calibration is skipped")
    for key, companion in facts.companions.items():
        need(key, "warning", default=companion.default)
    if values.get("metaArchType", -1) > 0:
        need("metaLayersNamesList", "fails")
    for key in (key for key in ("inputNetFile", *_IN_SHELL_COMMANDS) if key in values):
        if len(os.fsencode(values[key])) > facts.path_bytes:
            config.report("unsafe-path", "fails", config.lines[key], f"{key} is longer than {facts.path_bytes} bytes")
        elif key in _IN_SHELL_COMMANDS and not is_safe_path(whole := os.path.abspath(base / values[key])):
            message = f"{key} is '{whole}' in full, which a shell command may not survive"
            config.report("unsafe-path", "warning", config.lines[key], message)
