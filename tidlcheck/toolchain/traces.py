"""A folder of TIDL's layer traces, with the `layer_info.txt` that gives each a tensor's name."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tidlcheck.compare import Precision
from tidlcheck.errors import SettingsError
from tidlcheck.graph import Array, Shape
from tidlcheck.verification.results import ComparedSide
from tidlcheck.verification.saved import Saved, read_raw

# The data id; batch, and in newer releases two more dims; channels; width x height.
_TRACE = re.compile(
    r"(?P<base>.*?)(?P<id>\d{4})_(?P<outer>\d{4}_\d{4,}_\d{5,}|\d{5})_(?P<channels>\d{5,})"
    r"_(?P<width>\d{5,})x(?P<height>\d{5,})(?P<ending>\.y|_float\.bin)",
    re.IGNORECASE,
)
_LAYER = re.compile(r"\s*\d+\s+(?P<id>-?\d+)\s+(?P<name>\S.*?)\s*")
_CORE = re.compile(r"C7x_\d+_", re.IGNORECASE)
_LAYER_INFO = "layer_info.txt"
_FIXED_POINT = {1: "int8", 2: "int16", 8: "int64"}


@dataclass(frozen=True)
class _Trace:
    path: Path
    base: str
    data_id: int
    shape: Shape
    is_float: bool

    @property
    def item_size(self) -> int:
        size, count = self.path.stat().st_size, math.prod(self.shape)
        if not count or size % count or size // count not in ((4,) if self.is_float else _FIXED_POINT):
            raise SettingsError(f"{self.path} holds {size} bytes, which does not fit the {count} values of its name")
        return size // count


def has_traces(folder: Path) -> bool:
    return folder.is_dir() and any(_TRACE.fullmatch(path.name) for path in folder.iterdir())


def read_traces(folder: Path, layer_info: Sequence[Path] = ()) -> Saved:
    """Tensors come as NCHW in six dims. Fixed-point ones come as signed integers: their sign is not recorded."""
    try:
        traces = [trace for path in sorted(folder.iterdir()) if (trace := _trace(path))]
        # A board puts the core's name before every trace, even if it has only one.
        if len({core[0].lower() for trace in traces if (core := _CORE.search(trace.base))}) > 1:
            raise SettingsError(f"{folder} holds traces of several cores, each with a part of a tensor; use one core")
        tables = _tables(folder, layer_info)
        bases = sorted({trace.base for trace in traces})
        names = {base: _read_table(_table_for(base, tables, len(bases))) for base in bases}
        chosen: dict[str, _Trace] = {}
        shapes: dict[tuple[str, int], Shape] = {}
        for trace in sorted(traces, key=lambda trace: (trace.base, trace.data_id, trace.is_float)):
            if shapes.setdefault((trace.base, trace.data_id), trace.shape) != trace.shape:
                raise SettingsError(f"{folder} holds traces of two networks for id {trace.data_id}; delete the old")
            # One subgraph's output is the next one's input, and is taken from the first.
            name = names[trace.base].get(trace.data_id)
            if name and chosen.get(name, trace).base == trace.base:
                chosen[name] = trace
        sizes = {trace.item_size for trace in traces}
    except OSError as error:
        raise SettingsError(f"cannot read {error.filename or folder}: {error.strerror or error}") from error
    if not chosen:
        raise SettingsError(f"no trace in {folder} has an id that its {_LAYER_INFO} lists; are they of one import?")
    precision: Precision = "8" if 1 in sizes else "16" if 2 in sizes else "float"
    notes = []
    if fixed := sum(not trace.is_float for trace in chosen.values()):
        notes.append(
            f"{fixed} traces are in fixed point only, so their scale was fitted and a wrong scale cannot show; "
            "debug_level 4 (writeTraceLevel = 3) writes them in float too"
        )
    loaders = {name: partial(_load, trace) for name, trace in chosen.items()}
    return Saved(ComparedSide(str(folder), "traces"), loaders, precision=precision, notes=tuple(notes))


def _trace(path: Path) -> _Trace | None:
    if not (found := _TRACE.fullmatch(path.name)) or not path.is_file():
        return None
    batch, *inner = map(int, found["outer"].split("_"))
    shape = (batch, *(inner or (1, 1)), int(found["channels"]), int(found["height"]), int(found["width"]))
    return _Trace(path, found["base"], int(found["id"]), shape, found["ending"].lower() != ".y")


def _load(trace: _Trace) -> Array:
    return read_raw(trace.path, "float32" if trace.is_float else _FIXED_POINT[trace.item_size]).reshape(trace.shape)


def _tables(folder: Path, given: Sequence[Path]) -> list[Path]:
    tables = []
    for place in given or [folder]:
        if place.is_dir():
            files = sorted([*place.iterdir(), *place.glob("tempDir/*")])
            tables += [path for path in files if path.name.lower().endswith(_LAYER_INFO)]
        else:
            tables.append(place)
    if not tables:
        raise SettingsError(
            f"{given[0] if given else folder} has no {_LAYER_INFO}, which names the traces; the import writes it "
            "beside the network, or into tempDir among the artefacts. Copy it there, or give it with --layer-info"
        )
    return tables


def _table_for(base: str, tables: Sequence[Path], subgraphs: int) -> Path:
    """Traces named `tidl_trace_subgraph_0_` belong to `subgraph_0_tidl_net.bin.layer_info.txt`."""
    if subgraphs == len(tables) == 1:
        return tables[0]
    stems = {path: re.split(r"_?tidl_net|\.?layer_info", path.name, flags=re.IGNORECASE)[0] for path in tables}
    fitting = [path for path, stem in stems.items() if stem and base.rstrip("_").endswith(f"_{stem}")]
    if not fitting:
        raise SettingsError(
            f"cannot tell which {_LAYER_INFO} belongs to the traces {base}*; "
            "keep the traces and tables of one import, under the names that TIDL gave them"
        )
    return max(fitting, key=lambda path: len(stems[path]))


def _read_table(path: Path) -> dict[int, str]:
    """Names by data id."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text; use the file as TIDL wrote it") from error
    rows = [(int(found["id"]), found["name"]) for line in lines if (found := _LAYER.fullmatch(line))]
    if not rows:
        raise SettingsError(f"{path} has no line of the form 'INDEX ID NAME', with spaces between")
    # Low-latency mode puts one more number before every name.
    moded = [re.fullmatch(r"\d+\s+(\S.*)", name) for _, name in rows]
    if all(moded):
        rows = [(data_id, found[1]) for (data_id, _), found in zip(rows, moded, strict=True) if found]
    return dict(reversed(rows))
