"""The result of `simulate`, as text and as JSON."""

from collections.abc import Iterator

from tidlcheck.compare import MAX_SNR
from tidlcheck.compare.agreement import Agreement
from tidlcheck.errors import plain
from tidlcheck.graph import format_shape
from tidlcheck.quantization.advice import reasons_for
from tidlcheck.quantization.outputs import (
    LOWEST_SNR,
    MIN_DECISIONS,
    USABLE_AGREEMENT,
    USABLE_SNR,
    OutputPart,
    OutputResult,
)
from tidlcheck.quantization.results import Cause, Caveat, Culprit, LayerResult, Reason, Simulation
from tidlcheck.render.json import SCHEMA, dumps
from tidlcheck.render.tables import table_lines

_SHOWN_OUTPUTS = 8
_SHOWN_NODES = 3
_SHOWN_REASONS = 2
_FAULTS_AT_ANY_WIDTH = frozenset(
    {
        *(Cause.UNSIGNED_NORM, Cause.UNAPPLIED_CLIP, Cause.WIDE_CLIP, Cause.CUT_BIAS, Cause.UNAPPLIED_CLIP_ON_SUM),
        *(Cause.TINY_CONSTANT, Cause.POOL_GAIN, Cause.SCATTER_SCALES, Cause.CLIPPED_RANGE),
    }
)


def render_simulation_json(result: Simulation) -> str:
    culprits = [
        {
            "name": culprit.layer.name,
            "nodes": culprit.layer.nodes,
            "subgraph": culprit.layer.subgraph,
            "effect": culprit.effect,
            "reasons": culprit.reasons,
        }
        for culprit in result.culprits
    ]
    document = {
        "schema": SCHEMA,
        "path": result.path,
        "outcome": result.outcome(),
        "passes": result.passes(),
        "min_snr": result.min_snr,
        "target": result.target,
        "scheme": result.scheme,
        "calibration_frames": result.calibration_frames,
        "frames": result.frames,
        "share_16bit": result.share_16bit,
        "outputs": result.outputs,
        "culprits": culprits,
        "frame_problems": result.frame_problems,
        "caveats": result.caveats,
        "notes": result.notes,
        "layers": result.layers,
    }
    return dumps(document)


def render_simulation(result: Simulation, verbose: bool = False) -> str:
    blocks = [
        _header(result),
        output_lines(result, verbose),
        _culprit_lines(result),
        _layer_lines(result) if verbose else (),
        _warnings(result),
        [*(f"note: {note}" for note in result.notes), *next_steps(result)],
    ]
    return "\n\n".join(text for lines in blocks if (text := "\n".join(map(plain, lines))))


def _header(result: Simulation) -> Iterator[str]:
    yield f"{result.path or 'model'}: {result.outcome()} ({headline(result)})"
    yield from (f"  {line}" for line in conditions(result))


def headline(result: Simulation) -> str:
    width = f"at {result.scheme.bits} bits"
    if result.scheme.bits == 8 and result.share_16bit:
        width = "in mixed precision"
    unusable = [output for output in result.outputs if not output.is_usable]
    if result.outcome() == "unknown":
        return f"the simulation passes {width}, but may not hold on the device"
    worst = min(unusable or result.outputs, key=lambda output: output.worst_snr)
    name = "the output" if len(result.outputs) == 1 else f"the output {worst.name!r}"
    if not unusable and len(result.outputs) > 1:
        name = "the worst output"
    if worst.agreement is not None and (worst.is_decided_by_agreement or worst.agreement.kind == "labels"):
        return f"{width}, {name} has {agreement_text(worst.agreement)}"
    if unusable and worst.parts:
        part = min(worst.parts, key=lambda part: (not part.is_lost, part.snr))
        if part.is_lost:
            return f"{width}, {name} loses {part.channels}"
        if part.snr < limit_of(result) <= worst.snr:
            return f"{width}, {name} has {decibel_text(part.snr)} in {part.channels}"
    if worst.fault:
        return f"{width}, {name} {worst.fault}"
    return f"{width}, {name} is exact" if worst.snr == MAX_SNR else f"{width}, {name} has {decibel_text(worst.snr)}"


def limit_of(result: Simulation) -> float:
    return USABLE_SNR if result.min_snr is None else result.min_snr


def conditions(result: Simulation) -> Iterator[str]:
    target, scheme = result.target, result.scheme
    width = f"{scheme.bits} bits"
    if scheme.bits == 8 and result.share_16bit:
        width += f", with {result.share_16bit:.0%} of the multiply-accumulates at 16"
    calibration = f"{_counted(result.calibration_frames, 'frame')} and {_counted(scheme.passes, 'iteration')}"
    yield (
        f"{target.device.upper()}, TIDL {target.release}, {width}; calibrated with {calibration}; "
        f"run on {_counted(result.frames, 'frame')}"
    )
    yield f"limit: a signal-to-noise ratio (SNR) of {limit_of(result):g} dB against the float model"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def decibel_text(snr: float) -> str:
    return {MAX_SNR: "exact", -MAX_SNR: "no signal"}.get(snr, f"{snr:.1f} dB".replace("-0.0", "0.0"))


def agreement_text(agreement: Agreement) -> str:
    share = f"{agreement.agreeing / max(agreement.total, 1):.1%}"
    if agreement.kind == "top-1":
        return f"the same top-1 class on {agreement.agreeing} of {_counted(agreement.total, 'frame')}"
    if agreement.kind == "mask":
        return f"the same mask at {share} of the pixels"
    if agreement.kind == "labels":
        return f"{share} of its indices equal"
    kept = f"{agreement.agreeing} of {_counted(agreement.total, 'detection')} kept"
    return f"{kept}, and {agreement.invented} false" if agreement.invented else kept


def part_status(part: OutputPart, limit: float) -> str:
    if part.is_lost:
        return "lost: one value throughout"
    return "too low" if part.snr < limit else "ok"


def output_status(output: OutputResult) -> str:
    words = ["ok" if output.is_usable else "unusable"]
    if output.fault and not output.parts:
        words.append(f"it {output.fault}")
    if output.agreement is not None:
        words.append(agreement_text(output.agreement))
        is_rough = output.agreement.kind == "detections" and output.agreement.share >= USABLE_AGREEMENT
        if is_rough and not output.is_usable:
            words[-1] += ", but with imprecise scores or boxes"
    if output.is_dead:
        words.append("the float model gives one value throughout")
    return "; ".join(words)


def output_lines(result: Simulation, verbose: bool) -> Iterator[str]:
    outputs = result.outputs
    if not verbose and len(outputs) > _SHOWN_OUTPUTS:
        outputs = tuple(sorted(outputs, key=lambda output: (output.is_usable, output.worst_snr))[:_SHOWN_OUTPUTS])
    rows = []
    for output in outputs:
        has_labels = output.agreement is not None and output.agreement.kind == "labels"
        snr = "" if has_labels else decibel_text(output.snr)
        rows.append([output.name, format_shape(output.shape), snr, output_status(output)])
        for part in output.parts:
            rows.append([f"- {part.channels}", "", decibel_text(part.snr), part_status(part, limit_of(result))])
    yield from table_lines(("output", "shape", "SNR", ""), rows)
    if len(outputs) < len(result.outputs):
        yield f"  and {len(result.outputs) - len(outputs)} more; -v lists them"


def layer_title(layer: LayerResult) -> str:
    """By the node that does its work. The activation that is merged into it gives only the tensor's name."""
    kind = layer.kind.value
    return f"{kind} {layer.nodes[0]!r}" if layer.nodes else f"{kind} {layer.name!r}"


def reason_title(reason: Reason) -> str:
    return reason.name if reason.code is None else f"{reason.code} {reason.name}"


def effect_text(culprit: Culprit) -> str:
    return f"alone, it leaves {decibel_text(culprit.effect)}"


def _culprit_lines(result: Simulation) -> Iterator[str]:
    if not result.culprits:
        return
    yield "the layers that make the loss, the worst first:"
    advised = set()
    for place, culprit in enumerate(result.culprits, 1):
        layer = culprit.layer
        has_own_name = bool(layer.nodes) and not layer.is_inner and layer.name != layer.nodes[0]
        tensor = f", output {layer.name!r}" if has_own_name else ""
        yield f"{place:3}. {layer_title(layer)}{tensor}: {effect_text(culprit)}"
        for reason in culprit.reasons[:_SHOWN_REASONS]:
            yield f"    {reason_title(reason)}: {reason.message}"
            if reason.help not in advised:
                advised.add(reason.help)
                yield f"    help: {reason.help}"


def _layer_lines(result: Simulation) -> list[str]:
    rows = []
    for layer in result.layers:
        causes = ", ".join(map(reason_title, reasons_for(layer))) if layer.causes else ""
        span = f"{layer.range.low:.3g} to {layer.range.high:.3g}"
        snrs = [decibel_text(layer.snr), decibel_text(layer.own_snr)]
        rows.append([layer.name, layer.kind.value, str(layer.bits), f"{layer.scale:.4g}", span, *snrs, causes])
    return table_lines(("layer", "kind", "bits", "scale", "range", "SNR", "own SNR", ""), rows)


def caveat_text(caveat: Caveat) -> str:
    if not caveat.nodes:
        return caveat.message
    names = [repr(name) for name in caveat.nodes[:_SHOWN_NODES]]
    if len(caveat.nodes) > _SHOWN_NODES:
        names.append(f"and {len(caveat.nodes) - _SHOWN_NODES} more")
    return f"{caveat.message} (at {', '.join(names)})"


def _warnings(result: Simulation) -> Iterator[str]:
    for caveat in result.caveats:
        yield f"{'unknown' if caveat.prevents_a_pass else 'note'}: {caveat_text(caveat)}"
    for problem in result.frame_problems:
        yield f"warning: {problem.message}"
        yield f"    help: {problem.help}"


def next_steps(result: Simulation) -> Iterator[str]:
    unusable = [output for output in result.outputs if not output.is_usable]
    if not unusable:
        return
    if result.min_snr is None and all(map(_lacks_only_frames, unusable)):
        yield f"Top-1 agrees so far. With {MIN_DECISIONS} or more frames of several classes in --data, it would decide."
    if any(problem.name != "few-frames" for problem in result.frame_problems):
        yield "Next: mend the calibration frames, and simulate again."
        return
    step = "Next: 'tidlcheck fix MODEL -o OUT --calibration FRAMES' tries cures, and simulates each."
    if result.is_tuned:
        step = "Next: 'tidlcheck fix' has tuned this model. Give the original a larger --max-16bit, or more frames."
        if any(output.parts for output in unusable):
            step += " For a detector, --cut-postprocessing leaves the decoding to the CPU."
    causes = result.culprits[0].layer.causes if result.culprits else ()
    if result.scheme.bits == 8 and _FAULTS_AT_ANY_WIDTH.isdisjoint(causes):
        step += " --bits 16 shows what 16 bits give."
    yield step


def _lacks_only_frames(output: OutputResult) -> bool:
    agreement = output.agreement
    if agreement is None or agreement.kind != "top-1" or agreement.total >= MIN_DECISIONS:
        return False
    return agreement.share >= USABLE_AGREEMENT and output.worst_snr >= LOWEST_SNR
