"""Reports as SARIF 2.1.0, for code scanning."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tidlcheck.errors import plain
from tidlcheck.findings import Finding, Report, codes
from tidlcheck.render.json import dumps
from tidlcheck.render.sources import describe_source, local_line
from tidlcheck.render.text import remedy
from tidlcheck.target.settings import FailOn

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def render_sarif(reports: Sequence[Report], fail_on: FailOn) -> str:
    """Ignored findings are left out, since GitHub shows a suppressed result as an open alert."""
    names = list(dict.fromkeys(found.name for report in reports for found in report.findings))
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
        _result(report, found, fail_on) | {"ruleIndex": names.index(found.name), "partialFingerprints": fingerprints}
        for report in reports
        for found, fingerprints in zip(report.findings, _fingerprints(report), strict=True)
    ]
    run = {
        "tool": {"driver": {"name": "tidlcheck", "version": version("tidlcheck"), "rules": rules}},
        "invocations": [{"executionSuccessful": all(report.verdict != "unreadable" for report in reports)}],
        "results": results,
    }
    return dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _result(report: Report, found: Finding, fail_on: FailOn) -> dict[str, Any]:
    # A model has no lines, but GitHub wants one.
    in_model = _location(report.path or "model", 1)
    in_code = local_line(found.source)
    location = in_model if in_code is None else _location(*in_code)
    where = ""
    if found.node is not None:
        location["logicalLocations"] = [{"name": found.node, "fullyQualifiedName": found.output or "", "kind": "node"}]
        where = f"{found.op} '{found.node}'"
        if found.source is not None:
            where += f" {describe_source(found.source)}"
        where += ": "
    if in_code is not None:
        where = f"{report.path or 'model'}: {where}"
    result = {
        "ruleId": found.code,
        "level": "error" if found.counts(fail_on) else "note" if found.severity == "note" else "warning",
        "message": _message(f"{where}{found.message} ({report.target}). {remedy([found])}"),
        "locations": [location],
        "properties": {"severity": found.severity, "effect": found.effect, "evidence": found.evidence},
    }
    if in_code is not None:
        result["relatedLocations"] = [in_model]
    return result


def _location(path: str, line: int) -> dict[str, Any]:
    return {"physicalLocation": {"artifactLocation": {"uri": _uri(path)}, "region": {"startLine": line}}}


def _fingerprints(report: Report) -> Iterator[dict[str, str]]:
    """For each finding. They hold no line of the user's code, so an alert survives an edit above it."""
    uri = _uri(report.path or "model")
    occurrences: Counter[str] = Counter()
    for found in report.findings:
        identity = dumps([uri, report.target, found.code, found.effect, found.output or found.message])
        digest = hashlib.sha256(identity.encode()).hexdigest()
        occurrences[digest] += 1
        # GitHub reads only the second.
        yield {"tidlcheck/v1": digest, "primaryLocationLineHash": f"{digest[:16]}:{occurrences[digest]}"}


def _uri(path: str) -> str:
    """From the working folder if it lies there, since code scanning looks for it in the repository."""
    whole = Path(os.path.abspath(path))
    if whole.is_relative_to(Path.cwd()):
        return quote(os.fsencode(whole.relative_to(Path.cwd()).as_posix()))
    return whole.as_uri()


def _message(text: str) -> dict[str, str]:
    """Even in SARIF's plain text, {0} is a placeholder and [text](target) a link."""
    return {"text": plain(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")}
