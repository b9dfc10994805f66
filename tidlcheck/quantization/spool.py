"""Frames that are gone through many times, kept in memory while they are few and in a temporary file beyond that."""

import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from tidlcheck.errors import TidlcheckError
from tidlcheck.frames.frame import Frame

_MOST_BYTES_IN_MEMORY = 64 << 20


class Spool:
    """Frames with the same keys, in the order in which they were added."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, prefix="tidlcheck-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._names: list[str] = []
        self._starts: list[int] = []
        self._end = 0

    def append(self, frame: Frame) -> None:
        self._names = list(frame)
        self._starts.append(self._end)
        try:
            self._file.seek(self._end)
            for values in frame.values():
                np.save(self._file, values, allow_pickle=False)
            self._end = self._file.tell()
        except OSError as error:
            raise TidlcheckError(f"the frames cannot be kept in {tempfile.gettempdir()}: {error.strerror}") from error

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Frame]:
        for start in self._starts:
            self._file.seek(start)
            yield {name: np.load(self._file) for name in self._names}
