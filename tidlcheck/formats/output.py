"""Writing files: whole or not at all, and never over the input."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tidlcheck.errors import ModelError

SUFFIXES = {"onnx": ".onnx", "tflite": ".tflite", "tensorflow": ".pb"}
_SNIFFED_CHARACTERS = 4096


def refuse_to_overwrite(path: Path, protected: Sequence[str | Path]) -> None:
    try:
        if path.is_dir():
            raise ModelError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise ModelError(f"cannot write {path}: its folder does not exist")
        if path.exists() and not path.is_file():
            raise ModelError(f"cannot write {path}: it is not a regular file")
        if any(
            os.path.isdir(source) and path.resolve().is_relative_to(os.path.realpath(source)) for source in protected
        ):
            raise ModelError(f"will not write {path}: it lies inside the input model's folder")
        if path.exists() and any(os.path.exists(source) and path.samefile(source) for source in protected):
            raise ModelError(f"will not overwrite {path}: it is the input model or its external data")
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def staged(targets: Sequence[Path], protected: Iterable[str | Path]) -> Iterator[Path]:
    """A folder in which to write files of the targets' names. They then take their places, the model itself last."""
    path, protected = targets[-1], list(protected)
    for target in reversed(targets):
        refuse_to_overwrite(target, protected)
    try:
        with tempfile.TemporaryDirectory(prefix=".tidlcheck-", dir=path.parent) as folder:
            yield Path(folder)
            for target in targets:
                os.replace(Path(folder) / target.name, target)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error


def write_bytes(path: Path, data: bytes, protected: Iterable[str | Path] = ()) -> None:
    with staged([path], protected) as folder:
        (folder / path.name).write_bytes(data)


def write_text(path: Path, text: str, protected: Iterable[str | Path] = ()) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"), protected)


def refuse_to_replace_model(path: Path, protected: Sequence[str | Path]) -> None:
    """For a report. `-o` before the wrong name must not cost a model, nor weights that no argument names."""
    refuse_to_overwrite(path, protected)
    if path.suffix.lower() in (*SUFFIXES.values(), ".pbtxt"):
        raise ModelError(f"will not write a report to {path}: that is the name of a model")
    try:
        with path.open(encoding="utf-8") as file:
            is_text = "\0" not in file.read(_SNIFFED_CHARACTERS)
    except UnicodeDecodeError:
        is_text = False
    except OSError:
        return
    if not is_text:
        raise ModelError(f"will not overwrite {path} with a report: it is not a UTF-8 text file")
