"""Tensors that one scale cannot serve: scores joined with pixel coordinates, indices, and the coordinates alone."""

from tidlcheck.findings import Effect
from tidlcheck.importer import faults
from tidlcheck.quantization.hazards.sizes import Contents, Part, Sizes
from tidlcheck.quantization.hazards.survey import Survey, node_of
from tidlcheck.quantization.layers import ELEMENTWISE, KEEP_THE_FORMAT, Kind, Layer
from tidlcheck.quantization.numbers import NEGLIGIBLE

_SURELY_LARGE = 16
"""A size below it may only be the guess for a trained layer."""
_TOO_FEW_STEPS = 4
_FEW_STEPS = 16
_COARSE_PIXELS = 2
_RESCALING = ELEMENTWISE | {Kind.CONCAT, Kind.AFFINE}


def check_sizes(survey: Survey) -> None:
    sizes = Sizes(survey.graph, survey.inferred)
    subgraph = survey.subgraph
    ruined: set[Layer] = set()
    for layer in subgraph.layers:
        if layer.is_inner or not layer.nodes:
            continue
        sources = subgraph.sources(layer)
        only_moves_a_loss = layer.kind in KEEP_THE_FORMAT and not ruined.isdisjoint(sources[:1])
        holders = _holders(layer, sources)
        if only_moves_a_loss or any(_check_parts(survey, layer, one, sizes[one.output]) for one in holders):
            ruined.add(layer)
        elif layer in subgraph.last_layers and survey.scale_source(layer).kind in _RESCALING:
            _check_coordinates(survey, layer, sizes[layer.output].largest)


def _holders(layer: Layer, sources: list[Layer]) -> list[Layer]:
    """The layers that give a tensor a new scale here: inputs from the CPU, and itself if it can join parts."""
    holders = [source for source in sources if source.kind is Kind.INPUT]
    is_product = layer.kind in _RESCALING and any(node.op == "Mul" for node in layer.nodes)
    if is_product or layer.kind in (Kind.CONCAT, Kind.SCATTER):
        holders.append(layer)
    return holders


def _check_parts(survey: Survey, layer: Layer, holder: Layer, contents: Contents) -> bool:
    """Whether a part of the holder's output is lost. The finding goes to `layer`."""
    largest = contents.largest
    if largest.size < _SURELY_LARGE:
        return False
    node, bits = node_of(layer, "Concat"), survey.bits(holder)
    step = largest.size / survey.limit(holder)
    for part in contents.parts:
        if part.is_index and step > 1:
            message = f"the indices in '{part.origin}' share a scale that reaches {largest.size:,.0f}"
            survey.report(faults.LOST_INDICES, node, f"{message}, and at {bits} bits its steps are above 1")
            return True
    small_parts = [part for part in contents.parts if NEGLIGIBLE < part.size < _FEW_STEPS * step and not part.is_index]
    if not small_parts:
        return False
    bound, origin = min((survey.bounds(part.origin).magnitude, part.origin) for part in small_parts)
    is_lost = 0 < bound < _TOO_FEW_STEPS * step
    effect: Effect = "wrong" if is_lost else "warning"
    small = f"'{origin}' (at most {bound:.3g})" if bound < largest.size else f"'{origin}'"
    outcome = "rounds to 0 or nearly" if is_lost else "keeps only a few steps"
    large = f"'{largest.origin}' (up to about {largest.size:,.0f})"
    message = f"one scale serves {large} and {small}, which at {bits} bits {outcome}"
    survey.report(faults.UNEVEN_CONCAT, node, message, effect=effect)
    return is_lost


def _check_coordinates(survey: Survey, layer: Layer, part: Part) -> None:
    if part.size < _SURELY_LARGE or part.origin in survey.inferred.values:
        return
    step = part.size / survey.limit(layer)
    if step >= _COARSE_PIXELS:
        message = f"if these are coordinates, of up to about {part.size:,.0f}, {survey.bits(layer)} bits hold them"
        survey.report(faults.COARSE_COORDINATES, layer.nodes[0], f"{message} in steps of {step:,.0f} or more")
