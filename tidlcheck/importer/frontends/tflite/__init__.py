"""TIDL's two readers of TFLite files: the delegate (osrt) and the stand-alone importer."""

from tidlcheck.analysis.tflite.shapes import infer_shapes as shapes_of
from tidlcheck.graph import Node
from tidlcheck.importer.context import ImportContext
from tidlcheck.importer.frontends.tflite.delegate import run_delegate
from tidlcheck.importer.frontends.tflite.judge import Judge
from tidlcheck.importer.frontends.tflite.setup import check_setup, check_soundness
from tidlcheck.importer.frontends.tflite.standalone import run_standalone

__all__ = ["run", "shapes_of"]


def run(context: ImportContext) -> tuple[list[list[Node]], list[Node]]:
    check_soundness(context)
    if context.inferred.invalid:
        return [], []
    check_setup(context)
    return run_delegate(Judge(context)) if context.profile.is_osrt else run_standalone(Judge(context))
