"""The results of `extract` and `bisect`, as text and as JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tidlcheck.errors import plain
from tidlcheck.graph import format_shape
from tidlcheck.parts.results import Bisection, BisectStep, Part
from tidlcheck.render.json import SCHEMA, dumps
from tidlcheck.render.text import counted

_NAMED_NODES = 8


def _part(part: Part) -> Iterator[str]:
    if len(part.nodes) <= _NAMED_NODES:
        yield from (f"  node    {op} {name!r}" for op, name in part.nodes)
    else:
        yield "  nodes   " + ", ".join(f"{n} {op}" for op, n in Counter(op for op, _ in part.nodes).most_common())
    for kind, tensors in (("input", part.inputs), ("output", part.outputs)):
        for name, found in tensors.items():
            yield f"  {kind:7} {name!r} {found.dtype or ''} {format_shape(found.dims)}"
    yield from (f"note: {note}" for note in part.notes)


def _document(part: Part, path: str) -> dict[str, Any]:
    nodes = [{"op": op, "name": name} for op, name in part.nodes]
    sides = {"inputs": part.inputs, "outputs": part.outputs}
    return {"schema": SCHEMA, "path": path, "nodes": nodes, **sides, "renamed": part.renamed, "notes": part.notes}


def render_part(part: Part, path: str, *, has_random_weights: bool) -> str:
    weights = "random weights" if has_random_weights else "the model's own weights"
    names = "no names or metadata" if part.renamed else "its names"
    head = f"wrote {path}: {counted(len(part.nodes), 'node')}, with {weights} and {names}"
    lines = [head, *_part(part)]
    if not has_random_weights or not part.renamed:
        lines.append("It is not disguised. For a part to share, give both --random-weights and --scrub.")
    return "\n".join(map(plain, lines))


def render_part_json(part: Part, path: str) -> str:
    return dumps(_document(part, path))


def render_step(step: BisectStep) -> str:
    if step.run == 1:
        outcome = f"fails: {step.failure}"
    elif step.fails:
        outcome = "fails alike"
    else:
        outcome = "does not"
    return plain(f"run {step.run}: {counted(step.nodes, 'node')}, {outcome}; smallest so far {step.smallest}")


def render_bisection(result: Bisection, path: str) -> str:
    lines = [
        f"wrote {path}: {len(result.part.nodes)} of {counted(result.original_nodes, 'node')}, "
        f"after {counted(result.runs, 'run')}",
        f"  failure {result.failure}",
        *_part(result.part),
        "It has the model's own weights and names. Before you share it, run extract --random-weights --scrub on it.",
    ]
    if not result.finished:
        lines.append("The search is not finished; --resume goes on with it.")
    return "\n".join(map(plain, lines))


def render_bisection_json(result: Bisection, path: str) -> str:
    keys = {name: getattr(result, name) for name in ("failure", "original_nodes", "runs", "finished")}
    return dumps({**_document(result.part, path), **keys})
