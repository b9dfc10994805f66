"""The renderers for CI systems, by the name of their format."""

from collections.abc import Callable, Mapping, Sequence

from tidlcheck.findings import Report
from tidlcheck.keywords import FailOn
from tidlcheck.render.github import render_github
from tidlcheck.render.junit import render_junit
from tidlcheck.render.markdown import render_markdown
from tidlcheck.render.sarif import render_sarif

CI_RENDERERS: Mapping[str, Callable[[Sequence[Report], FailOn], str]] = {
    "sarif": render_sarif,
    "junit": render_junit,
    "github": render_github,
    "markdown": render_markdown,
}
