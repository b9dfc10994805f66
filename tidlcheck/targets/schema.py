"""The form of the tables in `rules/`. Unknown keys are errors. docs/rule-tables.md explains each field."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import msgspec

from tidlcheck.graph import Format

Evidence: TypeAlias = Literal["measured", "source", "documented", "reported", "inferred"]
Flow: TypeAlias = Literal["osrt", "standalone"]
Stage: TypeAlias = Literal["crash", "parser", "constraint", "decision", "late", "silent", "unpredictable", "warning"]


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Fact(Table, frozen=True, kw_only=True):
    evidence: Evidence
    source: str


class Scoped(Table, frozen=True, kw_only=True):
    """Holds for every device, flow and bit width unless it lists some."""

    devices: tuple[str, ...] = ()
    flows: tuple[Flow, ...] = ()
    bits: tuple[Literal[8, 16], ...] = ()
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
    layer: str
    supported: bool = True
    rules: dict[str, Rule] = {}


class Fault(Scoped, frozen=True, kw_only=True):
    """A behaviour of the whole graph or of merged layers, keyed by the name of the finding that reports it."""

    evidence: Evidence
    source: str


class SupportedDevices(Fact, frozen=True, kw_only=True):
    supported: tuple[str, ...]


class Versions(Fact, frozen=True, kw_only=True):
    runtime: str
    max_ir: int
    max_opset: int
    standalone_opset: int


class PartitionRules(Fact, frozen=True, kw_only=True):
    max_subgraphs: int
    max_nodes: int
    max_nodes_prequantized: int
    no_compute: frozenset[str]
    patterns: tuple[
        Literal["shuffle", "pillars", "gelu", "logit", "layer-norm", "patch-merging", "deformable", "weighted-sum"], ...
    ]
    pixel_shuffle_blocks: tuple[int, ...]
    no_pixel_shuffle_on: tuple[str, ...]


class Limits(Fact, frozen=True, kw_only=True):
    rank: int
    layers: int
    inputs: int
    calibration_inputs: int
    outputs: int
    name_bytes: int
    safe_name_bytes: int
    name_separators: str
    side: int
    dim: int
    constant_types: tuple[str, ...]
    input_types: tuple[str, ...]
    output_types: tuple[str, ...]


class Merges(Fact, frozen=True, kw_only=True):
    relu_into: frozenset[str]
    clip_into: frozenset[str]
    dense_readers: frozenset[str]
    patch_kernel: int
    logit_epsilon: float


class Reader(Fact, frozen=True, kw_only=True):
    title: str
    flows: tuple[Flow, ...]
    """The flows that read the format. The first is the default."""


class TfliteRuntime(Fact, frozen=True, kw_only=True):
    version: str
    newest: dict[str, int]
    custom: tuple[str, ...]
    input_types: tuple[str, ...]
    input_ranks: tuple[int, ...]
    requantizing_devices: tuple[str, ...]


class Release(Table, frozen=True, kw_only=True):
    tools: str
    names: tuple[str, ...]
    devices: SupportedDevices
    versions: Versions
    partition: PartitionRules
    limits: Limits
    merges: Merges
    faults: dict[str, Fault]
    readers: dict[Format, Reader]
    tflite_runtime: TfliteRuntime
    onnx: dict[str, Operator]
    tflite: dict[str, Operator] = {}
    tensorflow: dict[str, Operator] = {}

    def operators(self, format: Format) -> Mapping[str, Operator]:
        return {"onnx": self.onnx, "tflite": self.tflite, "tensorflow": self.tensorflow}[format]
