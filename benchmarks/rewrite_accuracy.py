"""Every rewrite through the simulator: the SNR of its case as given, and after `fix`.

    python benchmarks/rewrite_accuracy.py [--bits 16] [NAME ...]

The cases are those of tests/fixes/test_catalogue.py, in osrt, where a node that TIDL refuses runs on the CPU.
It exits 1 if a result that `fix` calls accelerated is below 15 dB where the model as given is above 25.
"""

import argparse
import math
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np

import tidlcheck
from tidlcheck.fixes.backend import backend_for

TESTS = Path(__file__).resolve().parents[1] / "tests"
CALIBRATION_FRAMES, TEST_FRAMES = 20, 4
HEALTHY, LOST = 25, 15


def frames(model, count, seed):
    """Standard normal values, or None for a model with an input that is not a float."""
    rng = np.random.default_rng(seed)
    stored = {tensor.name for tensor in model.graph.initializer}
    tensors = {value.name: value.type.tensor_type for value in model.graph.input if value.name not in stored}
    if any(tensor.elem_type != 1 for tensor in tensors.values()):
        return None
    shapes = {name: [dim.dim_value for dim in tensor.shape.dim] for name, tensor in tensors.items()}
    return {name: rng.normal(size=(count, *shape)).astype("float32") for name, shape in shapes.items()}


def measure(source, settings, bits):
    """The verdict after `fix`, and the worst output's SNR before and after. None where there is nothing to run."""
    target = {"config": False, "bits": bits, "release": settings.get("release")}
    result = tidlcheck.fix(source, **target)
    calibration, data = frames(result.model, CALIBRATION_FRAMES, 0), frames(result.model, TEST_FRAMES, 1)
    if not calibration:
        return None

    def worst_snr(model):
        run = tidlcheck.simulate(model, calibration, data, calibration_iterations=2, **target)
        return min(output.snr for output in run.outputs)

    # A model that TIDL gets wrong in float has no accuracy to keep.
    errors = [found for found in tidlcheck.lint(source, **target).findings if found.severity == "error"]
    before = math.nan if any(found.group != "quantization" for found in errors) else worst_snr(source)
    after = worst_snr(result.model)
    return result.report.verdict, before, after


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="rewrites (default: all)")
    parser.add_argument("--bits", type=int, choices=(8, 16), default=8)
    args = parser.parse_args()
    sys.path.insert(0, str(TESTS))
    cases = runpy.run_path(str(TESTS / "fixes" / "test_catalogue.py"))["ONNX"]
    lost = []
    for name in args.names or sorted(rewrite.name for rewrite in backend_for("onnx").rewrites()):
        with tempfile.TemporaryDirectory() as folder:
            try:
                measured = measure(cases[name].build(Path(folder)), cases[name].settings, args.bits)
            except tidlcheck.TidlcheckError as error:
                print(f"{name:32}not simulated: {error}"[:160])
                continue
        if measured is None:
            print(f"{name:32}not simulated: an input is not a float")
            continue
        verdict, before, after = measured
        print(f"{name:32}{verdict:12}{min(before, 99):6.1f} ->{min(after, 99):6.1f} dB", flush=True)
        if verdict == "accelerated" and after < LOST and before > HEALTHY:
            lost.append(name)
    print(f"Lost: {', '.join(lost) or 'none'}")
    return bool(lost)


if __name__ == "__main__":
    sys.exit(main())
