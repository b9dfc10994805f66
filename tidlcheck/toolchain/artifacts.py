"""Whether a folder of artefacts is whole, and where TI's importer really placed each node."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tidlcheck.errors import SettingsError
from tidlcheck.findings import Report
from tidlcheck.toolchain.files import read_bytes
from tidlcheck.toolchain.installation import Result, fault

_NETWORK, _DESCRIPTOR = "_tidl_net.bin", "_tidl_io_1.bin"
_NODE_ROW = re.compile(r"^(\d{1,9}) (.*) \S+ outputAdjNodes ", re.MULTILINE)
_SHOWN = 3


def _text(path: Path) -> str:
    return read_bytes(path).decode("utf-8-sig", errors="replace") if os.path.isfile(path) else ""


def subgraphs_in(folder: Path) -> list[list[int]] | None:
    """From allowedNode.txt: a count of subgraphs, and for each a count and its nodes. None if cut off."""
    try:
        numbers = map(int, _text(folder / "allowedNode.txt").split())
        groups = []
        for _ in range(next(numbers)):
            count = next(numbers)
            groups.append([number for _, number in zip(range(count), numbers, strict=False)])
            if len(groups[-1]) != count:
                return None
    except (StopIteration, ValueError):
        return None
    return groups


def find_artifacts(folder: Path) -> Path:
    """The folder itself, or the one inside it, as in TI's model folders and in a job's."""
    if not os.path.isdir(folder):
        raise SettingsError(f"{folder}: is not a folder")
    if os.path.exists(folder / "allowedNode.txt") or any(folder.glob("*net*.bin")):
        return folder
    if os.path.isdir(folder / "artifacts"):
        return folder / "artifacts"
    inner = sorted(path.parent for at in ("*", "*/artifacts") for path in folder.glob(f"{at}/allowedNode.txt"))
    if len(inner) > 1:
        raise SettingsError(f"{folder}: holds the artefacts of {len(inner)} models; name one, such as {inner[0]}")
    return inner[0] if inner else folder


def check_artifacts(folder: Path, is_osrt: bool, format: str | None) -> Iterator[Result]:
    whole = {path.name for path in folder.glob("*.bin") if path.is_file() and path.stat().st_size}
    if not os.path.exists(folder / "allowedNode.txt"):
        yield _without_placement(whole, is_osrt)
        return
    if (groups := subgraphs_in(folder)) is None:
        yield fault("incomplete-artifacts", "allowedNode.txt is cut off, or is not a list of numbers")
        return
    if not groups:
        message = "allowedNode.txt lists no subgraph, so the whole model runs on the CPU"
        yield fault("incomplete-artifacts", message, "'tidlcheck lint' says why.", "partial")
        return
    description = _text(folder / "onnxrtMetaData.txt")
    stems = {name.removesuffix(end) for name in whole for end in (_NETWORK, _DESCRIPTOR) if name.endswith(end)}
    names = re.findall(r"^\d+:subGraphName=(.*?)\s*$", description, re.MULTILINE) or sorted(
        stems - {"combined_subgraph"}
    )
    missing = [name + end for name in names for end in (_NETWORK, _DESCRIPTOR) if name + end not in whole]
    # TFLite names a subgraph by the number of a tensor.
    if not description and (format == "onnx" or any(name.startswith("subgraph_") for name in names)):
        missing.append("onnxrtMetaData.txt")
    if not whole:
        message = "there are no binaries, so calibration never finished: too few frames were fed, or its tool died"
        yield fault("incomplete-artifacts", message)
    elif missing:
        yield fault("incomplete-artifacts", f"missing or empty: {', '.join(missing)}")
    elif len(names) < len(groups):
        yield fault("incomplete-artifacts", f"only {len(names)} of the {len(groups)} subgraphs have their binaries")
    else:
        yield f"the artefacts are whole; subgraphs: {len(groups)}, with {sum(map(len, groups))} nodes"


def _without_placement(whole: set[str], is_osrt: bool) -> Result:
    descriptors = {name for name in whole if name.endswith("1.bin")}
    has_pair = bool(descriptors) and any(
        "net" in name.lower() or "model" in name.lower() for name in whole - descriptors
    )
    if is_osrt:
        message = "there is no allowedNode.txt, so a runtime keeps the whole model on the CPU"
        help = "The stand-alone importer's files do not serve a runtime; if they are meant, give --flow standalone."
        return fault("incomplete-artifacts", message, help if has_pair else None)
    if not has_pair:
        return fault("incomplete-artifacts", "the network or its I/O descriptor is missing or empty", "Import again.")
    return "the network and its I/O descriptor are there; only the importer's log shows that they are sound"


def compare_placement(folder: Path, report: Report, format: str) -> Iterator[Result]:
    """By name where the folder has the runtime's own list of nodes, whose order need not be the file's."""
    if (groups := subgraphs_in(folder)) is None:
        return
    nodes = [node for node in report.nodes if node.placement != "constant"]
    labels = [node.output if format == "tflite" else node.name or node.output for node in nodes]
    predicted = {label for label, node in zip(labels, nodes, strict=True) if node.placement == "accelerator"}
    listed = {int(at): name for at, name in _NODE_ROW.findall(_text(folder / "tempDir" / "graphvizInfo.txt"))}
    if format == "tflite":
        listed = dict(enumerate(labels))
    count = sum(map(len, groups))
    differences = []
    if not listed:
        differences += [f"TIDL offloaded {count} nodes, and lint predicts {len(predicted)}"] * (count != len(predicted))
    elif len(strangers := set(listed.values()).difference(labels)) > len(listed) / 2:
        differences.append(f"{len(strangers)} of the artefacts' {len(listed)} nodes are not in this model")
    else:
        actual = {listed.get(at) for group in groups for at in group}
        known = [label for label in labels if label in set(listed.values())]
        differences += _side("on the CPU", [name for name in known if name in predicted and name not in actual])
        differences += _side("offloaded", [name for name in known if name in actual and name not in predicted])
    if len(groups) != report.subgraphs:
        differences.append(f"TIDL made {len(groups)} subgraphs, and lint predicts {report.subgraphs}")
    yield from (fault("placement-differs", text, effect="unknown") for text in differences)
    if not differences:
        yield "the placement is as predicted, " + ("node by node" if listed else "by count (there is no tempDir)")


def _side(where: str, names: Sequence[str]) -> list[str]:
    shown = ", ".join(f"'{name}'" for name in names[:_SHOWN])
    if len(names) > _SHOWN:
        shown += ", ..."
    return [f"{where} against the prediction: {len(names)} ({shown})"] * bool(names)
