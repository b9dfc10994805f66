"""`param.yaml`, from which TI's applications (edgeai-gst-apps, over edgeai-dl-inferer) load a model's folder."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.frames.convert import normalisations
from tidlcheck.frames.inputs import Input
from tidlcheck.graph import Types
from tidlcheck.toolchain.config.plan import CompilePlan

PARAM_YAML = "param.yaml"
_LETTERBOX_GREY = 114
_UNKNOWN_TASK = "other"
# The detection layer's rows end in the score and then the label. TI's applications want the label first.
_SWAP_SCORE_AND_LABEL = {"name": "DetectionBoxSL2BoxLS", "src_indices": [5, 4], "dst_indices": [4, 5]}


def param_yaml(plan: CompilePlan, model_path: str) -> tuple[str, list[str]]:
    """The file's text, and the reasons why TI's applications would not give this model's results."""
    image = plan.feeding.inputs[0]
    is_cut = plan.postprocessing is not None
    types = infer_any_shapes(plan.graph).types
    task = _UNKNOWN_TASK if is_cut else _task(plan, types)
    normalisation = None
    if not plan.feeding.in_network:
        normalisation = normalisations(plan.feeding.inputs, plan.compile_options.preprocessing).get(image.name)
    mean, scale = None, None
    if image.is_float and normalisation is not None:
        mean, scale = list(normalisation.mean), list(normalisation.scale)
    layout = "NHWC" if image.channel_axis == len(image.shape) - 1 else "NCHW"
    session = {
        "session_name": "onnxrt" if plan.graph.format == "onnx" else "tflitert",
        "model_path": model_path,
        "artifacts_folder": "artifacts",
        "target_device": plan.profile.target.device.upper(),
        "input_data_layout": layout,
        # True tells the applications to apply no mean and scale.
        "input_optimization": mean is None,
        "input_mean": mean,
        "input_scale": scale,
        "input_details": [_details(input.name, input.shape, input.dtype) for input in plan.feeding.inputs],
        "output_details": list(_output_details(plan, types)),
    }
    postprocess: dict[str, Any] = {"data_layout": layout}
    if task == "detection":
        postprocess.update(formatter=_SWAP_SCORE_AND_LABEL, normalized_detections=False, ignore_index=None)
    params = {
        "task_type": task,
        "preprocess": _preprocess(plan, image, layout),
        "session": session,
        "postprocess": postprocess,
        "metric": {"label_offset_pred": 0},
    }
    obstacles = list(_obstacles(plan, task, is_cut, is_mean_lost=normalisation is not None and mean is None))
    comments = [f"# TI's applications will not give this model's results: {text}." for text in obstacles]
    return "\n".join([*comments, *_lines(params), ""]), obstacles


def _is_colour_image(input: Input) -> bool:
    return len(input.shape) == 4 and input.shape[0] == 1 and input.channels == 3


def _task(plan: CompilePlan, types: Types) -> str:
    """Only where the outputs have the form that the applications draw."""
    outputs = plan.graph.outputs
    if plan.meta_arch is not None:
        return "detection" if len(outputs) <= 2 else _UNKNOWN_TASK
    if len(outputs) != 1:
        return _UNKNOWN_TASK
    result = types[outputs[0]]
    sizes = [size for size in result.shape or () if size != 1]
    if len(sizes) == 1:
        return "classification"
    if len(sizes) == 2 and "int" in (result.dtype or ""):
        return "segmentation"
    return _UNKNOWN_TASK


def _preprocess(plan: CompilePlan, image: Input, layout: str) -> dict[str, Any]:
    how = plan.compile_options.preprocessing
    size = list(image.shape[-3:-1] if layout == "NHWC" else image.shape[-2:])
    return {
        "resize": size,
        "crop": size,
        "data_layout": layout,
        "reverse_channels": how.bgr,
        "resize_with_pad": how.resize == "letterbox",
        "pad_color": [_LETTERBOX_GREY] * 3,
    }


def _details(name: str, shape: Any, dtype: str | None) -> dict[str, Any]:
    """Types go by ONNX Runtime's names, also for TFLite."""
    word = {"float32": "float", "float64": "double", None: "float"}.get(dtype, dtype)
    return {"name": name, "shape": list(shape or ()), "type": f"tensor({word})"}


def _output_details(plan: CompilePlan, types: Types) -> Iterator[dict[str, Any]]:
    outputs = plan.graph.outputs
    if plan.meta_arch is None or len(outputs) > 2:
        yield from (_details(name, types[name].shape, types[name].dtype) for name in outputs)
        return
    rows = plan.meta_arch.block.fields.detection_output_param.keep_top_k
    shapes = [(1, 1, rows, 6)] if len(outputs) == 1 else [(1, 1, rows, 5), (1, 1, 1, rows)]
    for name, shape in zip(outputs, shapes, strict=True):
        # The runtime gives as many dims as the model declares.
        rank = len(types[name].dims or shape)
        yield _details(name, shape[-rank:], types[name].dtype)


def _obstacles(plan: CompilePlan, task: str, is_cut: bool, is_mean_lost: bool) -> Iterator[str]:
    inputs = plan.feeding.inputs
    if len(inputs) > 1 or not _is_colour_image(inputs[0]):
        yield "they feed one colour image"
    if is_cut:
        yield "they do not run the second model, which has the post-processing"
    elif task == _UNKNOWN_TASK:
        yield "they draw only class scores, a map of labels, or rows of boxes"
    if plan.profile.options.ort_optimizer == "off" and plan.graph.format == "onnx":
        yield "they run with ONNX Runtime's optimiser on"
    if is_mean_lost or (inputs[0].quantization and inputs[0].dtype != "uint8"):
        yield "they do not quantise an input"


def _lines(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield f"{key}:"
            yield from (f"  {line}" for line in _lines(value))
        else:
            yield f"{key}: {_inline(value)}"


def _inline(value: object) -> str:
    """In YAML 1.1, as PyYAML and yaml-cpp read it. JSON will not do: PyYAML takes its 1e-05 for text."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return '"' + re.sub(r'[^ -~]|["\\]', lambda match: f"\\U{ord(match[0]):08x}", value) + '"'
    if isinstance(value, float):
        return np.format_float_positional(value, trim="0")
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return str(value)
