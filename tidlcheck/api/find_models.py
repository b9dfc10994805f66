"""`tidlcheck.find_models`."""

import os
from collections.abc import Iterable

from tidlcheck.api.signatures import public
from tidlcheck.formats import search
from tidlcheck.keywords import File


@public
def find_models(places: File | Iterable[File], on_skip: search.OnSkip | None = None) -> list[str]:
    """The models in some files, folders or globs, each once, as `tidlcheck lint` finds them.

    A place that gives no model is kept as it is, so that it is reported as unreadable and never passes unseen.
    `on_skip` is called with each path that is passed over, and the reason.
    """
    if isinstance(places, str | os.PathLike):
        places = [places]
    return search.find_models(places, on_skip)
