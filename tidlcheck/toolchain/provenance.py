"""Keeping artefacts with a record of what they were made from: good ones stay, and stale ones never pass for new."""

import os
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from tidlcheck.errors import ModelError
from tidlcheck.formats.marks import content_digest, is_marked, mark
from tidlcheck.formats.output import staged_folder
from tidlcheck.toolchain.installation import Result, fault

ARTIFACTS = "artifacts"
REJECTED = "rejected"
BOARD = "board"
_BOARD_MANIFEST = "written.json"
RECORD = "compiled.json"
_JOB_FILES = ("tidl_model.*", "import.cfg", "options.json", "meta_arch.prototxt", "calibration.*", "calibration/*")
_AGAIN = "Compile again. Until that succeeds, these stay as the last good ones."


class Provenance(msgspec.Struct):
    """`import` and the script of `config` write it among the artefacts. Files go by their SHA-256 digests."""

    files: dict[str, str]
    """The artefacts. If a binary differs, the importer was run by other means since, and this record says nothing."""
    sources: dict[str, str]
    """The files that the importer read, by their path from the job's folder."""
    models: list[str] = []
    """The model as it was given, and as it was imported. Empty where that is not known."""
    is_sound: bool = True
    is_pc_only: bool = False
    ort_optimizer: str | None = None


def _digest(path: Path) -> str | None:
    return content_digest(path).hex() if os.path.isfile(path) else None


def digests(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): digest for path in paths if (digest := _digest(path))}


def keep_artifacts(made: Path, job: Path, record: Provenance, protected: Sequence[str], force: bool) -> Path:
    """Copy what the importer made into the job's folder, and return where it went.

    A board's folder beside `made` goes along, if the import is sound.
    """
    if not made.is_dir() or not any(made.iterdir()):
        return job / REJECTED
    (made / RECORD).write_bytes(msgspec.json.encode(record))
    if not record.is_sound:
        _copy({REJECTED: made}, job, protected, force)
        return job / REJECTED
    folders = {ARTIFACTS: made}
    if made.with_name(BOARD).is_dir():
        folders[BOARD] = made.with_name(BOARD)
    try:
        _copy(folders, job, protected, force)
    except ModelError as error:
        _copy({REJECTED: made}, job, protected, force)  # They may have taken hours.
        raise ModelError(f"{error}. The import passed, and its artefacts are in {job / REJECTED}") from error
    for top in (job / REJECTED, job / ARTIFACTS):
        for folder in sorted(top.glob("**"), reverse=True):
            with suppress(OSError):  # It stays if it holds a file.
                folder.rmdir()
    return job / ARTIFACTS


def _copy(folders: Mapping[str, Path], job: Path, protected: Sequence[str], force: bool) -> None:
    outdated = [f"{name}/**/*" for name in (REJECTED, *folders)]
    with staged_folder(job, protected, force=force, outdated=outdated) as scratch:
        for name, made in folders.items():
            shutil.copytree(made, scratch / name, copy_function=shutil.copyfile, ignore_dangling_symlinks=True)


def adopt_script_output(job: Path) -> None:
    """Mark as ours what the script of `config` wrote and no one has edited. The script cannot mark files itself."""
    ours = []
    if (record := read_provenance(job / ARTIFACTS)) is not None:
        ours += [job / ARTIFACTS / RECORD, *_unedited(job / ARTIFACTS, record.files)]
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        manifest = job / BOARD / _BOARD_MANIFEST
        ours += [manifest, *_unedited(job / BOARD, msgspec.json.decode(manifest.read_bytes(), type=dict[str, str]))]
    for path in ours:
        mark(path, Path(os.path.realpath(path)))


def _unedited(folder: Path, recorded: Mapping[str, str]) -> Iterator[Path]:
    """The script only names TI's tempDir, and gives no digests of what is in it."""
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if not path.is_file() or path.is_symlink():
            continue
        if recorded.get(name.parts[0]) == "folder" or recorded.get(name.as_posix()) == _digest(path):
            yield path


def check_provenance(artifacts: Path, model: Path | None) -> Iterator[Result]:
    job = Path(os.path.abspath(artifacts)).parent
    record = read_provenance(artifacts)
    if record is None:
        yield from _check_times(artifacts, job)
        return
    # Artefacts that were copied elsewhere have no job beside them.
    changed = [name for name, digest in record.sources.items() if _digest(job / name) not in (digest, None)]
    if not record.is_sound:
        yield fault("stale-artifacts", "the import that made them did not pass", "Its log says why.")
    elif model is not None and record.models and _digest(model) not in (*record.models, None):
        yield fault("stale-artifacts", f"they were made from another model than {model}", _AGAIN)
    elif changed:
        yield fault("stale-artifacts", f"{changed[0]} has changed since they were made", _AGAIN)
    else:
        yield from _check_times(artifacts, job, known=record.sources)


def read_provenance(artifacts: Path) -> Provenance | None:
    try:
        record = msgspec.json.decode((artifacts / RECORD).read_bytes(), type=Provenance)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
    binaries = [name for name in record.files if name.endswith(".bin") and "/" not in name]
    is_current = all(_digest(artifacts / name) == record.files[name] for name in binaries)
    return record if is_current else None


def _check_times(artifacts: Path, job: Path, known: Container[str] = ()) -> Iterator[Result]:
    """Only files with our mark count: a plain copy loses the mark along with the time."""
    made = [path.stat().st_mtime_ns for path in artifacts.glob("*.bin") if path.is_file()]
    if not made:
        return
    for pattern in _JOB_FILES:
        for path in sorted(job.glob(pattern)):
            name = path.relative_to(job).as_posix()
            if name not in known and path.is_file() and path.stat().st_mtime_ns > max(made) and is_marked(path):
                yield fault("stale-artifacts", f"{name} has changed since they were made", _AGAIN)
                return
