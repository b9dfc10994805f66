"""The files of a compilation behind ONNX Runtime or TFLite. No name from a model enters the script."""

import io
import json
import os
from importlib import resources
from typing import Any

import numpy as np

from tidlcheck.errors import SettingsError
from tidlcheck.graph import Graph
from tidlcheck.importer.setup import is_listable, type_names
from tidlcheck.toolchain.config.plan import Plan
from tidlcheck.toolchain.config.standalone import META_ARCH, image_names

SCRIPT, OPTIONS, JOB = "compile.py", "options.json", "job.json"


def options_of(plan: Plan) -> dict[str, Any]:
    """Its paths count from the folder, and the script completes them."""
    chosen = plan.profile.options
    options: dict[str, Any] = {
        "tidl_tools_path": os.path.abspath(plan.request.tools) if plan.request.tools else "",
        "artifacts_folder": "artifacts",
        "tensor_bits": 32 if plan.request.as_float else plan.profile.target.bits,
        "accuracy_level": 1,
        "advanced_options:calibration_frames": len(plan.frames),
        "advanced_options:pre_batchnorm_fold": chosen.pre_batchnorm_fold,
    }
    optional = {
        "advanced_options:prequantized_model": int(bool(chosen.prequantized)),
        "max_num_subgraphs": chosen.max_num_subgraphs,
        "advanced_options:max_num_subgraph_nodes": chosen.max_num_subgraph_nodes,
        "deny_list:layer_type": _listed(_types(plan.graph, chosen.deny_types)),
        "deny_list:layer_name": _listed(chosen.deny_nodes),
        "allow_list:layer_name": _listed(chosen.allow_nodes),
    }
    options.update((key, value) for key, value in optional.items() if value)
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


def osrt_files(plan: Plan, model: str) -> dict[str, bytes]:
    files = {}
    for at, frame in enumerate(plan.frames.arrays):
        np.savez(buffer := io.BytesIO(), *frame)
        files[f"calibration/{at:04}.npz"] = buffer.getvalue()
    graph = plan.graph
    job = {
        "model": model,
        "inputs": [{"name": n, "shape": graph.stored[n].shape, "dtype": graph.stored[n].dtype} for n in graph.inputs],
        "frames": [*files, *image_names(plan)],
        "mean": plan.normalisation and plan.normalisation[0],
        "scale": plan.normalisation and plan.normalisation[1],
        "bgr": plan.request.bgr,
    }
    files.update(
        (name, json.dumps(table, indent=2).encode() + b"\n")
        for name, table in ((JOB, job), (OPTIONS, options_of(plan)))
    )
    files[SCRIPT] = (resources.files(__package__) / "compile.py.in").read_bytes()
    return files
