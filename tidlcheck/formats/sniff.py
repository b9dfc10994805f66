"""Tell a model's format by its content, and name what a file is when it is no model that can be read."""

import re
import stat
from pathlib import Path

from tidlcheck.errors import ModelError
from tidlcheck.graph import Format

_PROTOBUF_LIMIT = 2**31
_EXPORT = "export it with torch.onnx.export"
_SIGNATURES = (
    (rb"version https://git-lfs", "this is a Git LFS pointer, not the model; run 'git lfs pull'"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)",
        "this is a web page (HTML), not a model; download the raw file",
    ),
    (rb"(?s)PK\x03\x04.*\.pkl", f"this is a PyTorch checkpoint (a zip archive), not an ONNX model; {_EXPORT}"),
    (rb"\x80[\x02-\x05]", f"this is a Python pickle, such as a PyTorch checkpoint, not an ONNX model; {_EXPORT}"),
    (rb"PK\x03\x04", "this is a zip archive, such as a PyTorch or Keras checkpoint; unpack it or export it to ONNX"),
    (rb"\x1f\x8b|\xfd7zXZ", "this is a compressed archive, not a model; unpack it first"),
    (rb"\x89HDF", "this is an HDF5 file, such as a Keras model; convert it to ONNX with tf2onnx"),
    (rb'(?s).{4}\x00{4}\{"', f"this is a safetensors file, which holds weights and no graph; {_EXPORT}"),
)


def format_of(path: Path) -> Format:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise ModelError("this is a folder, not a model file")
    if not stat.S_ISREG(status.st_mode):
        raise ModelError("this is not a regular file")
    if status.st_size == 0:
        raise ModelError("the file is empty")
    with path.open("rb") as file:
        head = file.read(512)
    if head[4:8] == b"TFL3":
        return "tflite"
    for signature, message in _SIGNATURES:
        if re.match(signature, head):
            raise ModelError(message)
    if status.st_size >= _PROTOBUF_LIMIT:
        raise ModelError("the file is above ONNX's limit of 2 GB; save the model with external data")
    return "onnx"
