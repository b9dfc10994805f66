"""Recognising the files that tidlcheck wrote, and that no one has edited since.

The mark is a digest of the file's name and content. It is kept in an extended attribute, so it moves with the file and
changes none of its bytes. Where the file system has no such attributes, it is the name of an empty file in the user's
state folder. A mark that is lost only means that `--force` is needed.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ATTRIBUTE = "user.tidlcheck.digest"
_CHUNK_BYTES = 2**20
_ANY_CONTENT = b""


def content_digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.digest()


def mark(staged: Path, target: Path) -> None:
    """Mark the file `staged`, which is about to be renamed to the real path `target`."""
    _store(staged, target, content_digest(staged))


@contextmanager
def growing(path: Path) -> Iterator[None]:
    """For a file that is written bit by bit. It is ours whatever it holds, also if this process is killed."""
    path = Path(os.path.realpath(path))
    _store(path, path, _ANY_CONTENT)
    try:
        yield
    finally:
        with suppress(OSError):
            mark(path, path)
        for folder in _record_folders():
            with suppress(OSError):
                (folder / _digest(str(path), _ANY_CONTENT)).unlink()


def _store(file: Path, target: Path, content: bytes) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(file, _ATTRIBUTE, _digest(target.name, content).encode())
            return
    for folder in _record_folders():
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_private(folder):
                (folder / _digest(str(target), content)).touch()
                return


def is_marked(path: Path) -> bool:
    """Whether we wrote this very content under this name. A copy that the user keeps under another name is theirs."""
    path = Path(os.path.realpath(path))
    if not path.is_file():
        return False
    contents = (content_digest(path), _ANY_CONTENT)
    if sys.platform == "linux":
        with suppress(OSError):
            if os.getxattr(path, _ATTRIBUTE) in [_digest(path.name, content).encode() for content in contents]:
                return True
    records = (folder / _digest(str(path), content) for folder in _record_folders() for content in contents)
    return any(os.path.exists(record) and _is_private(record.parent) for record in records)


def _digest(name: str, content: bytes) -> str:
    return hashlib.sha256(os.fsencode(name) + content).hexdigest()


def _record_folders() -> Iterator[Path]:
    """The second serves where the home is absent or read-only, as in many containers."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    if os.path.isabs(state):
        yield Path(state, "tidlcheck", "written")
    with suppress(OSError):
        yield Path(tempfile.gettempdir(), f"tidlcheck-written-{_user()}")


def _user() -> int:
    return 0 if sys.platform == "win32" else os.geteuid()


def _is_private(folder: Path) -> bool:
    """Records in another user's folder prove nothing."""
    return folder.lstat().st_uid == _user()
