"""Predict what Texas Instruments' TIDL importer does with a neural network, and rewrite it to import whole."""

import importlib
from typing import TYPE_CHECKING, Any

from tidlcheck.errors import ModelError, SettingsError, TidlcheckError

if TYPE_CHECKING:
    from tidlcheck.api.fix import FixResult, fix
    from tidlcheck.api.lint import CheckFailed, check, lint, lint_releases
    from tidlcheck.findings import Finding, Report

__all__ = [
    "CheckFailed",
    "Finding",
    "FixResult",
    "ModelError",
    "Report",
    "SettingsError",
    "TidlcheckError",
    "check",
    "fix",
    "lint",
    "lint_releases",
]

# Loaded on first use, so that `tidlcheck --help` does not wait for onnx, nor `lint` for the machinery of `fix`.
_HOMES = {
    **dict.fromkeys(("lint", "lint_releases", "check", "CheckFailed"), "tidlcheck.api.lint"),
    **dict.fromkeys(("fix", "FixResult"), "tidlcheck.api.fix"),
    **dict.fromkeys(("Finding", "Report"), "tidlcheck.findings"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tidlcheck' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)
