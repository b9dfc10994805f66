"""Finding the models that a list of files, folders and globs stands for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator

from tidlcheck.errors import ModelError

_MODEL = re.compile(r"(?i).*\.(onnx|tflite|pb)", re.DOTALL)
_TEST_TENSOR = re.compile(r"(input|output)_\d+\.pb")
"""ONNX's model zoo keeps these beside each model."""
_INSTALLED = ("site-packages", "node_modules")


def find_models(places: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Each model once, in the order given, and by name within a folder or glob.

    A place that gives no model is kept as it is, so that it is reported as unreadable and never passes unseen.
    """
    found: dict[str, str] = {}
    for place in (os.fspath(given) for given in places):
        is_glob = not os.path.lexists(place) and glob.escape(place) != place
        matches = sorted(glob.glob(os.path.expanduser(place), recursive=True)) if is_glob else [place]
        models = [model for match in matches for model in _models_at(match)]
        saved = tuple(os.path.join(model, "") for model in models if os.path.isdir(model))
        for model in models or [place]:
            # `**` also matches the files of a SavedModel.
            if model in saved or not model.startswith(saved):
                found.setdefault(os.path.abspath(model), model)
    return list(found.values())


def _models_at(place: str) -> Iterator[str]:
    if not os.path.isdir(place) and _is_model(os.path.basename(place)):
        yield place
    for folder, inner, files in os.walk(place, onerror=_unlistable) if os.path.isdir(place) else ():
        if "saved_model.pb" in files or "saved_model.pbtxt" in files:
            inner.clear()
            yield folder
            continue
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name not in _INSTALLED)
        yield from (os.path.join(folder, name) for name in sorted(files) if _is_model(name))


def _is_model(name: str) -> bool:
    return bool(_MODEL.fullmatch(name)) and not name.startswith(".") and not _TEST_TENSOR.fullmatch(name)


def _unlistable(error: OSError) -> None:
    raise ModelError(f"cannot search {error.filename}: {error.strerror}") from error
