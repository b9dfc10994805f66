"""Tell a model's format by its content, and name what a file is when it is no model that can be read."""

import re
import stat
from pathlib import Path

from tidlcheck.errors import ModelError
from tidlcheck.formats.commands import convert_keras, export_pytorch, freeze_checkpoint
from tidlcheck.graph import Format

_PROTOBUF_LIMIT = 2**31
_HEAD_BYTES = 4096
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_COMMENTS = rb"(?:\s|#[^\n]*\n)*"
_TENSORFLOW = {
    (False, False): rb"\n" + _LENGTH + rb"\n",
    (False, True): _COMMENTS + rb"(node|versions|library)\s*:?\s*[{<]",
    (True, False): rb"\x08\x01\x12" + _LENGTH + rb"[\n\x12]",
    (True, True): _COMMENTS + rb"(saved_model_schema_version\s*:|meta_graphs\s*:?\s*[{<])",
}
"""How a file starts, by whether it is a SavedModel and whether it is text."""
_CHECKPOINT = (
    "this is part of a TensorFlow checkpoint; export one of TensorFlow 2 from its program with tf.saved_model.save, "
    "and freeze one of TensorFlow 1 with: {checkpoint}"
)
_CAFFE = "this is a Caffe model, which TIDL imports and tidlcheck does not cover"
_SIGNATURES = (
    (rb"version https://git-lfs", "this is a Git LFS pointer, not the model; run 'git lfs pull'"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)",
        "this is a web page (HTML), not a model; download the raw file",
    ),
    (rb"(?s)PK\x03\x04.*\.pkl", "this is a PyTorch checkpoint (a zip archive); export it with: {pytorch}"),
    (rb"\x80[\x02-\x05]", "this is a Python pickle, such as a PyTorch checkpoint; export that with: {pytorch}"),
    (rb"(?s)PK\x03\x04.*(metadata\.json|config\.json)", "this is a Keras model; convert it with: {keras}"),
    (rb"PK\x03\x04", "this is a zip archive, not a model; unpack it first"),
    (rb"\x1f\x8b|\xfd7zXZ", "this is a compressed archive, not a model; unpack it first"),
    (rb"\x89HDF", "this is an HDF5 file, such as a Keras model; convert that with: {keras}"),
    (rb'(?s).{4}\x00{4}\{"', "this is a safetensors file, which holds no graph; export the model with: {safetensors}"),
    (rb"model_checkpoint_path:|\n" + _LENGTH + rb"\x12" + _LENGTH + rb"\n", _CHECKPOINT),
    (_COMMENTS + rb"(name\s*:|input\s*:|layers?\s*\{)(?s:.*)\b(top|bottom|input_dim)\s*:", _CAFFE),
    (
        rb"(\n[\x00-\x7f][ -~]*)?(\xa2\x06" + _LENGTH + rb"\n|\x1a\x04data|\x12" + _LENGTH + rb"[\x12\x1a]\x04data)",
        _CAFFE,
    ),
)
_MODEL_STARTS = (
    # A frozen graph: its first node's name, and then an operator.
    rb"\n" + _LENGTH + rb"\n" + _LENGTH + rb"[^\x00-\x1f]*\x12[\x01-\x7f][A-Z_]",
    _TENSORFLOW[False, True],
    _TENSORFLOW[True, False],
    _TENSORFLOW[True, True],
    # ONNX: its IR version, and then its producer, its graph or a field between them.
    rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a]",
    rb"(?s).{4}TFL3",
    rb"version https://git-lfs",
)


def is_other_protobuf(path: Path) -> bool:
    """Whether a .pb file holds something else than a model. One that is empty, cut short or unreadable may be one."""
    if path.suffix.lower() != ".pb" or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    return bool(head) and not any(re.match(start, head) for start in _MODEL_STARTS)


def format_of(path: Path) -> Format:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        saved_model_file(path)
        return "tensorflow"
    if not stat.S_ISREG(status.st_mode):
        raise ModelError("this is not a regular file")
    if status.st_size == 0:
        raise ModelError("the file is empty")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head[4:8] == b"TFL3":
        return "tflite"
    is_onnx = _starts_as_only_onnx_does(head)
    if not is_onnx:
        for signature, message in _SIGNATURES:
            if re.match(signature, head):
                raise _refusal(message, path)
    # A checkpoint's data is bare numbers, so only its name tells.
    if re.search(r"\.(index|data-\d{5}-of-\d{5})$", path.name):
        raise _refusal(_CHECKPOINT, path)
    if status.st_size >= _PROTOBUF_LIMIT:
        raise ModelError("the file is above protobuf's limit of 2 GB; save an ONNX model with external data")
    if not is_onnx and tensorflow_form(head):
        return "tensorflow"
    return "onnx"


def _starts_as_only_onnx_does(head: bytes) -> bool:
    """With an IR version above 1. This spares the usual file the compiling of all the patterns above.

    A SavedModel starts with a version of 1, and a safetensors file with a length that ends in four zeros.
    """
    return len(head) > 8 and head[0] == 0x08 and head[1] > 1 and any(head[4:8])


def tensorflow_form(data: bytes) -> tuple[bool, bool] | None:
    """Whether this is a SavedModel, and whether it is text. None if it is not TensorFlow's."""
    forms = sorted(_TENSORFLOW, key=lambda form: not form[1])  # Text may start with blank lines, as binary does.
    return next((form for form in forms if re.match(_TENSORFLOW[form], data[:_HEAD_BYTES])), None)


def saved_model_file(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).is_file():
            return folder / name
    if (folder / "checkpoint").is_file():
        raise _refusal(_CHECKPOINT, folder)
    raise ModelError("this folder is no model: it has no saved_model.pb")


def _refusal(message: str, path: Path) -> ModelError:
    return ModelError(
        message.format(
            pytorch=export_pytorch(path),
            safetensors=export_pytorch(path, is_safetensors=True),
            keras=convert_keras(path),
            checkpoint=freeze_checkpoint(path),
        )
    )
