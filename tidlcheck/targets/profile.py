"""A target, the importer's options, and the tables that go with them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.graph import Format
from tidlcheck.targets import tables
from tidlcheck.targets.schema import Device, Fault, Flow, Operator, Release, Scoped

__all__ = ["Flow", "Options", "Profile", "Target", "resolve"]


class Target(msgspec.Struct, frozen=True):
    device: str = "tda4vm"
    release: str = "11.2"
    flow: Flow = "osrt"
    bits: Literal[8, 16] = 8

    def __str__(self) -> str:
        return f"{self.device.upper()}, TIDL {self.release}, {self.flow}, {self.bits} bits"


class Options(msgspec.Struct, frozen=True):
    """The importer's options that change a verdict. None stands for the importer's own default."""

    deny_types: tuple[str, ...] = ()
    deny_nodes: tuple[str, ...] = ()
    allow_nodes: tuple[str, ...] = ()
    max_num_subgraphs: int | None = None
    max_num_subgraph_nodes: int | None = None
    pre_batchnorm_fold: Literal[0, 1, 2] = 1
    prequantized: bool | None = None
    """None: on exactly when the model has Q/DQ nodes."""


@dataclass(frozen=True, eq=False)
class Profile:
    target: Target
    options: Options
    device: Device
    release: Release
    format: Format = "onnx"
    """Whose operator table applies."""
    flow_is_chosen: bool = True
    """False where the flow is only the default, and so gives way to the format's."""

    @property
    def operators(self) -> Mapping[str, Operator]:
        return self.release.operators(self.format)

    def for_format(self, format: Format) -> "Profile":
        """The profile that a model of this format is judged under. Raises ModelError if the flow cannot read it."""
        return self if format == self.format else _for_format(self, format)

    @property
    def is_osrt(self) -> bool:
        return self.target.flow == "osrt"

    def covers(self, fact: Scoped) -> bool:
        target = self.target
        return (
            fact.enabled
            and (not fact.devices or target.device in fact.devices)
            and (not fact.flows or target.flow in fact.flows)
            and (not fact.bits or target.bits in fact.bits)
        )

    def fault(self, name: str) -> Fault | None:
        """The fault of that name, if this target has it."""
        fault = self.release.faults.get(name)
        return fault if fault is not None and self.covers(fault) else None


@lru_cache(maxsize=8)
def _for_format(profile: Profile, format: Format) -> Profile:
    reader, target = profile.release.readers[format], profile.target
    if not profile.flow_is_chosen:
        target = msgspec.structs.replace(target, flow=reader.flows[0])
    elif target.flow not in reader.flows:
        raise ModelError(
            f"TIDL has no {target.flow} flow for {reader.title} models; "
            f"use --flow {reader.flows[0]}, or convert the model to TFLite or ONNX"
        )
    return replace(profile, target=target, format=format)


def resolve(target: Target | None = None, options: Options | None = None, rules: Path | None = None) -> Profile:
    """Look up a target, under any of its names. `rules` is a user's table to lay over the release's."""
    target, options = target or Target(), options or Options()
    device, key = tables.device_key(target.device), tables.release_key(target.release)
    release = tables.release(key) if rules is None else tables.release_with_user_table(key, rules)
    _check_options(options, release)
    return Profile(Target(device, key, target.flow, target.bits), options, tables.devices()[device], release)


def _check_options(options: Options, release: Release) -> None:
    if options.allow_nodes and (options.deny_types or options.deny_nodes):
        raise SettingsError("TIDL takes an allow list or deny lists, not both")
    most = release.partition.max_subgraphs
    if options.max_num_subgraphs is not None and not 1 <= options.max_num_subgraphs <= most:
        raise SettingsError(f"max_num_subgraphs is {options.max_num_subgraphs}; TIDL takes 1 to {most}")
    if options.max_num_subgraph_nodes is not None and options.max_num_subgraph_nodes < 1:
        raise SettingsError(f"max_num_subgraph_nodes is {options.max_num_subgraph_nodes}; it must be 1 or more")
