"""Reports as one JSON document."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from tidlcheck.findings import Report

SCHEMA = 1


def dumps(document: Any) -> str:
    """ASCII only, so that no name can steer a terminal and any encoding can print it. NaN and infinity become null."""
    values = msgspec.to_builtins(document)
    try:
        return json.dumps(values, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(values), parse_constant=lambda _: None))


def render_reports(reports: Sequence[Report]) -> str:
    return dumps({"schema": SCHEMA, "models": reports})
