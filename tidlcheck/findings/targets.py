"""What `targets` lists. The fields are the keys of its JSON."""

import msgspec

from tidlcheck.findings.report import Basis
from tidlcheck.target import Flow


class DeviceSummary(msgspec.Struct, frozen=True):
    name: str
    title: str
    other_names: tuple[str, ...]
    accelerator: bool


class ReleaseSummary(msgspec.Struct, frozen=True):
    name: str
    tools: str
    devices: tuple[str, ...]
    flows: tuple[Flow, ...]
    opsets: tuple[int, ...]
    """Those that TI documents, where it names only some."""
    max_opset: int | None
    """This and the next three belong to the runtimes, and are None in a release without the osrt flow."""
    max_ir: int | None
    onnx_runtime: str | None
    tflite_runtime: str | None
    basis: Basis


class Targets(msgspec.Struct, frozen=True):
    devices: tuple[DeviceSummary, ...]
    releases: tuple[ReleaseSummary, ...]
