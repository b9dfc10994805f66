"""The corpus's models, and what TI's importer was recorded to do with them. tests/corpus/README.md has the format."""

import csv
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import onnx

from support.paths import ROOT

CORPUS = ROOT / "tests" / "corpus"
ARCHIVES = ("probes", "pairs", "lessons", "mixes", "tflite", "tensorflow")
_FOLDER = tempfile.TemporaryDirectory(prefix="tidlcheck-corpus-")


@cache
def models(archive):
    """By name: an `onnx.ModelProto`, or for the other formats a path."""
    by_name = {}
    with tarfile.open(CORPUS / f"{archive}.tar.xz") as members:
        for member in members:
            path, data = Path(_FOLDER.name, member.name), members.extractfile(member).read()
            if path.suffix == ".onnx":
                by_name[path.stem] = onnx.load_model_from_string(data)
            elif path.suffix in (".tflite", ".pb"):
                path.write_bytes(data)
                by_name[path.stem] = path
    return dict(sorted(by_name.items()))


@cache
def recordings(archive):
    """By profile, and then by the model's name."""
    with open(CORPUS / "verdicts" / f"{archive}.tsv", encoding="utf-8", newline="") as file:
        (_, *profiles), *rows = csv.reader(file, delimiter="\t")
    by_profile = {profile: {} for profile in profiles}
    for name, *cells in rows:
        for profile, cell in zip(profiles, cells, strict=True):
            if cell == "=":
                first = by_profile[profiles[0]][name]
                by_profile[profile][name] = {"accelerator": first["accelerator"], "cpu": first["cpu"]}
            elif cell != "-":
                by_profile[profile][name] = _parse_recording(cell)
    return by_profile


def _parse_recording(cell):
    recording, subgraphs = {}, []
    for word in cell.split():
        items = [item for item in word[1:-1].split(",") if item]
        if word.startswith("["):
            subgraphs.append([unquote(item) for item in items])
        elif word.startswith("{"):
            pairs = (item.split("=") for item in items)
            recording["cpu"] = {unquote(output): unquote(reason) for output, reason in pairs}
            recording["accelerator"] = subgraphs
        elif word in ("match", "unmeasured"):
            recording["numbers"] = word
        elif "=" in word:
            key, value = word.split("=")
            recording[key] = value.replace("_", " ")
        else:
            recording["verdict"] = word
    return recording
