"""A release's table over its neighbour's, with the evidence that each fact then has."""

from collections.abc import Mapping
from typing import Any

from tidlcheck.graph import FORMATS
from tidlcheck.target.documents import overlay

_OWN_KEYS = ("names", "backports", "later_tools_differ", "shares_source", "basis")
_OF_ONE_RELEASE = ("measured", "source")
"""What was measured on one release, or read in its source, is only inferred for another."""


def inherit(base: Mapping[str, Any], base_key: str, own: Mapping[str, Any]) -> dict[str, Any]:
    """A row of `own` that gives no evidence has that of the release's `basis`."""
    kept = {key: value for key, value in _spelt_out(base).items() if key not in _OWN_KEYS}
    return overlay(kept if own.get("shares_source") else _carried(kept, base_key), _stamped(own))


def _spelt_out(document: Mapping[str, Any]) -> dict[str, Any]:
    """Each rule with its operator's evidence, which a later table may change for the operator alone."""

    def operator(row: Mapping[str, Any]) -> dict[str, Any]:
        fact = {key: row[key] for key in ("evidence", "source")}
        rules = {name: rule if "like" in rule else fact | rule for name, rule in row.get("rules", {}).items()}
        return {**row, "rules": rules}

    return {**document, **{name: {op: operator(row) for op, row in document[name].items()} for name in FORMATS}}


def _carried(part: Any, base_key: str) -> Any:
    if not isinstance(part, dict):
        return part
    carried = {key: _carried(value, base_key) for key, value in part.items()}
    if part.get("evidence") in _OF_ONE_RELEASE:
        carried["evidence"] = "inferred"
        carried["source"] = f"{part.get('source', 'the importer')} (release {base_key})"
    return carried


def _stamped(own: Mapping[str, Any]) -> dict[str, Any]:
    fact = {key: own["basis"][key] for key in ("evidence", "source")}

    def rows(table: Mapping[str, Any]) -> dict[str, Any]:
        return {name: fact | row for name, row in table.items()}

    def operator(row: Mapping[str, Any]) -> dict[str, Any]:
        return {**(fact if row.keys() - {"rules"} else {}), **row, "rules": rows(row.get("rules", {}))}

    stamped = dict(own)
    for key, part in own.items():
        if key in FORMATS:
            stamped[key] = {op: operator(row) for op, row in part.items()}
        elif key in ("faults", "fusions", "readers"):
            stamped[key] = rows(part)
        elif isinstance(part, dict):
            stamped[key] = fact | part
    return stamped
