"""Predict what Texas Instruments' TIDL importer does with a neural network, and rewrite it to import whole."""

import importlib
from typing import TYPE_CHECKING, Any

from tidlcheck.errors import ModelError, SettingsError, TidlcheckError

if TYPE_CHECKING:
    from tidlcheck.api.config import ConfigResult, write_config
    from tidlcheck.api.doctor import Diagnosis, doctor
    from tidlcheck.api.fix import FixResult, fix
    from tidlcheck.api.lint import CheckFailed, check, lint, lint_releases
    from tidlcheck.api.log import log
    from tidlcheck.api.run_import import ImportResult, run_import
    from tidlcheck.findings import Finding, Report

__all__ = [
    "CheckFailed",
    "ConfigResult",
    "Diagnosis",
    "Finding",
    "FixResult",
    "ImportResult",
    "ModelError",
    "Report",
    "SettingsError",
    "TidlcheckError",
    "check",
    "doctor",
    "fix",
    "lint",
    "lint_releases",
    "log",
    "run_import",
    "write_config",
]

# Loaded on first use, so that `tidlcheck --help` does not wait for onnx, nor `lint` for the machinery of `fix`.
_HOMES = {
    **dict.fromkeys(("lint", "lint_releases", "check", "CheckFailed"), "tidlcheck.api.lint"),
    **dict.fromkeys(("fix", "FixResult"), "tidlcheck.api.fix"),
    **dict.fromkeys(("Finding", "Report"), "tidlcheck.findings"),
    **dict.fromkeys(("write_config", "ConfigResult"), "tidlcheck.api.config"),
    **dict.fromkeys(("run_import", "ImportResult"), "tidlcheck.api.run_import"),
    **dict.fromkeys(("doctor", "Diagnosis"), "tidlcheck.api.doctor"),
    "log": "tidlcheck.api.log",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tidlcheck' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)
