"""The findings on the corpus's models, kept as text in tests/corpus/findings."""

import difflib
import os
from urllib.parse import quote

import pytest

from support.corpus import CORPUS

FOLDER = CORPUS / "findings"
UPDATE = "UPDATE_SNAPSHOTS=1 pytest tests/importer/test_corpus.py"
_NO_FINDINGS = "-"
_MAX_DIFF_LINES = 80


def describe(report):
    """Each finding's code, effect, node and cure. They are sorted, as their order is the report's own matter."""
    entries = []
    for finding in report.findings:
        words = [finding.code, finding.effect]
        if finding.output is not None:
            # Some models test names that are thousands of characters long.
            words.append(quote(finding.output[-40:], safe="/;:"))
        if finding.fix is not None:
            words.append(f"({finding.fix.name})")
        entries.append(" ".join(words))
    return ", ".join(sorted(entries)) or _NO_FINDINGS


def read(snapshot):
    """The findings, by the model's name."""
    lines = (FOLDER / f"{snapshot}.tsv").read_text(encoding="utf-8").splitlines()
    return dict(line.split("\t") for line in lines)


def codes_held():
    rows = (findings for path in FOLDER.glob("*.tsv") for findings in read(path.stem).values())
    return {entry.split()[0] for findings in rows if findings != _NO_FINDINGS for entry in findings.split(", ")}


def assert_matches(snapshot, reports, base=None, left_out=()):
    """A snapshot lists the models that have findings or, with a `base`, those that differ from that snapshot."""
    usual = read(base) if base else {}
    described = {name: describe(report) for name, report in reports.items()}
    actual = [f"{name}\t{text}" for name, text in described.items() if text != usual.get(name, _NO_FINDINGS)]
    path = FOLDER / f"{snapshot}.tsv"
    if os.environ.get("UPDATE_SNAPSHOTS") == "1":
        assert not (base and "PYTEST_XDIST_WORKER" in os.environ), "update without -n, so that the base comes first"
        path.write_text("".join(f"{line}\n" for line in actual), encoding="utf-8")
    expected = [line for line in path.read_text(encoding="utf-8").splitlines() if line.split("\t")[0] not in left_out]
    if actual != expected:
        diff = list(difflib.unified_diff(expected, actual, path.name, "lint", n=0, lineterm=""))
        changes = [line for line in diff if not line.startswith("@@")]
        shown = changes[:_MAX_DIFF_LINES]
        if len(changes) > len(shown):
            shown.append(f"and {len(changes) - len(shown)} more lines")
        advice = f"If that is meant, run `{UPDATE}` and review the diff."
        pytest.fail("\n".join(["The findings have changed:", *shown, advice]), pytrace=False)
