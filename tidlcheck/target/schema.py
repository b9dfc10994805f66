"""The form of the tables in `rules/`. Unknown keys are errors. docs/rule-tables.md explains each field."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import msgspec

from tidlcheck.graph import Format
from tidlcheck.target.kinds import LayerKind

Evidence: TypeAlias = Literal["measured", "source", "documented", "reported", "inferred"]
Flow: TypeAlias = Literal["osrt", "standalone"]
Stage: TypeAlias = Literal["crash", "parser", "constraint", "decision", "late", "silent", "unpredictable", "warning"]
Pattern: TypeAlias = Literal[
    "shuffle",
    "pillars",
    "gelu",
    "plain-gelu",
    "logit",
    "layer-norm",
    "patch-merging",
    "plain-patch-merging",
    "deformable",
    "weighted-sum",
]
Fusion: TypeAlias = Literal[
    "shuffle", "gelu", "logit", "layer-norm", "patch-merging", "patch-embedding", "silu", "swish", "weighted-sum"
]


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Fact(Table, frozen=True, kw_only=True):
    evidence: Evidence
    source: str


class Scoped(Table, frozen=True, kw_only=True):
    """Holds for every device, flow, bit width and tools tag unless it names some."""

    devices: tuple[str, ...] = ()
    flows: tuple[Flow, ...] = ()
    bits: tuple[Literal[8, 16], ...] = ()
    since: str = ""
    before: str = ""
    enabled: bool = True


class Device(Fact, frozen=True, kw_only=True):
    title: str
    names: tuple[str, ...]
    accelerator: bool = True


class Rule(Scoped, frozen=True, kw_only=True):
    """One condition on one operator. Evidence and source default to the operator's."""

    check: str
    stage: Stage
    like: str | None = None
    """An ONNX rule, as "Operator.rule", that supplies what this row leaves out. It is tested on the node's layer."""
    limits: dict[str, Any] = {}
    finding: str | None = None
    help: str | None = None
    evidence: Evidence | None = None
    source: str | None = None


class Operator(Fact, frozen=True, kw_only=True):
    layer: LayerKind
    supported: bool | Literal["unknown"] = True
    rules: dict[str, Rule] = {}


class Fault(Scoped, frozen=True, kw_only=True):
    """A behaviour of the whole graph or of merged layers, keyed by the name of the finding that reports it."""

    evidence: Evidence
    source: str


class Basis(Fact, frozen=True, kw_only=True):
    """How well a release is known."""

    summary: str
    between: tuple[str, ...] = ()
    """The two tables that answer for a release of which little is known."""


class Dated(Fact, frozen=True, kw_only=True):
    since: str = ""
    """The tools tag from which this holds, where that lies between two tables."""


class SupportedDevices(Dated, frozen=True, kw_only=True):
    supported: tuple[str, ...]
    by_tools: dict[str, tuple[str, ...]] = {}
    """The tools tags that were built for other devices than these."""


class Versions(Dated, frozen=True, kw_only=True):
    runtime: str
    max_ir: int
    max_opset: int
    standalone_opset: int
    documented_opsets: tuple[int, ...] = ()
    """Where TI names only some."""
    best_opsets: tuple[int, ...] = ()
    """Where only some have all their operators read rightly."""


class PartitionRules(Fact, frozen=True, kw_only=True):
    max_subgraphs: int
    max_nodes: int
    max_nodes_prequantized: int
    no_compute: frozenset[str]
    patterns: tuple[Pattern, ...]
    pixel_shuffle_blocks: tuple[int, ...]
    no_pixel_shuffle_on: tuple[str, ...]


class Limits(Fact, frozen=True, kw_only=True):
    rank: int
    layers: int
    inputs: int
    calibration_inputs: int
    outputs: int
    output_list_bytes: int | None = None
    output_file_bytes: int | None = None
    """Where ONNX Runtime's importer names a subgraph's files by its outputs: the bytes that those may take together."""
    name_bytes: int
    safe_name_bytes: int
    name_separators: str
    batched_values: int
    """Above so many values in a feature map, a batch draws `batch-of-large-maps` on the releases that have it."""
    side: int
    dim: int
    constant_types: tuple[str, ...]
    input_types: tuple[str, ...]
    output_types: tuple[str, ...]
    one_tensor_operators: frozenset[str]
    """Their further inputs are read as parameters, so the stand-alone parser never visits what makes them."""


class Merges(Fact, frozen=True, kw_only=True):
    relu_into: frozenset[LayerKind]
    clip_into: frozenset[LayerKind]
    dense_readers: frozenset[LayerKind]
    patch_kernel: int
    logit_epsilon: float


class StrictPads(Fact, frozen=True, kw_only=True):
    """Which Pads merge, in a release that has no layer for the others."""

    strided_only: bool
    """Whether the Conv must have strides above 1, and the Pad be its input's only reader."""
    into_averages: tuple[Format, ...]


class Reader(Fact, frozen=True, kw_only=True):
    title: str
    flows: tuple[Flow, ...]
    """The flows that read the format. The first is the default."""
    known: bool = True
    """False where not even a list of its operators was found."""


class TfliteRuntime(Dated, frozen=True, kw_only=True):
    version: str
    newest: dict[str, int]
    custom: tuple[str, ...]
    input_types: tuple[str, ...]
    input_ranks: tuple[int, ...]
    requantizing_devices: tuple[str, ...]


class Release(Table, frozen=True, kw_only=True):
    tools: str
    names: tuple[str, ...] = ()
    backports: tuple[str, ...] = ()
    """Later tags that are the same tools, built for an earlier SDK."""
    later_tools_differ: bool = False
    """Whether later tags of the same line lie between this table and the next."""
    shares_source: bool = False
    """Whether the source that was read for its base may as well be this release's."""
    basis: Basis
    devices: SupportedDevices
    versions: Versions
    partition: PartitionRules
    limits: Limits
    merges: Merges
    strict_pads: StrictPads | None = None
    fusions: dict[Fusion, Fault]
    faults: dict[str, Fault]
    readers: dict[Format, Reader]
    tflite_runtime: TfliteRuntime
    onnx: dict[str, Operator]
    tflite: dict[str, Operator] = {}
    tensorflow: dict[str, Operator] = {}

    def operators(self, format: Format) -> Mapping[str, Operator]:
        return {"onnx": self.onnx, "tflite": self.tflite, "tensorflow": self.tensorflow}[format]
