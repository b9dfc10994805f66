"""Time and memory of `lint` and `fix`, as ratios from one run: `speed.py [--networks FOLDER] [--only PART ...]`.

The folder holds ONNX networks. Open input dims are pinned as `input_shapes` in its verdicts.jsonl says, if there is
one. The other parts make their own models, and need 5 GB of scratch space. Linux and macOS only.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from networks import models_in
from processes import compare, floor, python, run_once, tidlcheck
from tabulate import tabulate

Row = tuple[str, float, float | None]
"""What was measured, the figure, and the most that it should be."""


def synthetic(kind: str, size: int, scratch: Path) -> Path:
    path = scratch / f"{kind}-{size}.onnx"
    run_once(python(Path(__file__).with_name("synthetic.py"), kind, str(size), path), statuses=[0])
    return path


def log(name: str, *seconds: float) -> None:
    print(f"{name}: {', '.join(f'{value:.2f} s' for value in seconds)}", file=sys.stderr)


def lint_networks(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    ratios, floors, extras = {}, [], []
    for model in sorted(args.networks.glob("*.onnx")):
        least, ours = compare([floor(model), tidlcheck("lint", model)], args.repeats)
        log(model.name, least.seconds, ours.seconds)
        ratios[model.stem] = ours.seconds / least.seconds
        floors.append(least.seconds)
        extras.append(ours.seconds - least.seconds)
    worst = max(ratios, key=ratios.__getitem__)
    yield f"lint on {len(ratios)} networks / floor: median", statistics.median(ratios.values()), 1.4
    yield f"- worst ({worst})", ratios[worst], 2.5
    yield "- median floor, seconds", statistics.median(floors), None
    yield "- median above the floor, seconds", statistics.median(extras), None


def lint_heavy(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    model = synthetic("heavy", 1024, scratch)
    least, ours = compare([floor(model), tidlcheck("lint", model)], args.repeats)
    log(model.name, least.seconds, ours.seconds)
    yield "lint on 1 GB / floor: time", ours.seconds / least.seconds, 1.2
    yield "- memory", ours.megabytes / least.megabytes, 1.1
    external = synthetic("heavy-external", 1024, scratch)
    yield "- with external weights, MB", run_once(tidlcheck("lint", external)).megabytes, 150


def scaling(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    models = [synthetic("deep", count, scratch) for count in (10, 5_000, 50_000)]
    for command, *flags in (["lint"], ["fix", "-o", scratch / "fixed.onnx"]):
        start, small, large = compare([tidlcheck(command, model, *flags) for model in models], args.repeats)
        log(command, start.seconds, small.seconds, large.seconds)
        yield f"{command} on 50,000 / 5,000 nodes: time", large.seconds / small.seconds, 12
        yield "- memory", large.megabytes / small.megabytes, 12
        yield "- time, start-up left out", (large.seconds - start.seconds) / (small.seconds - start.seconds), None


def fix_networks(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    ratios = {}
    # Each has its own file, since `fix` refuses to replace one that another program wrote.
    out = scratch / "fixed.onnx"
    simplified = scratch / "simplified.onnx"
    for model, shapes in models_in(args.networks).items():
        sizes = {name: ",".join(map(str, shape)) for name, shape in shapes.items()}
        pins = ["--overwrite-input-shape", *(f"{name}:{size}" for name, size in sizes.items())] if sizes else []
        ours = run_once(tidlcheck("fix", model, "-o", out, *(f"--input-shape={n}={s}" for n, s in sizes.items())))
        try:
            theirs = run_once(python("-m", "onnxsim", model, simplified, "1", *pins))
        except subprocess.CalledProcessError:
            print(f"{model.name}: left out, since onnxsim failed", file=sys.stderr)
            continue
        log(model.name, theirs.seconds, ours.seconds)
        ratios[model.stem] = ours.seconds / theirs.seconds
    worst = max(ratios, key=ratios.__getitem__)
    yield f"fix on {len(ratios)} networks / onnxsim: geometric mean", statistics.geometric_mean(ratios.values()), 1.0
    yield f"- worst ({worst})", ratios[worst], None


def above_2_gb(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    model, out = synthetic("heavy-external", 2304, scratch), scratch / "fixed.onnx"
    yield "lint on 2.4 GB of external weights, MB", run_once(tidlcheck("lint", model)).megabytes, 150
    fix = tidlcheck("fix", model, "-o", out, "--require-verified", "--ignore", "external-data")
    yield "- fix, verified, MB", run_once(fix, statuses=[0]).megabytes, None


PARTS = {"lint": lint_networks, "heavy": lint_heavy, "scaling": scaling, "fix": fix_networks, "2gb": above_2_gb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=Path, help="without it, the parts 'lint' and 'fix' are left out")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3, help="the best run counts; 'fix' and '2gb' run once")
    args = parser.parse_args()
    rows = []
    for name in args.only:
        if args.networks or name not in ("lint", "fix"):
            with tempfile.TemporaryDirectory() as scratch:
                run_once(tidlcheck("fix", synthetic("deep", 10, Path(scratch)), "--dry-run"))  # Writes the bytecode.
                rows += PARTS[name](args, Path(scratch))
    table = [(*row, "" if row[2] is None else "met" if row[1] <= row[2] else "MISSED") for row in rows]
    print(tabulate(table, ["Work", "Measured", "Target", ""], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
