"""Reports as Markdown, for a pull request or a job's summary. All that a model can name is set as code."""

import re
from collections.abc import Iterator, Sequence

from tidlcheck.errors import plain
from tidlcheck.findings import Report
from tidlcheck.render.postprocessing import postprocessing_remedies, postprocessing_summary, split_findings
from tidlcheck.render.sources import describe_sources
from tidlcheck.render.text import advice, grouped, headline, label_of, nodes_of, remedy, summary, what_was_seen
from tidlcheck.target.settings import FailOn


def render_markdown(reports: Sequence[Report], fail_on: FailOn) -> str:
    parts = [_table(reports, fail_on)] if len(reports) > 1 else []
    return "\n\n".join([*parts, *(part for report in reports for part in _section(report))])


def _table(reports: Sequence[Report], fail_on: FailOn) -> str:
    lines = ["| Model | Target | Verdict | Passes |", "| --- | --- | --- | --- |"]
    for report in reports:
        name = _code(report.path or "model").replace("|", r"\|")
        passes = "yes" if report.passes(fail_on) else "**no**"
        lines.append(f"| {name} | {report.target} | {report.verdict} | {passes} |")
    return "\n".join(lines)


def _section(report: Report) -> Iterator[str]:
    yield f"### {_code(report.path or 'model')}: {report.verdict}"
    if report.verdict == "unreadable":
        yield _code(report.findings[0].message)
        return
    yield _prose(" ".join(f"{line[0].upper()}{line[1:].rstrip('.')}." for line in (headline(report), *summary(report))))
    listed, summed_up = split_findings(report)
    for group in grouped(listed):
        first = group[0]
        where = f" at {_code(nodes_of(group))}" if first.node is not None else ""
        head = f"- **{label_of(first)} {first.code} {first.name}**{where}"
        details = [_code(text) for text in (what_was_seen(group), describe_sources(group)) if text]
        yield "\n  - ".join([head, *details, _prose(remedy(group))])
    if report.postprocessing is not None:
        ways = [f"{_prose(way)}: {_code(command)}" for way, command in postprocessing_remedies(report)]
        yield "\n  - ".join([f"- **post-processing**: {_prose(postprocessing_summary(report, summed_up))}", *ways])
    yield from map(_prose, advice(report))


def _code(text: str) -> str:
    """Nothing in a code span becomes markup, a link or a mention."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {plain(text)} {fence}" if "`" in text else f"`{plain(text)}`"


def _prose(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&~$])", r"\\\1", plain(text))
