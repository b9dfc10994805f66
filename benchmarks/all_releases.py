"""How many models `fix` takes to `accelerated` on each release: `all_releases.py FOLDER [--releases R ...]`."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from networks import models_in
from tabulate import tabulate

import tidlcheck
from tidlcheck.manual.targets import known_targets

COLUMNS = ("before", "accelerated", "partial", "unknown", "wrong", "fails", "verified", "rewrites dropped")


def main(folder: Path, releases: list[str]) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    for model, shapes in models_in(folder).items():
        for release in releases:
            before = tidlcheck.lint(model, release=release, config=False).verdict
            result = tidlcheck.fix(model, shapes, release=release, config=False)
            dropped = [skip.name for skip in result.skipped if skip.kind in ("mismatch", "error")]
            counts[release, "before"] += before == "accelerated"
            counts[release, result.report.verdict] += 1
            counts[release, "verified"] += result.verified
            counts[release, "rewrites dropped"] += len(dropped)
            left = sorted({found.name for found in result.report.findings if found.counts("fallback")})
            outcome = (before, result.report.verdict, result.verified, dropped, left)
            print(model.name, release, *outcome, file=sys.stderr, flush=True)
    rows = [[release, *(counts[release, column] for column in COLUMNS)] for release in releases]
    print(tabulate(rows, ["release", "accelerated before", *COLUMNS[1:]], "github", disable_numparse=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--releases", nargs="+", default=[known.name for known in known_targets().releases])
    arguments = parser.parse_args()
    main(arguments.folder, arguments.releases)
