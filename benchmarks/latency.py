"""The latency estimate of `profile` beside the latencies that TI publishes: `latency.py`."""

from classifiers import CLASSIFIERS
from tabulate import tabulate

import tidlcheck
from tidlcheck.target.hardware import hardware

rows = []
for name, by_device in hardware().published.milliseconds.items():
    model = CLASSIFIERS[name]()
    for device, published in by_device.items():
        total = tidlcheck.profile(model, device=device, config=False).total
        low, high = total.estimated_ms.low, total.estimated_ms.high
        figures = (
            f"{total.multiply_accumulates / 1e9:.2f}",
            f"{low:.1f} to {high:.1f}",
            ", ".join(map(str, published)),
        )
        rows.append(
            (name, device.upper(), *figures, "yes" if low <= min(published) and max(published) <= high else "NO")
        )
header = ("Network", "Device", "GMAC", "Estimate, ms", "Published, ms", "Covered")
print(tabulate(rows, header, "github", disable_numparse=True))
