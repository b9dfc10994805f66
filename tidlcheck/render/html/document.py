"""The file: styles, scripts and the views as JSON, under a policy that lets nothing else load or run."""

import base64
import hashlib
import html
import json
import math
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from tidlcheck.errors import plain
from tidlcheck.render.html.layout import BOX_HEIGHT, BOX_WIDTH
from tidlcheck.render.html.view import View

_STYLES = ("colours", "frame", "cards", "tables", "graph", "chart")
_SCRIPTS = ("elements", "tabs", "list", "details", "tables", "stack", "boxes", "graph", "chart", "search", "start")
"""They run as one script, in this order. The last starts the page."""


def render_document(views: Sequence[View], shown: int = 0) -> str:
    """`shown` is the view that it opens at. The result is ASCII."""
    template = _asset("page.html")
    style = "".join(_asset(f"page.{name}.css") for name in _STYLES)
    script = '"use strict";\n' + "".join(_asset(f"page.{name}.js") for name in _SCRIPTS)
    data = {"views": _plain(msgspec.to_builtins(views)), "shown": shown, "box": (BOX_WIDTH, BOX_HEIGHT)}
    verdicts = "\n".join(plain(f"{view.tab}: {_verdict(view)}") for view in views)
    return Template(template).substitute(
        title=_escaped(plain(_verdict(views[shown]))),
        verdicts=_escaped(verdicts),
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        # Without a "<", nothing in it can end the element or start a comment.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _verdict(view: View) -> str:
    """For a reader without the scripts."""
    verdict = f"{view.qualifier} {view.verdict}".strip()
    return ": ".join(filter(None, (view.title, verdict, view.headline)))


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="ascii")


def _plain(value: Any) -> Any:
    """A name shows as in the terminal, so a mark that turns the text around cannot disguise it."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no such number, and the whole page would stay blank.
    return plain(value) if isinstance(value, str) else value


def _escaped(text: str) -> str:
    return html.escape(text).encode("ascii", "xmlcharrefreplace").decode()


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
