"""How long the pages of `lint` and `profile` take to open in headless Chromium: `page.py MODEL...`.

Needs the extras `html` and `browser`. The CPU time is that of the page's own thread, which other load hardly changes.
"""

import runpy
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

import tidlcheck

chromium = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "support" / "browser.py"))
PAGES = {
    "lint": lambda model: tidlcheck.html_report(model, config=False),
    "profile": lambda model: tidlcheck.html_profile(tidlcheck.profile(model, config=False)),
}
# The second frame begins once the first has been painted.
UNTIL_PAINTED = "requestAnimationFrame(() => requestAnimationFrame(() => arguments[0](performance.now() / 1000)))"
UNFOLD = "show(views.find((one) => one.boxes.length)); document.getElementById('unfold').click()"
HEADER = (
    "Model",
    "Page",
    "Boxes",
    "MB",
    "Write, CPU s",
    "Open, s",
    "Open, CPU s",
    "Unfold, CPU s",
    "Messages",
    "Requests",
)


def cpu_seconds(browser) -> float:
    metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


def measure(browser, path: Path) -> tuple:
    browser.switch_to.new_window("tab")
    browser.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
    chromium["requests"](browser)
    browser.get(path.as_uri())
    opening = browser.execute_async_script(UNTIL_PAINTED)
    opening_cpu = cpu_seconds(browser)
    browser.execute_script(UNFOLD)
    browser.execute_async_script(UNTIL_PAINTED)
    unfolding_cpu = cpu_seconds(browser) - opening_cpu
    requests = set(chromium["requests"](browser)) - {path.as_uri()}
    return opening, opening_cpu, unfolding_cpu, len(browser.get_log("browser")), len(requests)


def main() -> None:
    rows = []
    with chromium["start"]() as browser, tempfile.TemporaryDirectory() as scratch:
        for model in sys.argv[1:]:
            for command, make_page in PAGES.items():
                path = Path(scratch, f"{len(rows)}.html")
                start = time.process_time()
                path.write_text(make_page(model))
                writing = time.process_time() - start
                figures = measure(browser, path)
                boxes = browser.execute_script("return view.boxes.length")
                rows.append((Path(model).name, command, boxes, path.stat().st_size / 1e6, writing, *figures))
    print(tabulate(rows, HEADER, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
