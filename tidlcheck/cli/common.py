"""The flags and exit statuses that the commands share."""

import argparse
from typing import TYPE_CHECKING, Any

from tidlcheck.cli.terminal import tell
from tidlcheck.errors import plain

if TYPE_CHECKING:
    from tidlcheck.target.settings import Settings

PASSED, FINDINGS, COULD_NOT_RUN = 0, 1, 2
_SETTINGS = (
    *("device", "release", "flow", "bits", "deny_types", "deny_nodes", "allow_nodes", "max_num_subgraphs"),
    *("max_num_subgraph_nodes", "pre_batchnorm_fold", "prequantized", "fail_on", "ignore", "rules", "config"),
    *("shape_inference", "ort_optimizer", "require_verified"),
    *("accuracy_level", "calibration_iterations", "quantization_scale_type", "outputs_16bit", "params_16bit"),
    *("activation_clipping", "weight_clipping", "bias_calibration", "channel_wise_quantization"),
)


def complain(message: str) -> None:
    tell(f"tidlcheck: error: {plain(message)}")


def note(message: str) -> None:
    tell(f"tidlcheck: note: {plain(message)}")


def name_settings_file(settings: "Settings") -> None:
    """For a command whose own output does not name it."""
    if settings.file is not None:
        note(f"the settings come from {settings.file}")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_target_arguments(parser: argparse.ArgumentParser, options: bool = True) -> None:
    """Every flag defaults to None, which leaves the choice to the settings file."""
    target = parser.add_argument_group("target")
    target.add_argument(
        "--device", help="such as tda4vm (default), am68a, am69a, am62a or am67a, under any of its names"
    )
    target.add_argument(
        "--release", help="TIDL's release, such as 9.2 or 09_02_09_00; several with commas; or all (default: 11.2)"
    )
    target.add_argument(
        "--flow",
        type=str.lower,
        choices=("osrt", "standalone"),
        help="behind ONNX Runtime or TFLite (default), or tidl_model_import.out (default for TensorFlow)",
    )
    target.add_argument("--bits", type=int, choices=(8, 16), help="default: 8")
    files = parser.add_argument_group("settings")
    source = files.add_mutually_exclusive_group()
    source.add_argument("--config", metavar="FILE", help="default: the nearest tidlcheck.toml or [tool.tidlcheck]")
    source.add_argument("--isolated", dest="config", action="store_const", const=False, help="read no settings file")
    files.add_argument("--rules", metavar="FILE", help="a rule table of your own, laid over the release's")
    if not options:
        return
    lists: dict[str, Any] = {"type": _names, "action": "extend"}
    files.add_argument("--ignore", metavar="CODES", help="findings that do not count towards the exit status", **lists)
    importer = parser.add_argument_group("the importer's options")
    importer.add_argument("--deny-types", metavar="OPS", help="as deny_list:layer_type, comma-separated", **lists)
    importer.add_argument("--deny-nodes", metavar="NAMES", help="as deny_list:layer_name", **lists)
    importer.add_argument("--allow-nodes", metavar="NAMES", help="as allow_list:layer_name", **lists)
    importer.add_argument("--max-num-subgraphs", type=int, metavar="N", help="default: 16")
    importer.add_argument("--max-num-subgraph-nodes", type=int, metavar="N", help="default: 864; pre-quantised, 2048")
    importer.add_argument("--pre-batchnorm-fold", type=int, choices=(0, 1, 2), help="default: 1")
    importer.add_argument(
        "--prequantized", action=argparse.BooleanOptionalAction, help="default: on if the model has Q/DQ nodes"
    )
    importer.add_argument(
        "--shape-inference",
        action=argparse.BooleanOptionalAction,
        help="you run ONNX's shape inference before compiling (default: the stored shapes are judged)",
    )
    importer.add_argument(
        "--ort-optimizer",
        type=str.lower,
        choices=("on", "off"),
        help="ONNX Runtime's optimiser, when compiling and on the board (default: a pass must hold both ways)",
    )
    add = parser.add_argument_group("the importer's options for quantization").add_argument
    add("--accuracy-level", type=int, choices=(0, 1, 2, 9), help="default: 1")
    add("--calibration-iterations", type=int, metavar="N", help="default: 50")
    add("--quantization-scale-type", type=int, choices=(0, 1, 3, 4), help="default: 0")
    add("--outputs-16bit", metavar="NAMES", help="as output_feature_16bit_names_list", **lists)
    add("--params-16bit", metavar="NAMES", help="as params_16bit_names_list", **lists)
    for switch in ("activation-clipping", "weight-clipping", "bias-calibration", "channel-wise-quantization"):
        add(f"--{switch}", action=argparse.BooleanOptionalAction, help="for --accuracy-level 9")


def add_require_verified_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--require-verified",
        action=argparse.BooleanOptionalAction,
        help="fail if a changed model could not be run against the original (default: yes)",
    )


def add_force_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="replace files that tidlcheck did not write, or that were edited since"
    )


def add_fail_on_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-on",
        choices=("error", "fallback", "warning"),
        help="the least severity that exits 1 (default: fallback)",
    )


def keywords_from(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name, None) for name in _SETTINGS}


def settings_from(args: argparse.Namespace) -> "Settings":
    from tidlcheck.api.lint import checked
    from tidlcheck.target.settings import load_settings

    return checked(load_settings(**keywords_from(args)))
