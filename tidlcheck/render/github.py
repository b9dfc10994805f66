"""Reports as GitHub Actions' workflow commands. A step shows only ten of a kind, so equal findings are grouped."""

from collections.abc import Iterator, Sequence

from tidlcheck.errors import plain
from tidlcheck.findings import Finding, Report
from tidlcheck.render.postprocessing import postprocessing_remedies, postprocessing_summary, split_findings
from tidlcheck.render.sources import describe_sources, local_line
from tidlcheck.render.text import grouped, headline, nodes_of, remedy, what_was_seen
from tidlcheck.target.settings import FailOn


def render_github(reports: Sequence[Report], fail_on: FailOn) -> str:
    return "\n".join(line for report in reports for line in _annotations(report, fail_on))


def _annotations(report: Report, fail_on: FailOn) -> Iterator[str]:
    yield _command("notice", report, f"{report.verdict} on {report.target}", headline(report))
    listed, summed_up = split_findings(report)
    for group in grouped(listed):
        for place, findings in _by_line(group).items():
            first = findings[0]
            where = nodes_of(findings) if first.node is not None else ""
            lines = filter(None, (where, what_was_seen(findings), describe_sources(findings), remedy(findings)))
            title = f"{first.code} {first.name} on {report.target}"
            yield _command(_level(findings, fail_on), report, title, *lines, place=place)
    if report.postprocessing is not None:
        ways = [f"{way}: {command}" for way, command in postprocessing_remedies(report)]
        title = f"post-processing on {report.target}"
        yield _command(_level(summed_up, fail_on), report, title, postprocessing_summary(report, summed_up), *ways)


def _by_line(group: Sequence[Finding]) -> dict[tuple[str, int] | None, list[Finding]]:
    by_line: dict[tuple[str, int] | None, list[Finding]] = {}
    for finding in group:
        by_line.setdefault(local_line(finding.source), []).append(finding)
    return by_line


def _level(findings: Sequence[Finding], fail_on: FailOn) -> str:
    if any(finding.counts(fail_on) for finding in findings):
        return "error"
    return "notice" if all(finding.severity == "note" for finding in findings) else "warning"


def _command(level: str, report: Report, title: str, *lines: str, place: tuple[str, int] | None = None) -> str:
    """The log shows only the message, so that names the model too. `place` is a line of the user's code."""
    name = report.path or "model"
    message = "%0A".join(map(_data, (f"{name}: {lines[0]}", *lines[1:])))
    location = f"file={_property(name)}" if place is None else f"file={_property(place[0])},line={place[1]}"
    return f"::{level} {location},title={_property(title)}::{message}"


def _data(text: str) -> str:
    return plain(text).replace("%", "%25")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
