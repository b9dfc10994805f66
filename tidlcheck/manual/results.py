"""What `explain` and `targets` return. The fields of `Targets` are the keys of its JSON."""

import msgspec

from tidlcheck.findings import Basis
from tidlcheck.target import Flow


class Page(msgspec.Struct, frozen=True):
    """What `explain` and the generated docs say about a finding code or an operator."""

    title: str
    paragraphs: tuple[tuple[str, str], ...]
    """Each with its label, which may be empty."""
    header: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    history: tuple[tuple[str, str], ...] = ()
    """Releases, oldest first, each with what changed in it."""


class DeviceSummary(msgspec.Struct, frozen=True):
    """A family of chips, under all its names."""

    name: str
    title: str
    other_names: tuple[str, ...]
    accelerator: bool


class ReleaseSummary(msgspec.Struct, frozen=True):
    """A release of TIDL, and what it takes."""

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
    """The devices and releases that tidlcheck knows. The releases are oldest first."""

    devices: tuple[DeviceSummary, ...]
    releases: tuple[ReleaseSummary, ...]
