"""Finding the models that a list of files, folders and globs stands for."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tidlcheck.errors import ModelError

_MODEL = re.compile(r"(?i).*\.(onnx|tflite|pb)", re.DOTALL)
_TEST_TENSOR = re.compile(r"(input|output)_\d+\.pb")
"""ONNX's model zoo keeps these beside each model."""
_SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_MODEL_PARTS = (*_SAVED_MODEL, "fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb")
_INSTALLED = ("site-packages", "node_modules")

OnSkip = Callable[[str, str], object]
"""Takes a path that a search passed over, and the reason."""


def find_models(places: Iterable[str | os.PathLike[str]], on_skip: OnSkip | None = None) -> list[str]:
    """Each model once, in the order given, and by name within a folder or glob. Links to folders are followed.

    A place that gives no model is kept as it is, so that it is reported as unreadable and never passes unseen.
    """
    found: dict[str, str] = {}
    skipped: dict[str, str] = {}
    for place in (os.fspath(given) for given in places):
        is_glob = not os.path.lexists(place) and glob.escape(place) != place
        if is_glob:
            matches = sorted(glob.glob(os.path.expanduser(place), recursive=True))
            models = [model for match in matches for model in _models_at(match, skipped)]
        elif os.path.isdir(place):
            models = list(_models_in(place, skipped))
        else:
            models = []
        for model in models or [place]:
            found.setdefault(os.path.abspath(model), model)
    if on_skip is not None:
        for path, reason in skipped.items():
            if os.path.abspath(path) not in found:
                on_skip(path, reason)
    return list(found.values())


def _models_at(match: str, skipped: dict[str, str]) -> Iterator[str]:
    if os.path.isdir(match):
        yield from _models_in(match, skipped)
        return
    folder, name = os.path.split(match)
    if name in _SAVED_MODEL:
        yield folder or os.curdir
    elif _is_model(match, skipped):
        yield match


def _models_in(root: str, skipped: dict[str, str]) -> Iterator[str]:
    """Linked folders come last, so that a model goes by its real path where the search reaches both."""
    visited: set[str] = set()
    above = Path(os.path.realpath(root)).parents
    roots = [root]
    while roots:
        for folder, inner, files in os.walk(roots.pop(0), onerror=_unlistable):
            if os.path.realpath(folder) in visited:
                inner.clear()
                continue
            if Path(os.path.realpath(folder)) in above:
                skipped[folder] = "it is a link to a folder above the one searched"
                inner.clear()
                continue
            visited.add(os.path.realpath(folder))
            if any(name in files for name in _SAVED_MODEL):
                yield folder
            paths = (os.path.join(folder, name) for name in sorted(files))
            yield from (path for path in paths if _is_model(path, skipped))
            inner[:] = [name for name in sorted(inner) if _is_searched(os.path.join(folder, name), skipped)]
            roots += filter(os.path.islink, (os.path.join(folder, name) for name in inner))


def _is_searched(folder: str, skipped: dict[str, str]) -> bool:
    name = os.path.basename(folder)
    if not name.startswith(".") and name not in _INSTALLED:
        return True
    if any(_MODEL.fullmatch(file) for _, _, files in os.walk(folder) for file in files):
        skipped[folder] = "it holds installed packages" if name in _INSTALLED else "it is hidden"
    return False


def _is_model(path: str, skipped: dict[str, str]) -> bool:
    folder, name = os.path.split(path)
    if not _MODEL.fullmatch(name):
        if os.path.islink(path) and not os.path.exists(path):
            skipped[path] = "it is a link that leads nowhere"
        return False
    if name in _SAVED_MODEL_PARTS and any(os.path.exists(os.path.join(folder, main)) for main in _SAVED_MODEL):
        return False
    if name.startswith("."):
        skipped[path] = "it is hidden"
    elif _TEST_TENSOR.fullmatch(name):
        skipped[path] = "it is named like a test tensor"
    return path not in skipped


def _unlistable(error: OSError) -> None:
    raise ModelError(f"cannot search {error.filename}: {error.strerror}") from error
