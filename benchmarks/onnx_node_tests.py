"""`lint` and `fix` on the node tests of ONNX itself: `python benchmarks/onnx_node_tests.py [WORD...]`.

These models are valid, cover every operator at its newest opset, and come with the outputs that ONNX defines. The
script lists each internal fault, each model that is refused, and each fixed model that gives other outputs, as one
would whose opset was lowered past a change of meaning. It exits 1 if there is any.
"""

import argparse
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

import tidlcheck

RANDOM_OPERATORS = ("Bernoulli", "Dropout", "Multinomial", "Random")


def as_array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def gives_defined_outputs(model: onnx.ModelProto, case: Any) -> bool | None:
    """None if ONNX Runtime cannot run the model on the test's inputs."""
    inputs, expected = case.data_sets[0]
    feeds = {value.name: as_array(given) for value, given in zip(case.model.graph.input, inputs, strict=False)}
    feeds = {name: np.asarray(given) if isinstance(given, np.generic) else given for name, given in feeds.items()}
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString())
        outputs = session.run(None, {value.name: feeds[value.name] for value in session.get_inputs()})
    except Exception:  # ONNX Runtime's errors have no common base.
        return None
    for output, defined in zip(outputs, map(as_array, expected), strict=True):
        if not isinstance(defined, np.ndarray) or defined.dtype.kind not in "biuf":
            continue
        tolerance = 1e-2 if defined.dtype == np.float16 else 1e-3
        if output.shape != defined.shape or not np.allclose(output, defined, tolerance, tolerance, equal_nan=True):
            return False
    return True


def outcomes(case: Any, release: str) -> Iterator[tuple[str, str]]:
    """What happened to one test, each as its kind and a detail. Only faults have a detail."""
    report = tidlcheck.lint(case.model, release=release, config=False)
    for finding in report.findings:
        if finding.name in ("unreadable-file", "invalid-node"):
            yield "refused", f"{finding.op}: {finding.message}"
            return
    try:
        result = tidlcheck.fix(case.model, release=release, config=False)
    except tidlcheck.ModelError as error:
        if any(finding.name == "dynamic-input" for finding in report.findings):
            yield "needs an input shape", ""
        else:
            yield "refused", f"fix: {error}"
        return
    for skip in result.skipped:
        if skip.kind == "error":
            yield "internal fault", f"{skip.name}: {skip.reason}"
        elif skip.kind == "mismatch":
            yield f"{skip.name} failed its verification, and was taken back", ""
    if not result.changed or any(node.op_type.startswith(RANDOM_OPERATORS) for node in case.model.graph.node):
        yield "unchanged or random", ""
        return
    matches = gives_defined_outputs(result.model, case)
    if matches is None:
        yield "changed, and cannot be run", ""
    elif matches:
        yield "changed, with the defined outputs", ""
    elif gives_defined_outputs(case.model, case) is False:
        yield "ONNX Runtime differs on the original too", ""
    else:
        yield "other outputs", ", ".join(change.name for change in result.applied)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the tests whose names hold one of these")
    parser.add_argument("--release", default="11.2")
    parser.add_argument("--every", type=int, default=1, help="only every Nth test")
    parser.add_argument("--expanded", action="store_true", help="also the tests that spell out an operator's body")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    cases = [case for case in cases if args.expanded or "_expanded" not in case.name]
    cases = [case for case in cases if not args.words or any(word in case.name for word in args.words)]

    tally: Counter[str] = Counter()
    faults = 0
    for case in cases[:: args.every]:
        try:
            results = list(outcomes(case, args.release))
        except Exception as error:  # Whatever escapes is a fault to list, and the other tests still run.
            results = [("internal fault", repr(error))]
        for kind, detail in results:
            tally[kind] += 1
            if detail:
                faults += 1
                print(f"{case.name}: {kind}: {detail}", flush=True)
    for kind, count in tally.most_common():
        print(f"{count:>5}  {kind}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
