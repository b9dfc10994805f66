"""The result of `verify`, as text and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from tidlcheck.compare import MAX_SNR, Measure, Tolerance
from tidlcheck.errors import plain
from tidlcheck.graph import format_shape
from tidlcheck.render.json import SCHEMA, dumps
from tidlcheck.render.tables import table_lines
from tidlcheck.verification.results import ComparedSide, Comparison, Fit, LayerComparison, PredictedLoss, Role

NO_DIAGNOSIS = "none of the known mistakes explains these numbers"
_SYMPTOMS = ("nan-output", "sentinel-output", "constant-output")
_SHOWN = 8
_WIDTH, _HEIGHT = 72, 8
_DECADES = 7
"""The plot runs from an error as large as the signal down to the rounding of float32."""
_MARKS = {"makes": "X", "amplifies": "^", "passes": "o", "differs": "?", "undone": "~", "agrees": "."}
MEANINGS: dict[Role, str] = {
    "makes": "makes an error",
    "amplifies": "amplifies one",
    "passes": "passes one on",
    "differs": "differs",
    "undone": "is undone later",
    "agrees": "agrees",
}


_FITS: dict[Fit, str] = {
    "reproduced": "the results are what {bits} bits predict",
    "plausible": "the errors are not those that {bits} bits predict, though no larger",
    "worse": "the results are worse than {bits} bits predict",
}


def render_comparison_json(result: Comparison) -> str:
    return dumps({"schema": SCHEMA, **msgspec.to_builtins(result)})


def render_comparison(result: Comparison, verbose: bool = False) -> str:
    blocks = [_header(result), _causes(result), output_lines(result, verbose), layer_lines(result, verbose)]
    blocks.append(f"note: {note}" for note in result.notes)
    return "\n\n".join(text for lines in blocks if (text := "\n".join(map(plain, lines))))


def _header(result: Comparison) -> Iterator[str]:
    yield f"{sides(result)}: " + ("match" if result.matches else f"mismatch ({headline(result)})")
    yield from (f"  {line}" for line in conditions(result))


def sides(result: Comparison) -> str:
    return f"{_source(result.candidate)} against {_source(result.reference)}"


def headline(result: Comparison) -> str:
    count = len(result.outputs)
    dead = sum(output.is_dead for output in result.outputs)
    wrong = sum(not output.measure.matches for output in result.outputs) - dead
    if dead and not wrong:
        return "nothing was compared" if dead == count else f"nothing was compared in {dead} of {count} outputs"
    if wrong:
        return "the output differs" if count == 1 else f"{wrong} of {count} outputs differ"
    return "the two runs agree" if result.matches else "the outputs agree, and inner tensors do not"


def conditions(result: Comparison) -> Iterator[str]:
    if result.inputs:
        yield f"inputs: {result.inputs}"
    yield f"tolerance: {_tolerance(result.tolerance)}"
    if result.prediction is not None:
        yield f"quantization: {_prediction(result.prediction)}"


def _prediction(prediction: PredictedLoss) -> str:
    worst = min((output for output in prediction.outputs if output.fit == prediction.fit), key=lambda one: one.snr)
    figures = f"{worst.name!r} has {worst.snr:.1f} dB, and {worst.predicted_snr:.1f} dB are predicted"
    return f"{_FITS[prediction.fit].format(bits=prediction.bits)} ({figures})"


def _source(source: ComparedSide) -> str:
    return f"{source.path} on {source.backend}" if source.backend else source.path


def _tolerance(tolerance: Tolerance) -> str:
    limits = [] if tolerance.max_error is None else [f"an error of {tolerance.max_error:.2g} of the scale"]
    limits += [] if tolerance.min_snr is None else [f"an SNR of {tolerance.min_snr:g} dB"]
    precision = "float" if tolerance.precision == "float" else f"{tolerance.precision} bits"
    return f"{precision}, {' and '.join(limits)}" + f" ({tolerance.reason})" * bool(tolerance.reason)


def _causes(result: Comparison) -> Iterator[str]:
    if (first := result.first_divergence) is not None:
        yield f"first divergence: {node_of(first)}" + f", output {first.output!r}" * (first.output != first.node)
        yield f"    {account(first)}"
    for diagnosis in result.diagnoses:
        yield f"{diagnosis.name}: {diagnosis.message}"
        yield f"    help: {diagnosis.help}"
    if not result.matches and not result.diagnoses:
        yield f"no diagnosis: {NO_DIAGNOSIS}"
        if step := next_step(result):
            yield f"    help: {step}"
    elif needs_locating(result):
        yield f"next: {result.how_to_locate}"


def needs_locating(result: Comparison) -> bool:
    """Whether the diagnoses name only a symptom, and there is a way to find its node."""
    return bool(result.how_to_locate) and any(cause.name in _SYMPTOMS for cause in result.diagnoses)


def next_step(result: Comparison) -> str:
    steps = []
    kinds = {result.reference.kind, result.candidate.kind}
    if "model" in kinds and len(kinds) > 1 and result.prediction is None:
        steps.append(
            "If these results are TIDL's, quantization may be the cause: give --calibration to test that, "
            "or try 16 bits."
        )
    first = result.first_divergence
    if result.how_to_locate:
        steps.append(result.how_to_locate)
    elif first is not None and first.op not in ("", "Input"):
        steps.append("Cut that node out with `tidlcheck extract`, and try it alone.")
    return " ".join(steps)


def node_of(layer: LayerComparison) -> str:
    return f"{layer.op} {layer.node!r}".strip()


def account(layer: LayerComparison) -> str:
    if layer.predicted_snr is not None:
        return f"it is worse than the predicted {layer.predicted_snr:.1f} dB: {figure(layer.measure)}"
    if layer.role == "amplifies":
        return f"it is right on equal inputs, but takes their error over the limit: {figure(layer.measure)}"
    if layer.own is None:
        return f"it is the first tensor that differs: {figure(layer.measure)}"
    account = f"it differs even on equal inputs: {figure(layer.own)}"
    if layer.merged:
        names = ", ".join(map(repr, layer.merged[-3:]))
        account += f"; the fault may also lie in the nodes judged with it: {'..., ' * (len(layer.merged) > 3)}{names}"
    return account


def figure(measure: Measure) -> str:
    if measure.equal is not None:
        return f"{measure.equal:.2%} of the indices are equal"
    if measure.snr == MAX_SNR and not measure.fault:
        return "exact"
    return f"it {measure.fault}" if measure.fault else f"error {measure.error:.1e}, SNR {measure.snr:.1f} dB"


def _cells(measure: Measure) -> list[str]:
    snr = "" if measure.snr is None else {MAX_SNR: "exact", -MAX_SNR: "none"}.get(measure.snr, f"{measure.snr:.1f} dB")
    error = "" if measure.error is None else f"{measure.error:.1e}"
    return [error, "" if measure.cosine is None else f"{measure.cosine:.6f}", snr]


def output_lines(result: Comparison, verbose: bool) -> Iterator[str]:
    outputs = result.outputs
    if not verbose and len(outputs) > _SHOWN:
        outputs = tuple(sorted(outputs, key=lambda output: output.measure.matches)[:_SHOWN])
    rows = []
    for output in outputs:
        measure = output.measure
        name = output.name + (f" ~ {output.candidate}" if output.candidate not in (None, output.name) else "")
        status = measure.fault or ("ok" if measure.matches else "differs")
        status += "" if measure.equal is None else f": {figure(measure)}"
        rows.append([name, format_shape(output.shape), *_cells(measure), status])
    yield from table_lines(("output", "shape", "error", "cosine", "SNR", ""), rows)
    if len(outputs) < len(result.outputs):
        yield f"  and {len(result.outputs) - len(outputs)} more; -v lists them"


def layer_lines(result: Comparison, verbose: bool) -> Iterator[str]:
    if not (layers := result.layers):
        return
    counts = Counter(layer.role for layer in layers)
    if set(counts) == {"agrees"} and not verbose:
        yield f"layers: all {len(layers)} agree"
        return
    roles = (f"{_MARKS[role]} {meaning}: {counts[role]}" for role, meaning in MEANINGS.items() if role in counts)
    yield f"layers ({', '.join(roles)})"
    yield from plot(layers)
    producers = [layer for layer in layers if layer.role == "makes"]
    if verbose or len(producers) > 1:
        rows = [
            [
                str(layer.depth),
                node_of(layer),
                layer.role,
                figure(layer.measure),
                figure(layer.own) if layer.own else "",
            ]
            for layer in (layers if verbose else producers[:_SHOWN])
        ]
        yield ""
        yield from table_lines(("depth", "node", "role", "between the runs", "on equal inputs"), rows)
        if not verbose and len(producers) > _SHOWN:
            yield f"  and {len(producers) - _SHOWN} more; -v lists them"


def plot(layers: Sequence[LayerComparison]) -> Iterator[str]:
    """The size of the error beside that of the signal, on a log scale, against depth."""
    deepest = max(layer.depth for layer in layers)
    width = min(_WIDTH, 3 * deepest + 1)
    grid = [[" "] * width for _ in range(_HEIGHT)]
    for role, mark in reversed(_MARKS.items()):
        for layer in (layer for layer in layers if layer.role == role):
            measure = layer.measure
            snr = (MAX_SNR if measure.matches else 0.0) if measure.snr is None else measure.snr
            row = round(min(max(snr / 20, 0), _DECADES) * (_HEIGHT - 1) / _DECADES)
            grid[row][layer.depth * (width - 1) // max(deepest, 1)] = mark
    for row, marks in enumerate(grid):
        label = f"1e-{row * _DECADES // (_HEIGHT - 1)}" if row else "error 1"
        yield f"  {label:>7} |{''.join(marks)}".rstrip()
    yield f"  {'':7} +{'-' * width}"
    yield f"  {'depth':>7}  0{deepest:>{width - 1}}" if deepest else f"  {'depth':>7}  0"
