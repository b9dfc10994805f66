"""Reports as GitHub Actions' workflow commands. A step shows only ten of a kind, so equal findings are grouped."""

from collections.abc import Iterator, Sequence

from tidlcheck.errors import plain
from tidlcheck.findings import Report
from tidlcheck.render.text import grouped, headline, nodes_of, remedy, what_was_seen
from tidlcheck.target.settings import FailOn


def render_github(reports: Sequence[Report], fail_on: FailOn) -> str:
    return "\n".join(line for report in reports for line in _annotations(report, fail_on))


def _annotations(report: Report, fail_on: FailOn) -> Iterator[str]:
    yield _command("notice", report, f"{report.verdict} on {report.target}", headline(report))
    for group in grouped(report.findings):
        first = group[0]
        level = "error" if first.counts(fail_on) else "notice" if first.severity == "note" else "warning"
        where = [nodes_of(group)] if first.node is not None else []
        title = f"{first.code} {first.name} on {report.target}"
        yield _command(level, report, title, *where, what_was_seen(group), remedy(group))


def _command(level: str, report: Report, title: str, *lines: str) -> str:
    """The log shows only the message, so that names the file too."""
    name = report.path or "model"
    message = "%0A".join(map(_data, (f"{name}: {lines[0]}", *lines[1:])))
    return f"::{level} file={_property(name)},title={_property(title)}::{message}"


def _data(text: str) -> str:
    return plain(text).replace("%", "%25")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
