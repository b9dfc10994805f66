"""How often `verify` puts the right node or diagnosis first: `python benchmarks/injected_faults.py FOLDER`.

Each ONNX model in the folder gets seeded faults in its nodes, in its input and in its saved outputs, and is also
compared in pairs that are clean. A fault counts if it visibly moves its node's result, or else an output; any other is
drawn again.
"""

import argparse
import sys
import time
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tidlcheck.analysis.input_shapes import pinned
from tidlcheck.errors import ModelError
from tidlcheck.formats import read_model
from tidlcheck.formats.onnx.write import to_proto
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.verification.comparer import CompareOptions, Comparer
from tidlcheck.verification.inputs import Inputs
from tidlcheck.verification.models import Model, Walk
from tidlcheck.verification.saved import from_arrays
from tidlcheck.verification.sides import Sides
from tidlcheck.verification.tolerances import ToleranceOptions

VISIBLE, VISIBLE_AT_8_BITS, DRAWS, OPEN_SIZE = 1e-2, 0.25, 4, 96
OTHER_OPS = {"Relu": "LeakyRelu", "Add": "Sub", "Mul": "Add", "Sigmoid": "HardSigmoid", "Erf": "Tanh"}


def load(path):
    graph = read_model(path)
    shapes = {
        name: [dim if isinstance(dim, int) and dim > 0 else OPEN_SIZE if at else 1 for at, dim in enumerate(dims)]
        for name in graph.inputs
        if (dims := graph.stored[name].dims)
    }
    return to_proto(pinned(graph, shapes)[0])


def runner(model, backend=None):
    return Model(read_model(model), "", backend)


def picture(rng, shape, dtype):
    """Blocks of colour with some grain, in 0..1."""
    coarse = rng.random([-(-size // 8) if size > 8 else size for size in shape])
    blocks = coarse[np.ix_(*(np.arange(size) // 8 if size > 8 else np.arange(size) for size in shape))]
    return (0.8 * blocks + 0.2 * rng.random(shape)).astype(dtype)


def moved(clean, faulty, at_8_bits=False):
    """By the largest error, or at 8 bits by the mean one."""
    for name, a in clean.items():
        a, b = a.astype(float), faulty[name].astype(float)
        if a.shape != b.shape or not np.isfinite(b).all():
            return True
        if at_8_bits and np.linalg.norm(a - b) > VISIBLE_AT_8_BITS * np.linalg.norm(a):
            return True
        if not at_8_bits and np.abs(a - b).max(initial=0) > VISIBLE * np.abs(a).max(initial=0):
            return True
    return False


def to_8_bits(values):
    if values.dtype.kind != "f" or not values.size or not 0 < np.ptp(values) < np.inf:
        return values
    step = np.ptp(values.astype(np.float32)) / 255
    return (np.rint(values / step) * step).astype(np.float32)


def node_fault(rng, model, clean):
    """The faulty model, the kind of fault, and the tensors of the guilty node."""
    faulty = onnx.ModelProto()
    faulty.CopyFrom(model)
    body = faulty.graph
    floats = {name for name in clean.tensors if str(clean.types[name].dtype).startswith("float")}
    at = rng.choice([at for at, node in enumerate(body.node) if node.output[0] in floats])
    node = body.node[at]
    outputs, stored = list(node.output), {tensor.name: tensor for tensor in body.initializer}
    weights = [i for i, name in enumerate(node.input) if name in stored and stored[name].data_type in (1, 10)]
    pads = next((a.ints for a in node.attribute if a.name == "pads" and len(a.ints) == 4 and a.ints[0] > 0), None)
    kinds = ["gain", "clip"] + 2 * (["weights"] * bool(weights) + ["pads"] * bool(pads))
    kind = rng.choice(kinds + 3 * ["operator"] * (node.op_type in OTHER_OPS))
    if kind == "weights":
        which = rng.choice(weights)
        values = numpy_helper.to_array(stored[node.input[which]])
        body.initializer.append(
            numpy_helper.from_array((values * rng.normal(1, 0.4, values.shape)).astype(values.dtype), "fault")
        )
        node.input[which] = "fault"
    elif kind == "pads":
        pads[0], pads[2] = pads[0] - 1, pads[2] + 1
    elif kind == "operator":
        node.op_type = OTHER_OPS[node.op_type]
    else:
        value = rng.uniform(0.5, 0.9) if kind == "gain" else rng.uniform(0.1, 0.5)
        body.initializer.append(numpy_helper.from_array(np.array(value, clean.types[outputs[0]].dtype), "fault"))
        node.output[0] = "before_the_fault"
        after = helper.make_node("Mul" if kind == "gain" else "Min", ["before_the_fault", "fault"], outputs[:1])
        body.node.insert(at + 1, after)
    return faulty, f"node: {kind}", outputs


def input_fault(rng, x):
    axis = 1 if x.shape[1] in (1, 3) else x.ndim - 1
    each = [x.shape[axis] if at == axis else 1 for at in range(x.ndim)]
    faults = [
        ("input-scale", x * 255),
        ("input-scale", 2 * x - 1),
        ("input-scale", x * rng.uniform(1.5, 3) - rng.uniform(0, 1)),
        ("input-scale", (x - rng.uniform(0.3, 0.6, each)) / rng.uniform(0.2, 0.4, each)),
        *[("ignores-input", 0 * x)] * 2,
    ]
    if x.shape[axis] == 3:
        order = (0, 2, 3, 1) if axis == 1 else (0, 3, 1, 2)
        faults += [("swapped-channels", np.flip(x, axis))] * 3 + [("input-layout", x.transpose(order).reshape(x.shape))]
    return faults[rng.integers(len(faults))]


def output_fault(rng, results):
    """The diagnosis, and the results with the fault."""
    name = rng.choice([name for name, values in results.items() if values.dtype.kind == "f"] or list(results))
    y = results[name]
    long_axes = [axis for axis, size in enumerate(y.shape) if size > 1]
    faults = {
        "constant-output": np.zeros_like(y),
        "sentinel-output": np.full_like(y, -1),
        "extra-axes": y.reshape((1,) * (6 - y.ndim) + y.shape),
        "padded-buffer": np.pad(y, [(rng.integers(3), rng.integers(1, 4)) if size > 1 else (0, 0) for size in y.shape]),
    }
    if y.dtype.kind == "f":
        faults["nan-output"] = np.where(rng.random(y.shape) < 0.3, np.nan, y)
        faults["output-scale"] = y * rng.uniform(1.5, 8) + rng.choice([0, 1]) * y.std()
        faults["saturation"] = np.minimum(y, np.quantile(y, rng.uniform(0.6, 0.9)).astype(y.dtype))
    noisy = (y + rng.normal(0, 1, y.shape) * y.std()).astype(y.dtype)
    # A single plane has no channels to move, and its first columns are its border.
    if len(long_axes) > 1 + (y.ndim == 4):
        order = (0, 2, 3, 1) if y.ndim == 4 else (*range(y.ndim - 2), y.ndim - 1, y.ndim - 2)
        faults["permuted-layout"] = y.transpose(order)
        ways = y.reshape(y.transpose(order).shape), y.transpose(order).reshape(y.shape)
        faults["relabelled-layout"] = ways[rng.integers(2)]
        axis = 1 if y.ndim == 4 else min(long_axes, key=y.shape.__getitem__)
        wrong = np.arange(y.shape[axis]) < min(4, y.shape[axis] // 2)
        faults["some-columns"] = np.where(wrong.reshape([-1 if at == axis else 1 for at in range(y.ndim)]), noisy, y)
    if y.ndim == 4 and min(y.shape[2:]) >= 7:
        faults["pixel-shift"] = np.pad(y, [(0, 0), (0, 0), (1, 0), (0, 0)])[:, :, :-1]
        faults["border-errors"] = noisy.copy()
        faults["border-errors"][..., 1:-1, 1:-1] = y[..., 1:-1, 1:-1]
    if len(results) > 1:
        faults["swapped-outputs"] = None
    # Every output allows the first few, so the others get more weight.
    odds = np.array([1.0 if at < 7 else 4.0 for at in range(len(faults))])
    kind = rng.choice(list(faults), p=odds / odds.sum())
    if kind == "swapped-outputs":
        other = rng.choice([other for other in results if other != name])
        return kind, {**results, name: results[other], other: y}
    return kind, {**results, name: faults[kind]}


def first_answer(result):
    return result.diagnoses[0].name if result.diagnoses else "match" if result.matches else "none"


def trials(rng, model, counts, discarded):
    """For each fault or clean pair: its kind, whether the answer is right, and the answer."""
    clean = runner(model)
    feeds = {name: picture(rng, clean.types[name].shape, clean.types[name].dtype) for name in clean.graph.inputs}
    results, first = clean.run(feeds), clean.graph.inputs[0]
    # One scale for the boxes and the scores of a table would be a fault, so each column gets its own.
    rounded = {
        name: np.apply_along_axis(to_8_bits, np.argmax(values.shape), values)
        if values.ndim in (2, 3)
        else to_8_bits(values)
        for name, values in results.items()
    }

    def verify(candidate, precision=None):
        """What `tidlcheck.verify` does once it has read its sides, so that the reference is loaded only once."""
        side = from_arrays(candidate, "") if isinstance(candidate, dict) else candidate
        return Comparer(Sides(clean, side), Inputs([feeds], ""), CompareOptions(ToleranceOptions(precision))).compare()

    def in_a_node():
        faulty, kind, guilty = node_fault(rng, model, clean)
        faulty = runner(faulty, rng.choice(["onnxruntime", "onnxruntime-optimized"]))
        before, after = (Walk(side, feeds, guilty[:1]).take(guilty[:1]) for side in (clean, faulty))
        if not moved(before, after, clean.precision != "float"):
            return None
        found = verify(faulty).first_divergence
        return kind, found is not None and found.output in guilty, f"{found and found.output} for {guilty[0]}"

    def saved(where, kind, faulty):
        if at_8_bits := rng.random() < 0.25:
            faulty = {name: to_8_bits(values) for name, values in faulty.items()}
        if not moved(results, faulty, at_8_bits or clean.precision != "float"):
            return None
        answer = first_answer(verify(faulty))
        return f"{where}: {kind}", answer == kind, answer + " (8 bits)" * at_8_bits

    def in_the_input():
        if feeds[first].ndim != 4:
            return None
        kind, values = input_fault(rng, feeds[first])
        return saved("input", kind, clean.run({**feeds, first: values}))

    for draw, count in zip(
        (in_a_node, in_the_input, lambda: saved("output", *output_fault(rng, results))), counts, strict=True
    ):
        for _ in range(count):
            for _ in range(DRAWS):
                try:
                    outcome = draw()
                except (CannotRun, ModelError):
                    outcome = None
                if outcome:
                    yield outcome
                    break
                discarded.append(1)
    for kind, result in (
        ("clean: optimiser on", verify(runner(model, "onnxruntime-optimized"))),
        ("clean: saved in 8 bits", verify(rounded, "8")),
    ):
        is_quiet = not result.diagnoses and result.first_divergence is None
        yield kind, is_quiet, first_answer(result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, nargs=3, default=(2, 1, 2), help="per model: in nodes, input, outputs")
    parser.add_argument("--every", type=int, default=1, help="take every Nth model")
    args = parser.parse_args()
    right, total, discarded = Counter(), Counter(), []
    for path in sorted(args.folder.glob("*.onnx"))[:: args.every]:
        rng = np.random.default_rng([args.seed, zlib.crc32(path.name.encode())])
        for kind, is_right, answer in trials(rng, load(path), args.faults, discarded):
            right[kind] += is_right
            total[kind] += 1
            if not is_right:
                print(f"miss: {path.name}, {kind}: {answer}", flush=True)
        print(f"{path.name}: {sum(right.values())} of {sum(total.values())} so far", file=sys.stderr)
    for kind in sorted(total):
        print(f"{kind:32} {right[kind]:4} of {total[kind]}")
    for label, is_clean in (("faults with the right answer first", False), ("clean pairs without a diagnosis", True)):
        kinds = [kind for kind in total if kind.startswith("clean") == is_clean]
        print(f"{label}: {sum(right[kind] for kind in kinds)} of {sum(total[kind] for kind in kinds)}")
    print(f"{len(discarded)} faults moved nothing and were drawn again; {time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
