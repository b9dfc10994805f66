"""The devices and releases that tidlcheck knows."""

from tidlcheck.findings import Basis
from tidlcheck.manual.results import DeviceSummary, ReleaseSummary, Targets
from tidlcheck.target import tables


def known_targets() -> Targets:
    devices = tuple(DeviceSummary(key, row.title, row.names, row.accelerator) for key, row in tables.devices().items())
    return Targets(devices, tuple(map(_summary, tables.releases())))


def _summary(key: str) -> ReleaseSummary:
    table = tables.release(key)
    versions, flows = table.versions, table.readers["onnx"].flows
    has_runtimes = "osrt" in flows
    return ReleaseSummary(
        name=key,
        tools=table.tools,
        devices=table.devices.supported,
        flows=flows,
        opsets=versions.documented_opsets,
        max_opset=versions.max_opset if has_runtimes else None,
        max_ir=versions.max_ir if has_runtimes else None,
        onnx_runtime=versions.runtime if has_runtimes else None,
        tflite_runtime=table.tflite_runtime.version if has_runtimes else None,
        basis=Basis(table.basis.evidence, table.basis.summary, table.basis.between),
    )
