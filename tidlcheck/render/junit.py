"""Reports as JUnit XML: a test for each model and target, so that its history survives a change of findings."""

from collections.abc import Sequence
from xml.etree import ElementTree

from tidlcheck.errors import plain
from tidlcheck.findings import Report
from tidlcheck.render.text import headline, render_report
from tidlcheck.target.settings import FailOn


def render_junit(reports: Sequence[Report], fail_on: FailOn, remark: str = "") -> str:
    """`remark` ends each test's name, for reports that are not of the file as it is."""
    tags = [_outcome_tag(report, fail_on) for report in reports]
    counts = {"tests": str(len(tags)), "failures": str(tags.count("failure")), "errors": str(tags.count("error"))}
    root = ElementTree.Element("testsuites", counts, name="tidlcheck")
    suite = ElementTree.SubElement(root, "testsuite", counts, name="tidlcheck")
    for report, tag in zip(reports, tags, strict=True):
        name = plain(report.path or "model")
        case = ElementTree.SubElement(suite, "testcase", name=name + remark, classname=str(report.target), file=name)
        cause = {} if tag == "system-out" else {"type": report.verdict, "message": plain(headline(report))}
        ElementTree.SubElement(case, tag, cause).text = render_report(report, verbose=True, title=name + remark)
    ElementTree.indent(root)
    # As ASCII, which is also UTF-8 whatever the encoding of the stream that it is printed to.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "us-ascii").decode()}'


def _outcome_tag(report: Report, fail_on: FailOn) -> str:
    if report.verdict == "unreadable":
        return "error"
    return "system-out" if report.passes(fail_on) else "failure"
