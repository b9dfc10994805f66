"""`tidlcheck.bisect`."""

import os
from collections.abc import Callable
from pathlib import Path

from tidlcheck.analysis.input_shapes import InputShapes
from tidlcheck.api.signatures import public
from tidlcheck.errors import Option, SettingsError
from tidlcheck.formats import ModelSource
from tidlcheck.parts.bisection import BisectOptions, bisect_model
from tidlcheck.parts.command import Command
from tidlcheck.parts.results import Bisection, BisectStep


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
    progress: Callable[[BisectStep], object] | None = None,
) -> Bisection:
    """Shrink a model to a small part on which the shell command `check` fails as it does on the whole.

    `{}` in the command stands for the file. With `output`, the smallest part so far is kept there, and beside it
    a journal from which to resume. Raises ModelError or SettingsError.
    """
    if max_runs is not None and max_runs < 1:
        raise SettingsError(Option("max_runs"), " must be 1 or more")
    if resume and output is None:
        raise SettingsError("resuming needs the output, beside which the journal lies")
    path = None if output is None else Path(output)
    options = BisectOptions(Command(check, timeout, match), path, max_runs, resume, force, input_shapes, progress)
    return bisect_model(model, options)
