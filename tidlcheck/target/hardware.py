"""The figures in `rules/hardware.toml`."""

from functools import cache

from tidlcheck.target.documents import shipped_table
from tidlcheck.target.schema import Fact, Table


class Core(Fact, frozen=True, kw_only=True):
    macs_per_cycle: int
    megahertz: int
    ddr_gigabytes_per_second: float
    l2_kilobytes: int | None = None
    l3_kilobytes: int | None = None


class EstimateRules(Fact, frozen=True, kw_only=True):
    mac_share: float
    ddr_share: float
    """Both of the peak rate."""
    layer_microseconds: float
    mac_rate_at_16_bits: float
    low: float
    high: float
    """The ends of the range, as factors."""
    free: frozenset[str]


class Published(Fact, frozen=True, kw_only=True):
    milliseconds: dict[str, dict[str, tuple[float, ...]]]


class Hardware(Table, frozen=True, kw_only=True):
    devices: dict[str, Core]
    estimate: EstimateRules
    published: Published


@cache
def hardware() -> Hardware:
    return shipped_table("hardware.toml", Hardware)
