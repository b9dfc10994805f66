"""Whether the verification of `fix` can fail: `python benchmarks/wrong_edits.py FOLDER`.

Wrong edits are planted in the folder's ONNX models, and none may be verified. A quarter each are in plain view, and
behind saturated, mixed-scale and dead outputs. Half of them also rename their result, so that it cannot be compared
where it is made. An edit counts as wrong if it visibly moves its node's result on a picture that verification never
sees; any other is drawn again. With `--honest`, each model is fixed instead, and must stay verified.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from injected_faults import load, moved, node_fault, picture, runner
from networks import models_in
from onnx import helper, numpy_helper

import tidlcheck
from tidlcheck.fixes.cache import AnalysisCache
from tidlcheck.fixes.driver.verify import Mismatch, Verifier
from tidlcheck.formats import read_model
from tidlcheck.runtimes.errors import CannotRun
from tidlcheck.runtimes.session import loadable
from tidlcheck.target.settings import load_settings
from tidlcheck.verification.models import Walk

ENDINGS = ("plain", "saturated", "mixed-scale", "dead")


def with_ending(model, ending):
    """The model with each float output hidden behind further nodes."""
    hidden = onnx.ModelProto()
    hidden.CopyFrom(model)
    body = hidden.graph
    if ending == "plain":
        return hidden
    body.initializer.append(numpy_helper.from_array(np.array(1e9, "float32"), "huge"))
    for output in body.output:
        if output.type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            continue
        name = output.name
        shifted, result = f"{name}_shifted", f"{name}_hidden"
        body.node.append(helper.make_node("Add" if ending == "saturated" else "Sub", [name, "huge"], [shifted]))
        if ending == "mixed-scale":
            body.node.append(helper.make_node("Concat", [name, shifted], [result], axis=0))
        else:
            body.node.append(helper.make_node("Sigmoid" if ending == "saturated" else "Relu", [shifted], [result]))
        output.name = result
        output.type.tensor_type.ClearField("shape")
    return hidden


def rename(model, name):
    if name in {output.name for output in model.graph.output}:
        return
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"{name}_renamed" if other == name else other for other in names]


def wrong_edit(rng, model, clean, frame):
    """A copy of the model with one wrong node, the kind of fault, and that node's result."""
    while True:
        faulty, kind, guilty = node_fault(rng, model, clean)
        try:
            before, after = (Walk(side, frame, guilty[:1]).take(guilty[:1]) for side in (clean, runner(faulty)))
        except (CannotRun, tidlcheck.ModelError):
            continue
        if moved(before, after):
            return faulty, kind, guilty[0]


def trials(rng, model, count):
    """For each wrong edit: the ending, the fault, and what verification says."""
    clean = runner(model)
    frame = {name: picture(rng, clean.types[name].shape, clean.types[name].dtype) for name in clean.graph.inputs}
    analyses = AnalysisCache(load_settings(config=False).profile)
    for index in range(count):
        ending = ENDINGS[index % len(ENDINGS)]
        faulty, kind, tensor = wrong_edit(rng, model, clean, frame)
        faulty = with_ending(faulty, ending)
        if index // len(ENDINGS) % 2:
            rename(faulty, tensor)
        verifier = Verifier(read_model(with_ending(model, ending)), analyses, None)
        try:
            answer = "verified" if verifier.verify([], loadable(read_model(faulty))).verified else "unverified"
        except Mismatch as mismatch:
            answer = "does not run" if "does not run" in str(mismatch) else "mismatch"
        yield ending, f"{kind} at {tensor}", answer


def plant(paths, total, seed):
    answers = Counter()
    for index, path in enumerate(paths):
        count = len(range(index, total, len(paths)))
        for ending, fault, answer in trials(np.random.default_rng([seed, index]), load(path), count):
            answers[ending, answer] += 1
            if answer == "verified":
                print(f"miss: {path.name}, {ending}: {fault}", flush=True)
        print(f"{path.name}: {answers.total()} edits so far", file=sys.stderr)
    for (ending, answer), count in sorted(answers.items()):
        print(f"{ending:12} {answer:12} {count:4}")
    passed = sum(count for (_, answer), count in answers.items() if answer == "verified")
    print(f"wrong edits that were verified: {passed} of {answers.total()}")
    return passed


def fix_honestly(models):
    false_alarms = 0
    for path, input_shapes in models.items():
        start = time.process_time()
        result = tidlcheck.fix(path, input_shapes, config=False)
        doubts = [f"{skip.name}: {skip.reason}" for skip in result.skipped if skip.kind == "mismatch"]
        if not result.verified:
            doubts.append(result.verification.reason)
        false_alarms += bool(doubts)
        print(f"{path.name:44} {time.process_time() - start:5.1f} s  {'; '.join(doubts) or 'verified'}", flush=True)
    print(f"honest fixes verified, with no edit dropped: {len(models) - false_alarms} of {len(models)}")
    return false_alarms


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--edits", type=int, default=200)
    parser.add_argument("--smallest", type=int, help="take only so many models, the smallest with their weights")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--honest", action="store_true")
    args = parser.parse_args(argv)
    models = models_in(args.folder)
    paths = sorted(models, key=lambda path: sum(file.stat().st_size for file in args.folder.glob(f"{path.name}*")))
    paths = paths[: args.smallest]
    if args.honest:
        return fix_honestly({path: models[path] for path in paths})
    return plant(paths, args.edits, args.seed)


if __name__ == "__main__":
    sys.exit(bool(main()))
