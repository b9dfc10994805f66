"""What the suffix of a file promises, so that no command writes something else under it.

Only well-known suffixes promise anything: `report`, `model.v2` and `/dev/stdout` take any content.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from tidlcheck.errors import ModelError, SettingsError

_REPORT_FORMATS = {
    ".json": "json",
    ".html": "html",
    ".htm": "html",
    ".sarif": "sarif",
    ".xml": "junit",
    ".md": "markdown",
    ".markdown": "markdown",
    ".csv": "csv",
}
_TEXT = (".txt", ".log")
_OTHER_MODELS = (".pbtxt", ".ort", ".pt", ".pth", ".h5", ".keras", ".safetensors", ".caffemodel")
_NEVER_WRITTEN = (
    *(".pdf", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".dot", ".doc", ".docx", ".xls", ".xlsx", ".ods", ".tsv"),
    *(".yaml", ".yml", ".toml", ".prototxt", ".py", ".sh", ".npy", ".npz", ".zip", ".tar", ".gz", ".tgz"),
)
_MODEL_NAMES = {"onnx": "an ONNX model", "tflite": "a TFLite model", "tensorflow": "a frozen graph"}


def report_format(path: Path, given: str | None, formats: Sequence[str]) -> str:
    """The format of a report in this file: `given`, or else by its suffix. Raises SettingsError if they disagree."""
    suffix = path.suffix.lower()
    implied = _REPORT_FORMATS.get(suffix)
    if suffix in _NEVER_WRITTEN or implied not in (None, *formats):
        suffixes = [_suffix_of(format) for format in formats if format != "github"]
        raise SettingsError(
            f"will not write {path}: this command has no {suffix} report; it writes {', '.join(suffixes)}"
        )
    if given is None:
        return implied or "text"
    if _belies(suffix, given):
        raise SettingsError(
            f"will not write --format {given} to {path}: name the file *{_suffix_of(given)}, or leave out --format"
        )
    return given


def refuse_name_of_model(path: Path) -> None:
    """For a report. `-o` before the wrong name must not cost a model, not even one that we wrote."""
    if _is_of_a_model(path.suffix.lower()) or _is_of_a_model(Path(os.path.realpath(path)).suffix.lower()):
        raise SettingsError(f"will not write a report to {path}: that is the name of a model")


def require_baseline_suffix(path: str) -> None:
    suffix = Path(path).suffix.lower()
    if _is_of_a_model(suffix) or _belies(suffix, "json"):
        raise SettingsError(f"will not write {path}: a baseline is JSON; name the file *.json")


def require_model_suffix(path: str, source: str, report_flag: str | None = None) -> None:
    """`path` is for a model made from `source`, whose format it keeps. `report_flag` is the one that takes a report."""
    from tidlcheck.formats.sniff import format_of

    try:
        format = format_of(Path(source))
    except (ModelError, OSError, ValueError):
        return  # Reading the model will say what is wrong with it, and nothing is written.
    _require_suffix_of(format, path, source, "-o", report_flag)


def require_annotated_suffix(path: str, source: str) -> None:
    _require_suffix_of("onnx", path, source, "--annotate", "-o")


def _require_suffix_of(format: str, path: str, source: str, flag: str, report_flag: str | None) -> None:
    from tidlcheck.formats.output import SUFFIXES

    suffix = Path(path).suffix.lower()
    # Older ONNX models are named *.pb, so the input's own suffix stands.
    if not _is_well_known(suffix) or suffix in (SUFFIXES[format], Path(source).suffix.lower()):
        return
    message = f"will not write {path}: {flag} writes {_MODEL_NAMES[format]} here; name the file *{SUFFIXES[format]}"
    if report_flag and suffix in (*_REPORT_FORMATS, *_TEXT):
        message += f", and use {report_flag} for a report"
    raise SettingsError(message)


def require_folder_name(path: str) -> None:
    """A last slash says that a folder is meant. What exists already is judged by what it is, on writing."""
    if _is_well_known(Path(path).suffix.lower()) and not path.endswith(("/", os.sep)) and not os.path.exists(path):
        raise SettingsError(f"will not write {path}: -o names a folder here, and that is the name of a file")


def _belies(suffix: str, format: str) -> bool:
    if suffix in _TEXT:
        return format == "html"  # The others can be read as text.
    if suffix == ".json":
        return format not in ("json", "sarif")
    return suffix in _NEVER_WRITTEN or _REPORT_FORMATS.get(suffix, format) != format


def _suffix_of(format: str) -> str:
    return next((suffix for suffix, implied in _REPORT_FORMATS.items() if implied == format), ".txt")


def _is_of_a_model(suffix: str) -> bool:
    from tidlcheck.formats.output import SUFFIXES

    return suffix in (*SUFFIXES.values(), *_OTHER_MODELS)


def _is_well_known(suffix: str) -> bool:
    return suffix in (*_REPORT_FORMATS, *_TEXT, *_NEVER_WRITTEN) or _is_of_a_model(suffix)
