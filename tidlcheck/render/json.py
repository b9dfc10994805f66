"""Reports as one JSON document."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from tidlcheck.findings import Report

SCHEMA = 1


def dumps(document: Any) -> str:
    """ASCII only, so that no name can steer a terminal and any encoding can print it."""
    return json.dumps(msgspec.to_builtins(document))


def render_reports(reports: Sequence[Report]) -> str:
    return dumps({"schema": SCHEMA, "models": reports})
