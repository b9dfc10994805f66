"""Facts about TI's builds of ONNX Runtime: the CPU kernels that they lack, and how they hand weights to TIDL."""

from functools import cache
from typing import Literal

from tidlcheck.target.documents import shipped_table
from tidlcheck.target.profile import Profile
from tidlcheck.target.schema import Table


class KernelGap(Table, frozen=True, kw_only=True):
    """Opsets of one operator at which the CPU has no kernel, or has one only for some types of an input."""

    first: int
    last: int | None = None
    input: int = 0
    takes: tuple[str, ...] = ()
    runtimes: tuple[str, ...] = ()

    def applies(self, runtime: str, opset: int) -> bool:
        if self.runtimes and runtime not in self.runtimes:
            return False
        return self.first <= opset and (self.last is None or opset <= self.last)


class CpuKernels(Table, frozen=True, kw_only=True):
    """The domains that the CPU can run, and the gaps in the standard one."""

    domains: frozenset[str]
    tried_types: frozenset[str]
    gaps: dict[str, tuple[KernelGap, ...]]


class RuntimeTable(Table, frozen=True, kw_only=True):
    """The form of rules/onnx_runtimes.toml."""

    external_data: dict[str, Literal["wrong", "unknown"]]
    cpu_kernels: CpuKernels


@cache
def runtime_table() -> RuntimeTable:
    return shipped_table("onnx_runtimes.toml", RuntimeTable)


def external_data_effect(profile: Profile) -> Literal["wrong", "unknown"]:
    """What becomes of an offloaded node whose weights lie outside the file."""
    if not profile.is_osrt:
        return "wrong"
    return runtime_table().external_data.get(profile.release.versions.runtime, "unknown")
