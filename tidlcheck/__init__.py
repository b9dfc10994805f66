"""Predict what Texas Instruments' TIDL importer does with a neural network, and rewrite it to import whole."""

import importlib
from typing import TYPE_CHECKING, Any

from tidlcheck.errors import ModelError, SettingsError, TidlcheckError

if TYPE_CHECKING:
    from tidlcheck.api.annotate import annotate
    from tidlcheck.api.baseline import Baseline
    from tidlcheck.api.bisect import Bisection, bisect
    from tidlcheck.api.config import ConfigResult, write_config
    from tidlcheck.api.doctor import Diagnosis, doctor
    from tidlcheck.api.extract import Part, extract
    from tidlcheck.api.fix import FixResult, fix
    from tidlcheck.api.lint import CheckFailed, check, lint, lint_releases
    from tidlcheck.api.log import log
    from tidlcheck.api.pages import html_comparison, html_report
    from tidlcheck.api.profile import profile
    from tidlcheck.api.run_import import ImportResult, run_import
    from tidlcheck.api.simulate import Simulation, simulate
    from tidlcheck.api.verify import Comparison, verify
    from tidlcheck.findings import Finding, Report
    from tidlcheck.formats.search import find_models

__all__ = [
    "Baseline",
    "Bisection",
    "CheckFailed",
    "Comparison",
    "ConfigResult",
    "Diagnosis",
    "Finding",
    "FixResult",
    "ImportResult",
    "ModelError",
    "Part",
    "Report",
    "SettingsError",
    "Simulation",
    "TidlcheckError",
    "annotate",
    "bisect",
    "check",
    "doctor",
    "extract",
    "find_models",
    "fix",
    "html_comparison",
    "html_report",
    "lint",
    "lint_releases",
    "log",
    "profile",
    "run_import",
    "simulate",
    "verify",
    "write_config",
]

# Loaded on first use, so that `tidlcheck --help` does not wait for onnx, nor `lint` for the machinery of `fix`.
_HOMES = {
    **dict.fromkeys(("lint", "lint_releases", "check", "CheckFailed"), "tidlcheck.api.lint"),
    **dict.fromkeys(("fix", "FixResult"), "tidlcheck.api.fix"),
    **dict.fromkeys(("verify", "Comparison"), "tidlcheck.api.verify"),
    **dict.fromkeys(("extract", "Part"), "tidlcheck.api.extract"),
    **dict.fromkeys(("bisect", "Bisection"), "tidlcheck.api.bisect"),
    **dict.fromkeys(("Finding", "Report"), "tidlcheck.findings"),
    "annotate": "tidlcheck.api.annotate",
    "Baseline": "tidlcheck.api.baseline",
    "find_models": "tidlcheck.formats.search",
    **dict.fromkeys(("html_report", "html_comparison"), "tidlcheck.api.pages"),
    "profile": "tidlcheck.api.profile",
    **dict.fromkeys(("write_config", "ConfigResult"), "tidlcheck.api.config"),
    **dict.fromkeys(("run_import", "ImportResult"), "tidlcheck.api.run_import"),
    **dict.fromkeys(("doctor", "Diagnosis"), "tidlcheck.api.doctor"),
    **dict.fromkeys(("simulate", "Simulation"), "tidlcheck.api.simulate"),
    "log": "tidlcheck.api.log",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tidlcheck' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)
