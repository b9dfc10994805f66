"""The first tab of a page with several models or releases: a row for each."""

from collections import Counter
from collections.abc import Sequence

from tidlcheck.findings import VERDICTS, Report
from tidlcheck.findings.order import is_knock_on
from tidlcheck.findings.report import rank
from tidlcheck.render import text
from tidlcheck.render.html.view import Cell, Column, Links, Row, Table, View
from tidlcheck.target.settings import FailOn

OVERVIEW = "overview"
_COLUMNS = (
    Column("Model"),
    Column("Verdict"),
    Column("Passes"),
    Column("Offloaded", "number"),
    Column("Subgraphs", "number"),
    Column("Findings", "number"),
    Column("First finding"),
)


def overview(reports: Sequence[Report], tabs: Sequence[str], fail_on: FailOn) -> View:
    """`tabs` has the name of each report's view."""
    passing = sum(report.passes(fail_on) for report in reports)
    counts = Counter(report.verdict for report in reports)
    targets = dict.fromkeys(str(report.target) for report in reports)
    noun = "model" if len(targets) == 1 else "report"
    worst_first = sorted(zip(reports, tabs, strict=True), key=lambda pair: rank(pair[0], fail_on))
    rows = tuple(_row(report, tab, fail_on) for report, tab in worst_first)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    return View(
        tab=OVERVIEW,
        title="",
        verdict="passed" if passing == len(reports) else "failed",
        headline=f"{passing:,} of {text.counted(len(reports), noun)} pass",
        lines=(tally, *targets) if len(targets) == 1 else (tally,),
        tables=(Table(f"{noun.capitalize()}s", _COLUMNS, rows, "The worst first. A row opens its report."),),
    )


def _row(report: Report, tab: str, fail_on: FailOn) -> Row:
    serious = [finding for finding in report.findings if finding.severity != "note" and not is_knock_on(finding)]
    first = ""
    if report.verdict == "unreadable":
        first = text.headline(report)
    elif serious:
        first = f"{serious[0].code} {serious[0].name}"
        if serious[0].op:
            first += f" ({serious[0].op})"
    cells = (
        Cell(tab),
        Cell(report.verdict, VERDICTS.index(report.verdict), report.verdict),
        Cell("yes" if report.passes(fail_on) else "no"),
        *_placement_cells(report),
        Cell(f"{len(serious):,}", len(serious)),
        Cell(first),
    )
    return Row(cells, Links((), tab=tab))


def _placement_cells(report: Report) -> tuple[Cell, Cell]:
    counts = Counter(node.placement for node in report.nodes)
    total = counts["accelerator"] + counts["cpu"]
    if not total:
        return Cell(""), Cell("")
    offloaded = Cell(f"{counts['accelerator']:,} of {total:,}", counts["accelerator"] / total)
    return offloaded, Cell(str(report.subgraphs), report.subgraphs)
