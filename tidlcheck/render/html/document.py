"""The file: a style sheet, a script and the views as JSON, under a policy that lets nothing else load or run."""

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from tidlcheck.errors import plain
from tidlcheck.render.html.layout import BOX_HEIGHT, BOX_WIDTH
from tidlcheck.render.html.view import View


def render_document(views: Sequence[View], shown: int = 0) -> str:
    """`shown` is the view that it opens at. The result is ASCII."""
    template = _asset("page.html")
    style = _asset("page.css")
    script = _asset("page.chart.js") + _asset("page.js")
    data = {"views": _plain(msgspec.to_builtins(views)), "shown": shown, "box": (BOX_WIDTH, BOX_HEIGHT)}
    verdicts = "\n".join(plain(f"{view.tab}: {view.verdict} ({view.headline})") for view in views)
    return Template(template).substitute(
        title=_escaped(plain(f"{views[shown].verdict}: {views[shown].title}")),
        verdicts=_escaped(verdicts),
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        # Without a "<", nothing in it can end the element or start a comment.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="ascii")


def _plain(value: Any) -> Any:
    """A name shows as in the terminal, so a mark that turns the text around cannot disguise it."""
    if isinstance(value, dict):
        return {key: item if key == "log" else _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return plain(value) if isinstance(value, str) else value


def _escaped(text: str) -> str:
    return html.escape(text).encode("ascii", "xmlcharrefreplace").decode()


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
