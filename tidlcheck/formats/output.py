"""Writing files: whole or not at all, never over an input, and over a user's file only with `force`.

A file may be replaced if it is empty, if we wrote it and it is unedited, or if it already holds the new content.
`protected` lists the inputs of the command; a folder among them stands for all that is in it. Links are followed, and a
file that is replaced keeps its mode.
"""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tidlcheck.errors import ModelError, Option
from tidlcheck.formats.marks import content_digest, is_marked, mark

SUFFIXES = {"onnx": ".onnx", "tflite": ".tflite", "tensorflow": ".pb"}
_STAGING_PREFIX = ".tidlcheck-"


class _Inputs:
    """The inputs by device and inode, so that no link or other spelling hides one."""

    def __init__(self, paths: Iterable[str | Path]) -> None:
        self._files = {_identity(path) for path in paths} - {None}

    def refuse(self, path: Path) -> None:
        if _identity(path) in self._files:
            raise ModelError(f"will not overwrite {path}: it is the input model or another input of this command")
        if any(_identity(parent) in self._files for parent in _real(path).parents):
            raise ModelError(f"will not write {path}: it lies inside a folder that is an input of this command")

    def __contains__(self, path: Path) -> bool:
        return any(_identity(place) in self._files for place in (path, *_real(path).parents))


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure of the system, such as a full disk, into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror or error}") from error


def refuse_to_overwrite(path: Path, protected: Iterable[str | Path], *, force: bool = False) -> None:
    """Raises ModelError if `path` may not be written. Writing checks again; calling this first spares the wait."""
    _check_place(path, _Inputs(protected))
    if not force:
        _check_owner(path)


def _check_place(path: Path, inputs: _Inputs, *, makes_folders: bool = False) -> None:
    if "\0" in str(path):
        raise ModelError(f"cannot write {path}: its name holds a null character")
    with writing(path):
        with suppress(FileNotFoundError):
            mode = path.stat().st_mode
            if stat.S_ISDIR(mode):
                raise ModelError(f"cannot write {path}: it is a folder")
            if not stat.S_ISREG(mode):
                raise ModelError(f"cannot write {path}: it is not a regular file")
        if not makes_folders and not _real(path).parent.is_dir():
            raise ModelError(f"cannot write {path}: its folder does not exist")
        inputs.refuse(path)


def _check_owner(path: Path, replacement: Path | None = None) -> None:
    with writing(path):
        if not path.exists() or path.stat().st_size == 0:
            return
        if replacement is not None and _is_same(path, replacement):
            return
        if not os.access(path, os.W_OK):
            raise ModelError(f"will not overwrite {path}: it is read-only; ", Option("force"), " replaces it")
        if not is_marked(path):
            raise ModelError(
                f"will not overwrite {path}: tidlcheck did not write it, or it was edited since; ",
                Option("force"),
                " replaces it",
            )


def _is_same(old: Path, new: Path) -> bool:
    return old.exists() and old.stat().st_size == new.stat().st_size and content_digest(old) == content_digest(new)


@contextmanager
def staged(targets: Sequence[Path], protected: Iterable[str | Path], *, force: bool = False) -> Iterator[Path]:
    """A folder in which to write files of the targets' names. They then take their places, in the order given."""
    inputs = _Inputs(protected)
    for target in reversed(targets):
        _check_place(target, inputs)
    with writing(targets[-1]), _staging_folder(_real(targets[-1]).parent) as scratch:
        yield scratch
        _put_in_place({target: scratch / target.name for target in targets}, force)


@contextmanager
def staged_folder(
    folder: Path, protected: Iterable[str | Path], *, force: bool = False, outdated: Iterable[str] = ()
) -> Iterator[Path]:
    """A folder in which to write any files and subfolders. All then take their places in `folder`, or none does.

    `outdated` has globs, from `folder`, for what an earlier run may have left. The matches that were not written again
    are removed, if they are ours and unedited.
    """
    inputs = _Inputs(protected)
    with writing(folder), _made(_real(folder)), _staging_folder(_real(folder)) as scratch:
        yield scratch
        entries = {folder / path.relative_to(scratch): path for path in sorted(scratch.rglob("*"))}
        files = {target: path for target, path in entries.items() if not path.is_dir()}
        for target in files:
            _check_place(target, inputs, makes_folders=True)
        # A file that stays the same keeps its time, by which `doctor` tells stale artefacts.
        changed = {target: new for target, new in files.items() if not (_is_same(target, new) and is_marked(target))}
        _put_in_place(changed, force, folders=[target for target in entries if target not in files])
        for pattern in outdated:
            for path in sorted(folder.glob(pattern)):
                if path not in files and path not in inputs and is_marked(path):
                    path.unlink()


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Makes a folder and its parents, and removes them again if nothing comes of it."""
    missing = [place for place in (folder, *folder.parents) if not place.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for place in missing:
            with suppress(OSError):
                place.rmdir()
        raise


@contextmanager
def _staging_folder(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=parent) as folder:
        yield Path(folder)


def _put_in_place(files: Mapping[Path, Path], force: bool, folders: Iterable[Path] = (), *, marks: bool = True) -> None:
    """`files` gives the staged file of each target. All that may fail is done before the first is renamed."""
    if not force:
        for target, new in files.items():
            _check_owner(target, new)
    for folder in folders:
        _real(folder).mkdir(exist_ok=True)
    with ExitStack() as stack:
        renames = []
        for target, new in files.items():
            real = _real(target)
            if real.parent.stat().st_dev != new.stat().st_dev:  # A rename cannot cross file systems.
                beside = stack.enter_context(_staging_folder(real.parent))
                new = Path(shutil.copy(new, beside))
            if marks and not real.parent.name.startswith(_STAGING_PREFIX):
                mark(new, real)
            _keep_permissions(real, new)
            renames.append((new, real))
        for new, real in renames:
            os.replace(new, real)


def _keep_permissions(old: Path, new: Path) -> None:
    if not old.exists():
        return
    status = old.stat()
    if sys.platform != "win32":
        with suppress(OSError):  # Anyone may keep a group that they are in, and only root the owner.
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    with suppress(PermissionError):  # Some file systems have no modes.
        new.chmod(stat.S_IMODE(status.st_mode))


def write_bytes(path: Path, data: bytes, protected: Iterable[str | Path] = (), *, force: bool = False) -> None:
    with staged([path], protected, force=force) as folder:
        (folder / path.name).write_bytes(data)


def write_text(path: Path, text: str, protected: Iterable[str | Path] = (), *, force: bool = False) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"), protected, force=force)


def update_text(path: Path, text: str) -> None:
    """For a file of the user's that we have read and add to, such as a baseline. It stays theirs: it gets no mark."""
    _check_place(path, _Inputs(()))
    with writing(path), _staging_folder(_real(path).parent) as scratch:
        (scratch / path.name).write_bytes(text.encode())
        _put_in_place({path: scratch / path.name}, force=True, marks=False)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits until no other tidlcheck holds this folder. The lock is on the folder itself, so it leaves no file."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # Some network file systems have no locks.
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
