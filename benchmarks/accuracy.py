"""What `fix --calibration` wins on trained classifiers, as the simulator has it.

    python benchmarks/accuracy.py MODEL... --calibration calibration.npy --test test.npy --labels labels.npy

The arrays hold pre-processed frames, stacked on a new first axis. The test frames must be other pictures than those
for calibration. "Before" is the model that `fix` gives without frames, under TI's default accuracy level.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

import tidlcheck

HEADERS = ["model", "float", "before", "after", "same class", "SNR before", "SNR after", "16-bit MACs", "CPU seconds"]


def top_1(logits: np.ndarray, labels: np.ndarray) -> float:
    return 100 * float((logits.reshape(len(labels), -1).argmax(axis=1) == labels).mean())


def measure(
    model: Path, calibration: np.ndarray, test: np.ndarray, labels: np.ndarray, iterations: int
) -> list[object]:
    before = tidlcheck.simulate(tidlcheck.fix(model).model, calibration, test, calibration_iterations=iterations)
    start = time.process_time()
    result = tidlcheck.fix(model, calibration=calibration)
    seconds = time.process_time() - start
    after = tidlcheck.simulate(result.model, calibration, test)
    name = after.outputs[0].name
    scores = [top_1(arrays[name], labels) for arrays in (before.reference, before.arrays, after.arrays)]
    return [
        model.stem,
        *scores,
        top_1(after.arrays[name], after.reference[name].reshape(len(labels), -1).argmax(axis=1)),
        before.outputs[0].snr,
        after.outputs[0].snr,
        f"{after.share_16bit:.0%}",
        round(seconds),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--calibration", type=np.load, required=True)
    parser.add_argument("--test", type=np.load, required=True)
    parser.add_argument("--labels", type=np.load, required=True)
    parser.add_argument("--iterations", type=int, default=5, help='of the calibration "before"; TI\'s default is 50')
    args = parser.parse_args()
    rows = [measure(model, args.calibration, args.test, args.labels.ravel(), args.iterations) for model in args.models]
    print(tabulate(rows, HEADERS, tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
