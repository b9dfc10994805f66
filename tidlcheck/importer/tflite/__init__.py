"""TIDL's two readers of TFLite files: the delegate (osrt) and the stand-alone importer."""

from tidlcheck.analysis.tflite.sweep import sweep as truth_of
from tidlcheck.graph import Node
from tidlcheck.importer.subject import Subject
from tidlcheck.importer.tflite.delegate import run_delegate
from tidlcheck.importer.tflite.judge import Judge
from tidlcheck.importer.tflite.setup import check_setup, check_soundness
from tidlcheck.importer.tflite.standalone import run_standalone

__all__ = ["run", "truth_of"]


def run(subject: Subject) -> tuple[list[list[Node]], list[Node]]:
    check_soundness(subject)
    if subject.truth.invalid:
        return [], []
    check_setup(subject)
    return run_delegate(Judge(subject)) if subject.profile.is_osrt else run_standalone(Judge(subject))
