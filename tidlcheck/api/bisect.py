"""`tidlcheck.bisect`."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.analysis.input_shapes import InputShapes
from tidlcheck.api.extract import with_sizes
from tidlcheck.api.signatures import public
from tidlcheck.api.sources import sources_of
from tidlcheck.edit.cut import Cutter
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.marks import content_digest
from tidlcheck.formats.output import SUFFIXES, refuse_to_overwrite
from tidlcheck.graph import Graph, Node
from tidlcheck.parts.command import Command, Failure
from tidlcheck.parts.disguise import Disguise
from tidlcheck.parts.journal import Journal, fingerprint, journal_path, load_journal
from tidlcheck.parts.results import Bisection, Part, Step, described
from tidlcheck.parts.search import shrink
from tidlcheck.parts.selection import part_of, without_stray_constants
from tidlcheck.parts.writing import as_it_was, to_bytes

__all__ = ["Bisection", "Step", "bisect"]


class _OutOfRuns(Exception):
    pass


@public
def bisect(
    model: ModelSource,
    check: str,
    output: str | os.PathLike[str] | None = None,
    *,
    match: str | None = None,
    timeout: float = 300,
    max_runs: int | None = None,
    resume: bool = False,
    force: bool = False,
    input_shapes: InputShapes | None = None,
    progress: Callable[[Step], object] | None = None,
) -> Bisection:
    """Shrink a model to a small part on which the shell command `check` fails as it does on the whole.

    `{}` in the command stands for the file. With `output`, the smallest part so far is kept there, and beside it
    a journal from which to resume. Raises ModelError or SettingsError.
    """
    command = Command(check, timeout, match)
    if max_runs is not None and max_runs < 1:
        raise SettingsError("--max-runs must be 1 or more")
    if resume and output is None:
        raise SettingsError("resuming needs the output, beside which the journal lies")
    original = read_model(model)
    protected, target = sources_of(model, original), None if output is None else Path(output)
    if target is not None:
        # On resuming, the journal says whether the output is the search's own.
        refuse_to_overwrite(target, protected, force=force or resume)
        refuse_to_overwrite(journal_path(target), protected, force=True)
        if not resume and not force and journal_path(target).exists():
            raise SettingsError(
                f"an unfinished search left {journal_path(target)}; give --resume, or --force to start again"
            )
    sized, notes = with_sizes(original, input_shapes)
    with tempfile.TemporaryDirectory(prefix="tidlcheck-") as folder:
        # One name for all runs, so that a message that holds it stays the same.
        search = _Search(command, Path(folder) / f"part{SUFFIXES[original.format]}", target, protected, progress)
        search.begin(sized if input_shapes else original, resume, max_runs, force)
        finished = True
        try:
            # Fixed sizes allow more cuts, unless it is an open dim that makes the command fail.
            if notes and (input_shapes or search.fails_on(_whole(sized))):
                search.notes += notes
            else:
                sized = original
            cutter = Cutter(sized, infer_any_shapes(sized))
            shrink(sized, partial(search.fails_on_nodes, cutter))
        except _OutOfRuns:
            finished = False
        part = search.conclude(finished)
    return Bisection(part, search.failure, len(original.nodes), search.runs, finished)


def _whole(graph: Graph) -> Graph:
    return Cutter(graph, infer_any_shapes(graph)).piece(graph.nodes, graph.outputs)


class _Search:
    def __init__(
        self,
        command: Command,
        scratch: Path,
        output: Path | None,
        protected: frozenset[str],
        progress: Callable[[Step], object] | None,
    ) -> None:
        self._command, self._scratch, self._output = command, scratch, output
        self._protected, self._progress = protected, progress
        self.notes: list[str] = []

    def begin(self, whole: Graph, resume: bool, max_runs: int | None, force: bool) -> None:
        """The first run is on the model as it is written here, like every part, and in a copy: it may be changed."""
        data = as_it_was(whole)
        identity = fingerprint(whole, data)
        job = _digest(identity + repr((self._command.text, self._command.timeout, self._command.pattern)).encode())
        self._best, self._allowed = (whole, data), max_runs
        self._force = force
        if resume and self._output is not None:
            self._journal = load_journal(journal_path(self._output), job)
            if self._output.exists() and content_digest(self._output).hex() in self._journal.answers:
                self._force = True
            refuse_to_overwrite(self._output, self._protected, force=self._force)
        else:
            self._stage(data)
            self._journal = Journal(job, self._command.failure_on(self._scratch))
            self._record(_digest(identity), len(whole.nodes), True)

    @property
    def failure(self) -> Failure:
        return self._journal.failure

    @property
    def runs(self) -> int:
        return len(self._journal.answers)

    def fails_on_nodes(self, cutter: Cutter, nodes: Sequence[Node]) -> bool:
        kept = without_stray_constants(cutter.graph, nodes)
        return bool(kept) and self.fails_on(part_of(cutter, kept))

    def fails_on(self, part: Graph) -> bool:
        data = as_it_was(part)
        key = _digest(fingerprint(part, data))
        fails = known = self._journal.answers.get(key)
        if fails is None:
            self._stage(data)
            fails = self._command.fails_alike(self._scratch, self.failure)
        if fails and len(part.nodes) <= len(self._best[0].nodes):
            self._best = part, data
            if self._output is not None and known is None:
                self._save(self._part())
        if known is None:
            self._record(key, len(part.nodes), fails)
        return fails

    def _stage(self, data: bytes) -> None:
        if self._allowed is not None:
            if not self._allowed:
                raise _OutOfRuns
            self._allowed -= 1
        try:
            self._scratch.write_bytes(data)
        except OSError as error:
            raise ModelError(f"cannot write {self._scratch}: {error.strerror or error}") from error

    def _record(self, key: str, nodes: int, fails: bool) -> None:
        self._journal.answers[key] = fails
        if self._output is not None:
            self._journal.save(journal_path(self._output))
        if self._progress is not None:
            self._progress(Step(self.runs, nodes, fails, len(self._best[0].nodes), self.failure))

    def _part(self) -> Part:
        part, data = self._best
        notes = list(self.notes)
        if part.format == "tflite":
            try:
                data = to_bytes(part, Disguise())
            except ModelError as error:
                notes.append(f"this file still holds all of the original: {error}")
        return described(part, data, notes, self._protected, {})

    def _save(self, part: Part) -> None:
        if self._output is not None:
            part.save(self._output, force=self._force)
            self._force = False  # From here on the file is ours, unless someone edits it.

    def _confirmed(self, part: Part) -> Part:
        """The search ran on TFLite files that hold the whole original, and the result is packed afresh."""
        if part.data == self._best[1]:
            return part
        self._allowed = None
        self._stage(part.data)
        if self._command.fails_alike(self._scratch, self.failure):
            return part
        note = (
            "without the rest of the original file the command does not fail alike; the cause may lie in its metadata"
        )
        return replace(part, notes=(*part.notes, note))

    def conclude(self, finished: bool) -> Part:
        part = self._confirmed(self._part()) if finished else self._part()
        self._save(part)
        if finished and self._output is not None:
            journal_path(self._output).unlink(missing_ok=True)
        return part


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
