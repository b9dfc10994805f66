"""Writing a plan into its folder."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from tidlcheck.fixes.backend import backend_for
from tidlcheck.formats.marks import is_marked
from tidlcheck.formats.output import SUFFIXES, staged_folder
from tidlcheck.toolchain.config.osrt import INFER, INFER_ASIDE, SCRIPT, SCRIPT_ASIDE, script_text, write_osrt
from tidlcheck.toolchain.config.plan import CompilePlan
from tidlcheck.toolchain.config.postprocessing import POSTPROCESSING
from tidlcheck.toolchain.config.standalone import META_ARCH, NETWORK, RAW_FRAMES, standalone_files, write_raw_frames
from tidlcheck.toolchain.files import is_safe_name, is_safe_path

_FRAMES = "calibration"
_FRAMES_ASIDE = "prepared/calibration"
"""For where the user's own frames lie in the first."""
_OUTDATED = (
    *(f"{_FRAMES}/*", f"{_FRAMES_ASIDE}/*", RAW_FRAMES, META_ARCH, "tidl_model.*"),
    *(SCRIPT, SCRIPT_ASIDE, INFER, INFER_ASIDE, "job.json", "options.json", "import.cfg"),
)
"""What an earlier run may have left that would not fit the new files."""


def model_name(plan: CompilePlan) -> str:
    return f"tidl_model{SUFFIXES[plan.graph.format]}"


def _in_config(path: str | os.PathLike[str]) -> str | None:
    """The full path, if a config can hold it."""
    whole = os.path.abspath(path)
    return whole if is_safe_name(whole.replace(" ", "")) else None


def write_folder(
    plan: CompilePlan, folder: Path, source: Path | None, protected: Iterable[str], force: bool = False
) -> list[Path]:
    """Writes all the files or none, and returns them. A stand-alone config may name `source`, the given model."""
    protected = [*protected, *map(str, plan.frames.files)]
    if plan.postprocessing is not None and plan.postprocessing.path is not None:
        protected.append(str(plan.postprocessing.path))
    in_place = None
    if source is not None and not plan.is_changed and not plan.profile.is_osrt:
        in_place = _in_config(source)
    with staged_folder(folder, protected, force=force, outdated=_OUTDATED) as scratch:
        if in_place is None:
            _write_model(plan, scratch / model_name(plan), source)
        if plan.profile.is_osrt:
            script = _script_name(folder / SCRIPT, SCRIPT_ASIDE, force)
            infer = _script_name(folder / INFER, INFER_ASIDE, force)
            write_osrt(plan, scratch, model_name(plan), _frames_folder(plan, folder), script, infer)
        else:
            _write_standalone(plan, scratch, folder, in_place)
        if plan.postprocessing is not None:
            backend_for("onnx").save(plan.postprocessing.graph, scratch / POSTPROCESSING, ())
        if plan.meta_arch is not None:
            (scratch / META_ARCH).write_bytes(plan.meta_arch.text.encode())
        return [folder / path.relative_to(scratch) for path in sorted(scratch.rglob("*")) if path.is_file()]


def _script_name(path: Path, aside: str, force: bool) -> str:
    """Many projects have a compile.py or an infer.py of their own, so ours can step aside."""
    if force or not path.is_file() or is_marked(path) or path.read_bytes() in (b"", script_text(path.name)):
        return path.name
    return aside


def _frames_folder(plan: CompilePlan, folder: Path) -> str:
    usual = os.path.realpath(folder / _FRAMES)
    is_taken = any(Path(os.path.realpath(path.parent)).is_relative_to(usual) for path in plan.frames.files)
    return _FRAMES_ASIDE if is_taken else _FRAMES


def _write_standalone(plan: CompilePlan, scratch: Path, folder: Path, model: str | None) -> None:
    # Paths that count from the folder hold nothing that a config cannot.
    place = os.path.abspath(folder) if is_safe_path(os.path.abspath(folder)) else ""
    tools = _in_config(plan.compile_options.tools) if plan.compile_options.tools else None
    for name, data in standalone_files(plan, model or os.path.join(place, model_name(plan)), place, tools).items():
        (scratch / name).write_bytes(data)
    if plan.frames:
        write_raw_frames(plan, scratch / RAW_FRAMES)
    (scratch / NETWORK).parent.mkdir()


def _write_model(plan: CompilePlan, target: Path, source: Path | None) -> None:
    if plan.is_changed or source is None or plan.graph.format == "onnx" or source.is_dir():
        backend_for(plan.graph.format).save(plan.graph, target, ())
    else:
        shutil.copyfile(source, target)
