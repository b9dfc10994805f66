"""`lint` and the export gate."""

from typing_extensions import Unpack

from tidlcheck.api.signatures import public
from tidlcheck.errors import ModelError, TidlcheckError
from tidlcheck.findings import Report
from tidlcheck.formats import ModelSource
from tidlcheck.keywords import AnyReleaseKeywords, File, Releases, SettingKeywords
from tidlcheck.linting.run import reports_on, worst_report_on
from tidlcheck.linting.settings import checked_settings
from tidlcheck.render.text import render_report


class CheckFailed(TidlcheckError):
    """The model does not pass. The text is the report's, and `report` is the report."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return render_report(self.report)


@public
def lint(
    model: ModelSource | None = None,
    *,
    import_config: File | None = None,
    meta_arch: File | None = None,
    **keywords: Unpack[SettingKeywords],
) -> Report:
    """Predict what TIDL does with a model, given as a path or an `onnx.ModelProto`.

    A model that cannot be read gets the verdict "unreadable"; a wrong setting raises SettingsError.
    Of several releases, this is the worst report. `config=False` reads no settings file.
    `import_config` and `meta_arch` are TI's files, to check and to judge the model under. The first may name the model.
    """
    return worst_report_on(model, checked_settings(keywords), import_config, meta_arch)


@public
def lint_releases(
    model: ModelSource,
    release: Releases = "all",
    *,
    import_config: File | None = None,
    meta_arch: File | None = None,
    **keywords: Unpack[AnyReleaseKeywords],
) -> list[Report]:
    """As `lint`, with a report for each release, oldest first."""
    return reports_on(model, checked_settings({**keywords, "release": release}), import_config, meta_arch)


@public
def check(
    model: ModelSource | None = None,
    *,
    import_config: File | None = None,
    meta_arch: File | None = None,
    **keywords: Unpack[SettingKeywords],
) -> Report:
    """As `lint`, but raises CheckFailed where `tidlcheck lint` would exit 1, and ModelError where it would exit 2."""
    settings = checked_settings(keywords)
    report = worst_report_on(model, settings, import_config, meta_arch)
    if report.verdict == "unreadable":
        raise ModelError(f"{report.path or 'the model'}: {report.findings[0].message}")
    if not report.passes(settings.fail_on):
        raise CheckFailed(report)
    return report
