"""What `fix` did, what it verified and what remains, as text or JSON."""

from collections.abc import Iterator, Sequence

from tidlcheck.errors import plain
from tidlcheck.fixes.driver.record import Change, Skip, skips_that_matter
from tidlcheck.fixes.result import FixResult
from tidlcheck.render.json import SCHEMA, dumps
from tidlcheck.render.postprocessing import split_findings
from tidlcheck.render.text import render_report

_SHOWN_NODES = 2
_LEAST_SHOWN_GROWTH = 0.001


def render_fix(result: FixResult, written: str | None) -> str:
    """`written` is the output's path, or None for a dry run."""
    lines = [f"Wrote {written}" if written else "Dry run: nothing was written", ""]
    if written and (tail := result.tail_path(written)):
        lines.insert(1, f"Wrote {tail}: the post-processing, to run on the CPU on the outputs of {written}")
    lines += [*change_lines(result), "", *outcome_lines(result), ""]
    if result.accuracy is not None:
        from tidlcheck.render.accuracy import accuracy_lines

        lines += [*accuracy_lines(result.accuracy), ""]
    advice = ["", *deny_lines(result)] if result.deny_nodes else []
    reports = []
    for report in result.reports:
        title = "" if written else f"{report.path or 'model'}, once fixed"
        reports.append(render_report(report, is_simulated=result.accuracy is not None, title=title))
    return "\n".join([*map(plain, lines), "\n\n".join(reports), *map(plain, advice)])


def change_lines(result: FixResult) -> list[str]:
    applied = ["Applied:", *_applied(result.applied)] if result.applied else ["Nothing was changed."]
    return [*applied, *_skipped(shown_skips(result))]


def shown_skips(result: FixResult) -> list[Skip]:
    """Those that explain a finding which the report lists. A detector's post-processing has its own advice."""
    listed = [finding for report in result.reports for finding in split_findings(report)[0]]
    return skips_that_matter(result.skipped, listed)


def outcome_lines(result: FixResult) -> list[str]:
    return [*_verification(result), *_work(result), *(f"note: {note}" for note in result.notes)]


def deny_lines(result: FixResult) -> list[str]:
    if not result.deny_nodes:
        return []
    advice = "To get right results, keep these nodes on the CPU with --deny-nodes, or TI's deny_list:layer_name = "
    return [advice + ",".join(result.deny_nodes)]


def render_fix_json(result: FixResult, written: str | None) -> str:
    """The key `models` is as in the JSON of `lint`."""
    before, after = result.multiply_accumulates
    document = {
        "schema": SCHEMA,
        "output": written,
        "tail": str(tail) if written and (tail := result.tail_path(written)) else None,
        "verified": result.verified,
        "changed": result.changed,
        "passes": result.passes(),
        "exact": result.exact,
        "verification": result.verification,
        "applied": result.applied,
        "skipped": result.skipped,
        "multiply_accumulates": {"before": before, "after": after, "growth": result.growth},
        "weight_bytes": dict(zip(("before", "after"), result.weight_bytes, strict=True)),
        "accuracy": result.accuracy,
        "deny_nodes": result.deny_nodes,
        "notes": result.notes,
        "models": result.reports,
    }
    return dumps(document)


def _applied(changes: Sequence[Change]) -> Iterator[str]:
    width = max(len(change.name) for change in changes)
    for change in changes:
        detail = f" ({change.detail})" if change.detail else ""
        yield f"  {change.count:>4} x {change.name:<{width}}  {change.summary.rstrip('.')}{detail}"


def skip_reason(skip: Skip) -> str:
    """With the flag that would admit the fix."""
    if skip.needs == "unsafe":
        return f"it needs --unsafe here: {skip.reason}"
    if skip.needs == "ort_optimizer_off":
        return f"{skip.reason} but compiling and running with --ort-optimizer off"
    return skip.reason


def _skipped(skipped: Sequence[Skip]) -> Iterator[str]:
    groups: dict[tuple[str, str, str], list[str]] = {}
    for skip in skipped:
        groups.setdefault((skip.name, skip.kind, skip_reason(skip)), []).extend([skip.node] if skip.node else [])
    if groups:
        yield "Not applied:"
    for (name, kind, reason), nodes in groups.items():
        more = f" and {len(nodes) - _SHOWN_NODES} more" if len(nodes) > _SHOWN_NODES else ""
        where = f" at {', '.join(map(repr, nodes[:_SHOWN_NODES]))}{more}" if nodes else ""
        yield f"  {name}{where}: {'a fault in tidlcheck: ' if kind == 'error' else ''}{reason}"


def _verification(result: FixResult) -> Iterator[str]:
    check = result.verification
    for change in result.applied:
        if change.safety != "exact":
            size = "an unmeasured amount" if change.error is None else f"up to {change.error:.3g} of their scale"
            sequel = "The network has changed and needs retraining." if change.safety == "retrain" else "It is unsafe."
            yield f"RESULTS CHANGED: {change.name} moves the outputs by {size}. {sequel}"
    if not check.verified:
        yield f"UNVERIFIED: {check.reason}"
        yield f"  To verify, {check.remedy}."
        if not result.changed:
            yield "  No node was changed, so this does not fail the model."
        elif result.require_verified:
            yield "  A changed model that is unverified does not pass, unless you give --no-require-verified."
        return
    claim = "the outputs match the original's" if result.exact else "the other changes keep the outputs"
    inputs = f"{check.samples} {'seeded' if check.seeded else 'given'} input{'s' * (check.samples != 1)}"
    worst = max(check.differences, key=lambda difference: difference.error, default=None)
    size = f"; largest error {worst.error:.1e} of the scale, {worst.tolerance:.1e} allowed" if worst else ""
    yield f"Verified on {inputs}: {claim}{size}."


def _work(result: FixResult) -> Iterator[str]:
    before, after = result.multiply_accumulates
    if before != after:
        growth = f" ({result.growth:+.1%})" if abs(result.growth or 0) >= _LEAST_SHOWN_GROWTH else ""
        warning = " Warning: that is a large growth; measure the latency." if result.work_grew_much else ""
        yield f"Multiply-accumulates: {before:,} before, {after:,} after{growth}.{warning}"
    elif before:
        yield f"Multiply-accumulates: {before:,}, unchanged."
    if result.file_grew_much:
        old_size, new_size = (f"{size / 1e6:,.1f} MB" for size in result.weight_bytes)
        yield f"Warning: the stored weights grow from {old_size} to {new_size}; check that they fit the device."
