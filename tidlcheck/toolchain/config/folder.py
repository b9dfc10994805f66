"""Writing a plan into its folder."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from tidlcheck.errors import ModelError
from tidlcheck.fixes.kit import kit_for
from tidlcheck.formats.output import SUFFIXES, refuse_to_overwrite, staged, write_bytes
from tidlcheck.toolchain.config.osrt import osrt_files
from tidlcheck.toolchain.config.plan import Plan
from tidlcheck.toolchain.config.standalone import META_ARCH, NETWORK, image_names, standalone_files
from tidlcheck.toolchain.files import is_safe_name, is_safe_path, read_bytes


def model_name(plan: Plan) -> str:
    return f"tidl_model{SUFFIXES[plan.graph.format]}"


def _in_config(path: str | os.PathLike[str]) -> str | None:
    """The full path, if a config can hold it."""
    whole = os.path.abspath(path)
    return whole if is_safe_name(whole.replace(" ", "")) else None


def write_folder(plan: Plan, folder: Path, source: Path | None, protected: Iterable[str]) -> list[Path]:
    """Answers the files written. `source` is the given model's file; a stand-alone config may name it in place."""
    protected = [*protected, *map(str, plan.frames.images)]
    in_place = source is not None and not plan.is_changed and not plan.profile.is_osrt and _in_config(source)
    if plan.profile.is_osrt:
        files = osrt_files(plan, model_name(plan))
    else:
        # Paths that count from the folder hold nothing that a config cannot.
        place = os.path.abspath(folder) if is_safe_path(os.path.abspath(folder)) else ""
        tools = plan.request.tools and _in_config(plan.request.tools)
        files = standalone_files(plan, in_place or os.path.join(place, model_name(plan)), place, tools or None)
    if plan.meta_arch is not None:
        files[META_ARCH] = plan.meta_arch.text.encode()
    files.update((name, read_bytes(path)) for name, path in zip(image_names(plan), plan.frames.images, strict=True))
    copy = [] if in_place else [folder / model_name(plan)]
    targets = [*copy, *(folder / name for name in files)]
    for target in filter(os.path.lexists, targets):
        refuse_to_overwrite(target, protected)
    try:
        for parent in {*(target.parent for target in targets), (folder / NETWORK).parent}:
            parent.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot write {folder}: {getattr(error, 'strerror', None) or error}") from error
    for target in copy:
        _write_model(plan, target, source, protected)
    for name, data in files.items():
        write_bytes(folder / name, data, protected)
    return targets


def _write_model(plan: Plan, target: Path, source: Path | None, protected: list[str]) -> None:
    if plan.is_changed or source is None or plan.graph.format == "onnx" or source.is_dir():
        kit_for(plan.graph.format).save(plan.graph, target, protected)
    else:
        with staged([target], protected) as scratch:
            shutil.copyfile(source, scratch / target.name)
