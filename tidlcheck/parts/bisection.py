"""What `bisect` does: running the user's command on ever smaller parts, with a journal to resume from."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tidlcheck.analysis.formats import infer_any_shapes
from tidlcheck.analysis.input_shapes import InputShapes
from tidlcheck.edit.cut import Cutter
from tidlcheck.errors import ModelError, Option, SettingsError
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.marks import content_digest
from tidlcheck.formats.output import SUFFIXES, refuse_to_overwrite, writing
from tidlcheck.formats.sources import sources_of
from tidlcheck.graph import Graph, Node
from tidlcheck.parts.command import Command, Failure
from tidlcheck.parts.disguise import Disguise
from tidlcheck.parts.extraction import with_sizes
from tidlcheck.parts.journal import Journal, fingerprint, journal_path, load_journal
from tidlcheck.parts.results import Bisection, BisectStep, Part, described
from tidlcheck.parts.search import shrink
from tidlcheck.parts.selection import part_of, without_stray_constants
from tidlcheck.parts.writing import as_it_was, to_bytes


@dataclass(frozen=True)
class BisectOptions:
    """The arguments of `tidlcheck.bisect`."""

    command: Command
    output: Path | None
    max_runs: int | None
    resume: bool
    force: bool
    input_shapes: InputShapes | None
    progress: Callable[[BisectStep], object] | None


class _OutOfRuns(Exception):
    """The command has been run as often as `max_runs` allows."""


def bisect_model(model: ModelSource, options: BisectOptions) -> Bisection:
    """Shrink the model to a small part on which the command fails as it does on the whole."""
    original = read_model(model)
    protected = sources_of(model, original)
    _check_output(options, protected)
    sized, size_notes = with_sizes(original, options.input_shapes)
    graph = sized if options.input_shapes else original
    with tempfile.TemporaryDirectory(prefix="tidlcheck-") as folder:
        # One name for all runs, so that a message that holds it stays the same.
        scratch = Path(folder) / f"part{SUFFIXES[original.format]}"
        search = _Search(graph, options, scratch, protected)
        finished = True
        try:
            # Fixed sizes allow more cuts, unless it is a dynamic dim that makes the command fail.
            if size_notes and (options.input_shapes or search.fails_on(_whole(sized))):
                search.notes += size_notes
                graph = sized
            else:
                graph = original
            cutter = Cutter(graph, infer_any_shapes(graph))
            shrink(graph, partial(search.fails_on_nodes, cutter))
        except _OutOfRuns:
            finished = False
        part = search.conclude(finished)
    return Bisection(part, search.failure, len(original.nodes), search.runs, finished)


def _check_output(options: BisectOptions, protected: frozenset[str]) -> None:
    if options.output is None:
        return
    journal = journal_path(options.output)
    # On resuming, the journal says whether the output is the search's own.
    refuse_to_overwrite(options.output, protected, force=options.force or options.resume)
    refuse_to_overwrite(journal, protected, force=True)
    if journal.exists() and not options.resume and not options.force:
        raise SettingsError(
            f"an unfinished search left {journal}; give ", Option("resume"), ", or ", Option("force"), " to start again"
        )


def _whole(graph: Graph) -> Graph:
    return Cutter(graph, infer_any_shapes(graph)).piece(graph.nodes, graph.outputs)


class _Search:
    """Answers whether the command fails on a part, from the journal or by a run, and keeps the smallest that does."""

    def __init__(self, whole: Graph, options: BisectOptions, scratch: Path, protected: frozenset[str]) -> None:
        """The first run is on the model as it is written here, like every part, and in a copy: it may be changed."""
        self.notes: list[str] = []
        self._command = options.command
        self._output = options.output
        self._progress = options.progress
        self._force = options.force
        self._runs_left = options.max_runs
        self._scratch = scratch
        self._protected = protected
        self._smallest = whole
        self._smallest_data = as_it_was(whole)

        identity = fingerprint(whole, self._smallest_data)
        job = _digest(identity + repr((self._command.text, self._command.timeout, self._command.pattern)).encode())
        if options.resume and self._output is not None:
            self._journal = load_journal(journal_path(self._output), job)
            if self._output.exists() and content_digest(self._output).hex() in self._journal.answers:
                self._force = True
            refuse_to_overwrite(self._output, protected, force=self._force)
        else:
            self._prepare_run(self._smallest_data)
            self._journal = Journal(job, self._command.failure_on(scratch))
            self._record(_digest(identity), len(whole.nodes), fails=True)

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
        is_new = key not in self._journal.answers
        if is_new:
            self._prepare_run(data)
            fails = self._command.fails_alike(self._scratch, self.failure)
        else:
            fails = self._journal.answers[key]
        if fails and len(part.nodes) <= len(self._smallest.nodes):
            self._smallest = part
            self._smallest_data = data
            if is_new and self._output is not None:
                self._save(self._smallest_part())
        if is_new:
            self._record(key, len(part.nodes), fails)
        return fails

    def conclude(self, finished: bool) -> Part:
        """Save the smallest part. A finished search leaves no journal."""
        part = self._smallest_part()
        if finished:
            part = self._confirmed(part)
        self._save(part)
        if finished and self._output is not None:
            journal_path(self._output).unlink(missing_ok=True)
        return part

    def _prepare_run(self, data: bytes) -> None:
        """Count the run, and write the file that the command gets."""
        if self._runs_left is not None:
            if self._runs_left == 0:
                raise _OutOfRuns
            self._runs_left -= 1
        with writing(self._scratch):
            self._scratch.write_bytes(data)

    def _record(self, key: str, nodes: int, fails: bool) -> None:
        self._journal.answers[key] = fails
        if self._output is not None:
            self._journal.save(journal_path(self._output))
        if self._progress is not None:
            self._progress(BisectStep(self.runs, nodes, fails, len(self._smallest.nodes), self.failure))

    def _smallest_part(self) -> Part:
        data = self._smallest_data
        notes = list(self.notes)
        if self._smallest.format == "tflite":
            try:
                data = to_bytes(self._smallest, Disguise())
            except ModelError as error:
                notes.append(f"this file still holds all of the original: {error}")
        return described(self._smallest, data, notes, self._protected, {})

    def _save(self, part: Part) -> None:
        if self._output is not None:
            part.save(self._output, force=self._force)
            self._force = False  # From here on the file is ours, unless someone edits it.

    def _confirmed(self, part: Part) -> Part:
        """The search ran on TFLite files that hold the whole original, and the result is packed afresh."""
        if part.data == self._smallest_data:
            return part
        self._runs_left = None
        self._prepare_run(part.data)
        if self._command.fails_alike(self._scratch, self.failure):
            return part
        note = (
            "without the rest of the original file the command does not fail alike; the cause may lie in its metadata"
        )
        return replace(part, notes=(*part.notes, note))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
