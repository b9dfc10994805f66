"""Reports as SARIF 2.1.0, for code scanning."""

import hashlib
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tidlcheck.errors import plain
from tidlcheck.findings import Finding, Report, codes
from tidlcheck.render.json import dumps
from tidlcheck.render.text import remedy
from tidlcheck.target.settings import FailOn

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def render_sarif(reports: Sequence[Report], fail_on: FailOn) -> str:
    names = list(dict.fromkeys(found.name for report in reports for found in report.findings + report.ignored))
    rules = [
        {
            "id": code.code,
            "name": code.name,
            "shortDescription": {"text": code.name},
            "fullDescription": _message(code.rule),
            "help": _message(code.cure),
        }
        for code in map(codes().__getitem__, names)
    ]
    results = [
        _result(report, found, fail_on) | {"ruleIndex": names.index(found.name), "suppressions": suppressions}
        for report in reports
        for findings, suppressions in ((report.findings, []), (report.ignored, [{"kind": "external"}]))
        for found in findings
    ]
    run = {
        "tool": {"driver": {"name": "tidlcheck", "version": version("tidlcheck"), "rules": rules}},
        "invocations": [{"executionSuccessful": all(report.verdict != "unreadable" for report in reports)}],
        "results": results,
    }
    return dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _result(report: Report, found: Finding, fail_on: FailOn) -> dict[str, Any]:
    uri = _uri(report.path or "model")
    # A model has no lines, but GitHub wants one.
    location: dict[str, Any] = {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}}
    if found.node is not None:
        location["logicalLocations"] = [{"name": found.node, "fullyQualifiedName": found.output or "", "kind": "node"}]
    where = f"{found.op} '{found.node}': " if found.node is not None else ""
    identity = dumps([uri, report.target, found.code, found.effect, found.output or found.message])
    return {
        "ruleId": found.code,
        "level": "error" if found.counts(fail_on) else "note" if found.severity == "note" else "warning",
        "message": _message(f"{where}{found.message} ({report.target}). {remedy([found])}"),
        "locations": [location],
        "partialFingerprints": {"tidlcheck/v1": hashlib.sha256(identity.encode()).hexdigest()},
        "properties": {"severity": found.severity, "effect": found.effect, "evidence": found.evidence},
    }


def _uri(path: str) -> str:
    """From the working folder if it lies there, since code scanning looks for it in the repository."""
    whole = Path(os.path.abspath(path))
    if whole.is_relative_to(Path.cwd()):
        return quote(os.fsencode(whole.relative_to(Path.cwd()).as_posix()))
    return whole.as_uri()


def _message(text: str) -> dict[str, str]:
    """Even in SARIF's plain text, {0} is a placeholder and [text](target) a link."""
    return {"text": plain(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")}
