"""From the paths that the user gives to the files that hold frames."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from tidlcheck.errors import SettingsError
from tidlcheck.frames.images import image_formats, is_image

NUMPY_SUFFIXES = (".npy", ".npz")
RAW_SUFFIXES = (".bin", ".raw", ".dat", ".y")
_NAMES_SHOWN = 3


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in NUMPY_SUFFIXES + RAW_SUFFIXES


def some_of(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(names[:_NAMES_SHOWN])
    return shown if len(names) <= _NAMES_SHOWN else f"{shown} and {len(names) - _NAMES_SHOWN} more"


class FileFinder:
    """Finds the images and arrays in files, folders and lists. It records what it read, and what it passed over."""

    def __init__(self, leave_out: Collection[Path] = ()) -> None:
        self.files: list[Path] = []
        self.skipped: list[Path] = []
        self._leave_out = {os.path.realpath(path) for path in leave_out}

    def find(self, source: Path) -> list[Path]:
        try:
            if source.is_dir():
                found = self._in_folder(source)
            else:
                _require_file(source)
                found = [source] if _holds_frames(source) else self._in_list(source)
        except (OSError, ValueError) as error:
            if isinstance(error, SettingsError):
                raise
            raise SettingsError(f"cannot read {source}: {getattr(error, 'strerror', None) or error}") from error
        if not found:
            raise SettingsError(f"{source}: holds no images or arrays")
        self.files += found
        return found

    def _in_folder(self, top: Path) -> list[Path]:
        files, visited, pending = [], set(), [top]
        while pending:
            folder = pending.pop()
            if os.path.realpath(folder) in visited:
                self.skipped.append(folder)
                continue
            visited.add(os.path.realpath(folder))
            for path in sorted(folder.iterdir(), reverse=True):
                if path.name.startswith(".") or os.path.realpath(path) in self._leave_out:
                    self.skipped.append(path)
                elif path.is_dir():
                    pending.append(path)
                else:
                    files.append(path)
        files.sort()
        suffixes = {*NUMPY_SUFFIXES, *image_formats()}
        if not any(path.suffix.lower() in suffixes for path in files):
            # Beside images or arrays, a .bin or .dat file is more likely something else.
            suffixes = set(RAW_SUFFIXES)
        found = []
        for path in files:
            if path.suffix.lower() in suffixes:
                _require_file(path)
                found.append(path)
            else:
                self.skipped.append(path)
        return found

    def _in_list(self, listing: Path) -> list[Path]:
        self.files.append(listing)
        try:
            lines = listing.read_text(encoding="utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise SettingsError(f"{listing} is no image or array, and no list of them in UTF-8 text") from error
        found = []
        for number, line in enumerate(map(str.strip, lines), 1):
            if not line or line.startswith("#"):
                continue
            path = _listed_path(line, listing)
            if not os.path.isfile(path) or not _holds_frames(path):
                raise SettingsError(f"{listing}, line {number}: {line[:200]!r} is not there, or is no image or array")
            found.append(path)
        return found


def _require_file(path: Path) -> None:
    if not path.exists():
        raise SettingsError(f"cannot read {path}: it is not there")
    if not path.is_file():
        raise SettingsError(f"cannot read {path}: it is not a regular file")


def _holds_frames(path: Path) -> bool:
    return is_array_file(path) or path.suffix.lower() in image_formats() or is_image(path)


def _listed_path(line: str, listing: Path) -> Path:
    """TI's own lists have a label after each path, and their paths count from the working folder."""
    words = line.rsplit(maxsplit=1)
    if len(words) == 2 and words[1].removeprefix("-").isdecimal():
        line = words[0]
    path = Path(line.strip('"'))
    return path if os.path.exists(path) else listing.parent / path


def files_behind(sources: Sequence[str]) -> list[str]:
    """The files that these paths stand for, with any lists of them."""
    finder = FileFinder()
    for source in sources:
        finder.find(Path(source))
    return [str(path) for path in finder.files]
