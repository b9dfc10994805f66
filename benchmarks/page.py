"""How long a page takes to open in headless Chromium: `page.py MODEL...`. Needs the extras `html` and `browser`."""

import runpy
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

import tidlcheck

chromium = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "support" / "browser.py"))
# The second frame begins once the first has been painted.
_UNTIL_PAINTED = """
    const [action, done] = arguments, start = action ? performance.now() : 0;
    if (action) document.getElementById(action).click();
    requestAnimationFrame(() => requestAnimationFrame(() => done((performance.now() - start) / 1000)));
"""

rows = []
with chromium["start"]() as browser, tempfile.TemporaryDirectory() as scratch:
    for number, model in enumerate(sys.argv[1:]):
        path, start = Path(scratch, f"{number}.html"), time.process_time()
        path.write_text(tidlcheck.html_report(model, config=False))
        writing = time.process_time() - start
        browser.get("about:blank")
        chromium["requests"](browser)
        browser.get(path.as_uri())
        opening, unfolding = (browser.execute_async_script(_UNTIL_PAINTED, action) for action in (None, "unfold"))
        boxes = browser.execute_script("return view.boxes.length")
        faults = len(browser.get_log("browser")), len(set(chromium["requests"](browser)) - {path.as_uri()})
        rows.append((Path(model).name, boxes, path.stat().st_size / 1e6, writing, opening, unfolding, *faults))
header = ("Model", "Boxes", "MB", "Write, CPU s", "Open, s", "Unfold all, s", "Console messages", "Requests")
print(tabulate(rows, header, "github", floatfmt=".1f"))
