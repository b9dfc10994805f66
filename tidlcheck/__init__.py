"""Predict what Texas Instruments' TIDL importer does with a neural network, and rewrite it to import whole."""

import importlib
from typing import TYPE_CHECKING

# Type checkers and editors read these imports. At run time each name is loaded on first use, from `_EXPORTS`, so that
# `tidlcheck --help` does not wait for onnx, nor `lint` for the machinery of `fix`. A test keeps the two lists equal.
if TYPE_CHECKING:
    from tidlcheck.api.annotate import annotate as annotate
    from tidlcheck.api.bisect import bisect as bisect
    from tidlcheck.api.config import write_config as write_config
    from tidlcheck.api.doctor import doctor as doctor
    from tidlcheck.api.explain import explain as explain
    from tidlcheck.api.extract import extract as extract
    from tidlcheck.api.find_models import find_models as find_models
    from tidlcheck.api.fix import fix as fix
    from tidlcheck.api.lint import CheckFailed as CheckFailed
    from tidlcheck.api.lint import check as check
    from tidlcheck.api.lint import lint as lint
    from tidlcheck.api.lint import lint_releases as lint_releases
    from tidlcheck.api.log import log as log
    from tidlcheck.api.pages import html_comparison as html_comparison
    from tidlcheck.api.pages import html_profile as html_profile
    from tidlcheck.api.pages import html_report as html_report
    from tidlcheck.api.pages import html_simulation as html_simulation
    from tidlcheck.api.profile import profile as profile
    from tidlcheck.api.run_import import run_import as run_import
    from tidlcheck.api.simulate import simulate as simulate
    from tidlcheck.api.targets import targets as targets
    from tidlcheck.api.verify import verify as verify
    from tidlcheck.compare import Channels as Channels
    from tidlcheck.compare import Measure as Measure
    from tidlcheck.compare import Tolerance as Tolerance
    from tidlcheck.compare.agreement import Agreement as Agreement
    from tidlcheck.errors import ModelError as ModelError
    from tidlcheck.errors import SettingsError as SettingsError
    from tidlcheck.errors import TidlcheckError as TidlcheckError
    from tidlcheck.estimate.results import Costs as Costs
    from tidlcheck.estimate.results import Estimate as Estimate
    from tidlcheck.estimate.results import GroupCost as GroupCost
    from tidlcheck.estimate.results import LayerCost as LayerCost
    from tidlcheck.findings import Basis as Basis
    from tidlcheck.findings import Cure as Cure
    from tidlcheck.findings import Cut as Cut
    from tidlcheck.findings import Edge as Edge
    from tidlcheck.findings import Finding as Finding
    from tidlcheck.findings import FixHint as FixHint
    from tidlcheck.findings import NodeReport as NodeReport
    from tidlcheck.findings import Report as Report
    from tidlcheck.findings import Tensor as Tensor
    from tidlcheck.findings import Work as Work
    from tidlcheck.findings.finding import Source as Source
    from tidlcheck.findings.report import Postprocessing as Postprocessing
    from tidlcheck.fixes.accuracy.results import Accuracy as Accuracy
    from tidlcheck.fixes.accuracy.results import AccuracyStep as AccuracyStep
    from tidlcheck.fixes.driver.record import Change as Change
    from tidlcheck.fixes.driver.record import Skip as Skip
    from tidlcheck.fixes.driver.verify import Verification as Verification
    from tidlcheck.fixes.result import FixResult as FixResult
    from tidlcheck.graph import TensorType as TensorType
    from tidlcheck.keywords import CompileKeywords as CompileKeywords
    from tidlcheck.keywords import FrameKeywords as FrameKeywords
    from tidlcheck.keywords import PreprocessingKeywords as PreprocessingKeywords
    from tidlcheck.keywords import SettingKeywords as SettingKeywords
    from tidlcheck.keywords import TargetKeywords as TargetKeywords
    from tidlcheck.linting.baseline import Baseline as Baseline
    from tidlcheck.manual.results import DeviceSummary as DeviceSummary
    from tidlcheck.manual.results import Page as Page
    from tidlcheck.manual.results import ReleaseSummary as ReleaseSummary
    from tidlcheck.manual.results import Targets as Targets
    from tidlcheck.parts.command import Failure as Failure
    from tidlcheck.parts.results import Bisection as Bisection
    from tidlcheck.parts.results import BisectStep as BisectStep
    from tidlcheck.parts.results import Part as Part
    from tidlcheck.quantization.fitness import FrameProblem as FrameProblem
    from tidlcheck.quantization.layers import Kind as Kind
    from tidlcheck.quantization.numbers import Range as Range
    from tidlcheck.quantization.outputs import OutputPart as OutputPart
    from tidlcheck.quantization.outputs import OutputResult as OutputResult
    from tidlcheck.quantization.results import Cause as Cause
    from tidlcheck.quantization.results import Caveat as Caveat
    from tidlcheck.quantization.results import Culprit as Culprit
    from tidlcheck.quantization.results import Doubt as Doubt
    from tidlcheck.quantization.results import LayerFacts as LayerFacts
    from tidlcheck.quantization.results import LayerResult as LayerResult
    from tidlcheck.quantization.results import Reason as Reason
    from tidlcheck.quantization.results import Simulation as Simulation
    from tidlcheck.quantization.scheme import Scheme as Scheme
    from tidlcheck.target import Target as Target
    from tidlcheck.toolchain.results import ConfigResult as ConfigResult
    from tidlcheck.toolchain.results import Diagnosis as Diagnosis
    from tidlcheck.toolchain.results import EmulatedOutput as EmulatedOutput
    from tidlcheck.toolchain.results import Emulation as Emulation
    from tidlcheck.toolchain.results import ImportResult as ImportResult
    from tidlcheck.verification.edits.reference import Difference as Difference
    from tidlcheck.verification.results import ComparedSide as ComparedSide
    from tidlcheck.verification.results import Comparison as Comparison
    from tidlcheck.verification.results import LayerComparison as LayerComparison
    from tidlcheck.verification.results import MismatchCause as MismatchCause
    from tidlcheck.verification.results import OutputComparison as OutputComparison
    from tidlcheck.verification.results import PredictedLoss as PredictedLoss
    from tidlcheck.verification.results import PredictedOutput as PredictedOutput

_EXPORTS = {
    "tidlcheck.api.annotate": ["annotate"],
    "tidlcheck.api.bisect": ["bisect"],
    "tidlcheck.api.config": ["write_config"],
    "tidlcheck.api.doctor": ["doctor"],
    "tidlcheck.api.explain": ["explain"],
    "tidlcheck.api.extract": ["extract"],
    "tidlcheck.api.find_models": ["find_models"],
    "tidlcheck.api.fix": ["fix"],
    "tidlcheck.api.lint": ["CheckFailed", "check", "lint", "lint_releases"],
    "tidlcheck.api.log": ["log"],
    "tidlcheck.api.pages": ["html_comparison", "html_profile", "html_report", "html_simulation"],
    "tidlcheck.api.profile": ["profile"],
    "tidlcheck.api.run_import": ["run_import"],
    "tidlcheck.api.simulate": ["simulate"],
    "tidlcheck.api.targets": ["targets"],
    "tidlcheck.api.verify": ["verify"],
    "tidlcheck.compare": ["Channels", "Measure", "Tolerance"],
    "tidlcheck.compare.agreement": ["Agreement"],
    "tidlcheck.errors": ["ModelError", "SettingsError", "TidlcheckError"],
    "tidlcheck.estimate.results": ["Costs", "Estimate", "GroupCost", "LayerCost"],
    "tidlcheck.findings": [
        "Basis",
        "Cure",
        "Cut",
        "Edge",
        "Finding",
        "FixHint",
        "NodeReport",
        "Report",
        "Tensor",
        "Work",
    ],
    "tidlcheck.findings.finding": ["Source"],
    "tidlcheck.findings.report": ["Postprocessing"],
    "tidlcheck.fixes.accuracy.results": ["Accuracy", "AccuracyStep"],
    "tidlcheck.fixes.driver.record": ["Change", "Skip"],
    "tidlcheck.fixes.driver.verify": ["Verification"],
    "tidlcheck.fixes.result": ["FixResult"],
    "tidlcheck.graph": ["TensorType"],
    "tidlcheck.keywords": [
        "CompileKeywords",
        "FrameKeywords",
        "PreprocessingKeywords",
        "SettingKeywords",
        "TargetKeywords",
    ],
    "tidlcheck.linting.baseline": ["Baseline"],
    "tidlcheck.manual.results": ["DeviceSummary", "Page", "ReleaseSummary", "Targets"],
    "tidlcheck.parts.command": ["Failure"],
    "tidlcheck.parts.results": ["BisectStep", "Bisection", "Part"],
    "tidlcheck.quantization.fitness": ["FrameProblem"],
    "tidlcheck.quantization.layers": ["Kind"],
    "tidlcheck.quantization.numbers": ["Range"],
    "tidlcheck.quantization.outputs": ["OutputPart", "OutputResult"],
    "tidlcheck.quantization.results": [
        "Cause",
        "Caveat",
        "Culprit",
        "Doubt",
        "LayerFacts",
        "LayerResult",
        "Reason",
        "Simulation",
    ],
    "tidlcheck.quantization.scheme": ["Scheme"],
    "tidlcheck.target": ["Target"],
    "tidlcheck.toolchain.results": ["ConfigResult", "Diagnosis", "EmulatedOutput", "Emulation", "ImportResult"],
    "tidlcheck.verification.edits.reference": ["Difference"],
    "tidlcheck.verification.results": [
        "ComparedSide",
        "Comparison",
        "LayerComparison",
        "MismatchCause",
        "OutputComparison",
        "PredictedLoss",
        "PredictedOutput",
    ],
}

if not TYPE_CHECKING:
    _MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'tidlcheck' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_OF[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
