"""The models of a folder, for the benchmarks that take one."""

import json
from pathlib import Path


def models_in(folder: Path) -> dict[Path, dict[str, list[int]]]:
    """Each ONNX file with the `input_shapes` that the folder's verdicts.jsonl gives it, if there is one."""
    index = folder / "verdicts.jsonl"
    cases = map(json.loads, index.read_text().splitlines()) if index.exists() else ()
    shapes = {case["file"]: case.get("input_shapes") or {} for case in cases}
    return {model: shapes.get(model.name, {}) for model in sorted(folder.glob("*.onnx"))}
