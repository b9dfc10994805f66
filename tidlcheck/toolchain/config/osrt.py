"""The files of a compilation behind ONNX Runtime or TFLite. No name from a model enters the script."""

import json
import os
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec

from tidlcheck.errors import SettingsError
from tidlcheck.frames.arrays import write_npz
from tidlcheck.frames.convert import normalisations, spans_pixels
from tidlcheck.graph import Graph
from tidlcheck.importer.frontends.deny_lists import is_listable, type_names
from tidlcheck.target.options import has_runtime_option
from tidlcheck.toolchain.config.job import JOB, BoardJob, Conversion, Job
from tidlcheck.toolchain.config.param_yaml import param_yaml
from tidlcheck.toolchain.config.plan import CompilePlan
from tidlcheck.toolchain.config.postprocessing import POSTPROCESSING
from tidlcheck.toolchain.config.quantization import runtime_options
from tidlcheck.toolchain.config.standalone import META_ARCH
from tidlcheck.toolchain.facts import config_facts

SCRIPT = "compile.py"
SCRIPT_ASIDE = "tidl_compile.py"
"""For where the first is a script of the user's."""
INFER = "infer.py"
INFER_ASIDE = "tidl_infer.py"
OPTIONS = "options.json"
_CONVERT_INPUTS_AND_OUTPUTS = 3
_TOP_K = ("TopK", "TOPK_V2")
_TOP_K_BITS = "advanced_options:use16BitForTopK"


def options_of(plan: CompilePlan) -> dict[str, Any]:
    """Its paths count from the folder, and the script completes them."""
    chosen = plan.profile.options
    options: dict[str, Any] = {
        "tidl_tools_path": os.path.abspath(plan.compile_options.tools) if plan.compile_options.tools else "",
        "artifacts_folder": "artifacts",
        "tensor_bits": 32 if plan.compile_options.as_float else plan.profile.target.bits,
        **dict(runtime_options(chosen)),
        "advanced_options:calibration_frames": len(plan.frames),
        # Left at 0, it makes the importer loop for ever on a subgraph that ends in an unsigned layer, such as Relu.
        "advanced_options:add_data_convert_ops": _CONVERT_INPUTS_AND_OUTPUTS,
        "advanced_options:pre_batchnorm_fold": chosen.pre_batchnorm_fold,
    }
    has_typed_lists = has_runtime_option("deny_list:layer_type", plan.profile)
    deny_types = "deny_list:layer_type" if has_typed_lists else "deny_list"
    optional = {
        "advanced_options:prequantized_model": int(bool(chosen.prequantized)),
        "max_num_subgraphs": chosen.max_num_subgraphs,
        "advanced_options:max_num_subgraph_nodes": chosen.max_num_subgraph_nodes,
        deny_types: _listed(_types(plan.graph, chosen.deny_types)),
        "deny_list:layer_name": _listed(chosen.deny_nodes),
        "allow_list:layer_name": _listed(chosen.allow_nodes),
    }
    options.update((key, value) for key, value in optional.items() if value)
    if has_runtime_option(_TOP_K_BITS, plan.profile) and any(node.op in _TOP_K for node in plan.graph.nodes):
        # TI's provider leaves it uninitialised, so a TopK and the layers ahead of it would get 8 or 16 bits by chance.
        options[_TOP_K_BITS] = 0
    if plan.meta_arch is not None:
        options["model_type"] = "OD"
        options["object_detection:meta_arch_type"] = plan.meta_arch.type
        options["object_detection:meta_layers_names_list"] = META_ARCH
    return options


def _types(graph: Graph, denied: tuple[str, ...]) -> tuple[str, ...]:
    """TFLite's operators go by number. One that the model lacks needs no denying."""
    if graph.format == "onnx":
        return denied
    return tuple(dict.fromkeys(type_names(n)[-1] for n in graph.nodes if set(type_names(n)).intersection(denied)))


def _listed(names: tuple[str, ...]) -> str:
    if unlistable := next((name for name in names if not is_listable(name)), None):
        raise SettingsError(f"TIDL's lists cannot hold {unlistable!r}, which has a comma or a space")
    return ",".join(names)


def write_osrt(plan: CompilePlan, folder: Path, model: str, frames_folder: str, script: str, infer: str) -> None:
    """The names of files count from `folder`. The frames are written as the model takes them."""
    names: list[str] = []
    for frame in plan.frames:
        names.append(f"{frames_folder}/{len(names):04}.npz")
        (folder / frames_folder).mkdir(parents=True, exist_ok=True)
        with (folder / names[-1]).open("wb") as file:
            write_npz(file, frame)
    job = Job(
        model=model,
        inputs=tuple(plan.feeding.inputs),
        frames=tuple(names),
        preprocessing=plan.feeding.left_of(plan.compile_options.preprocessing),
        postprocessing=POSTPROCESSING if plan.postprocessing else None,
        ort_optimizer=plan.profile.options.ort_optimizer or "on",
        failure_messages=config_facts().failure_messages,
        pc_only_messages=config_facts().pc_only_messages,
        board=_board_job(plan, model, infer),
    )
    for name, table in ((JOB, msgspec.to_builtins(job)), (OPTIONS, options_of(plan))):
        (folder / name).write_bytes(json.dumps(table, indent=2).encode() + b"\n")
    (folder / script).write_bytes(script_text(SCRIPT))
    (folder / infer).write_bytes(script_text(INFER))


def _board_job(plan: CompilePlan, model: str, script: str) -> BoardJob:
    feeding = plan.feeding
    how = feeding.left_of(plan.compile_options.preprocessing)
    normalised = normalisations(feeding.inputs, how)
    conversions = [
        Conversion(
            label=input.label,
            channel_axis=input.channel_axis,
            normalisation=normalised.get(input.name),
            steps_are_pixels=spans_pixels(input) and not how.is_stated,
            in_network=feeding.in_network.get(input.name),
        )
        for input in feeding.inputs
    ]
    outputs = {*plan.graph.outputs, *(plan.postprocessing.graph.outputs if plan.postprocessing else ())}
    labels = {name: label for name, label in plan.original_names.items() if name in outputs}
    precision = "float" if plan.compile_options.as_float else str(plan.profile.target.bits)
    return BoardJob(script, tuple(conversions), labels, precision, param_yaml(plan, f"model/{model}")[0])


def script_text(name: str) -> bytes:
    return (resources.files(__package__) / f"{name}.in").read_bytes()
