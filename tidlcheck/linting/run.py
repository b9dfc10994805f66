"""Linting one model for each release that the settings name."""

import os

from tidlcheck.errors import ModelError
from tidlcheck.findings import Report, worst
from tidlcheck.formats import ModelSource, skimmed_model
from tidlcheck.keywords import File
from tidlcheck.linting.report import report_on, unreadable_report
from tidlcheck.target.settings import Settings


def reports_on(
    model: ModelSource | None, settings: Settings, import_config: File | None = None, meta_arch: File | None = None
) -> list[Report]:
    """A report for each release, oldest first; a single one for a model that cannot be read."""
    if model is None or import_config is not None or meta_arch is not None:
        from tidlcheck.linting.setups import lint_setup

        return [lint_setup(model, one, import_config, meta_arch) for one in settings.by_release()]
    path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    try:
        with skimmed_model(model) as graph:
            return [report_on(graph, one, path) for one in settings.by_release()]
    except ModelError as error:
        return [unreadable_report(path, settings, error)]


def worst_report_on(
    model: ModelSource | None, settings: Settings, import_config: File | None = None, meta_arch: File | None = None
) -> Report:
    """The report that decides whether the model passes on every release."""
    return worst(reports_on(model, settings, import_config, meta_arch), settings.fail_on)
