"""Fuzz the readers and `lint` with atheris: `python fuzz/readers.py CORPUS_FOLDER -max_total_time=600`.

Files are told apart by content, so the seeds in the folder choose the reader. Any exception is a finding, and so is an
input that takes more than 10 s or 2 GB. To replay one, give its file in place of the folder.
"""

import pkgutil
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tidlcheck"]):
    from tidlcheck.linting.run import worst_report_on
    from tidlcheck.render.json import render_reports
    from tidlcheck.render.text import render_report
    from tidlcheck.target.settings import load_settings

    # These are otherwise imported on first use, too late to be instrumented.
    for package in map(
        import_module, ("tidlcheck.formats", "tidlcheck.checks", "tidlcheck.importer", "tidlcheck.fixes")
    ):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)

SETTINGS = [load_settings(config=False), load_settings(config=False, flow="standalone")]
LIMITS = ["-timeout=10", "-rss_limit_mb=2048", "-max_len=65536"]


def main() -> None:
    # A warning would reach the user's terminal.
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"

        def lint(data: bytes) -> None:
            path.write_bytes(data)
            for settings in SETTINGS:
                report = worst_report_on(path, settings)
                render_report(report)
                render_reports([report])

        atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[1:]], lint)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
