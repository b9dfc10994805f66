"""A target, the importer's options, and the tables that go with them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.graph import Format
from tidlcheck.target import tables
from tidlcheck.target.schema import Device, Evidence, Fault, Flow, Fusion, Operator, Release, Scoped
from tidlcheck.target.tags import Tag, full_tag

__all__ = ["Flow", "Options", "Profile", "Target", "resolve"]


class Target(msgspec.Struct, frozen=True):
    """What a model is judged for: the device, TIDL's release, the flow and the bit width."""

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
    shape_inference: bool = False
    """Whether the user runs ONNX's shape inference before compiling. Otherwise the stored shapes are judged."""
    ort_optimizer: Literal["on", "off"] | None = None
    """ONNX Runtime's optimiser, when compiling and on the board. None: a pass must hold both ways."""
    accuracy_level: Literal[0, 1, 2, 9] | None = None
    """TI's level of calibration. At 9, the four switches below decide."""
    calibration_iterations: int | None = None
    quantization_scale_type: Literal[0, 1, 3, 4] | None = None
    outputs_16bit: tuple[str, ...] = ()
    """TI's output_feature_16bit_names_list."""
    params_16bit: tuple[str, ...] = ()
    """TI's params_16bit_names_list."""
    activation_clipping: bool | None = None
    weight_clipping: bool | None = None
    bias_calibration: bool | None = None
    channel_wise_quantization: bool | None = None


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
    tools: Tag = ()
    neighbours: tuple[tuple[str, Release], ...] = ()
    """The two tables that answer for a release between them, older first."""
    given_options: frozenset[str] = frozenset()
    """The fields of `options` that the user has set, and that a model's own options therefore do not replace."""
    is_float: bool = False
    """Whether the import is in 32-bit float, which runs only on a PC. Nodes are then placed as at the target's bits."""

    @cached_property
    def sides(self) -> tuple["Profile", ...]:
        """The profiles that a model is judged under: this one, or its neighbours that have the flow."""
        return tuple(
            replace(
                self,
                target=msgspec.structs.replace(self.target, release=key),
                release=table,
                neighbours=(),
            )
            for key, table in self.neighbours
            if self.target.flow in table.readers[self.format].flows
        ) or (self,)

    @property
    def is_measured(self) -> bool:
        return self.release.basis.evidence == "measured" and not self.neighbours

    @property
    def operators(self) -> Mapping[str, Operator]:
        return self.release.operators(self.format)

    def for_format(self, format: Format) -> "Profile":
        """The profile that a model of this format is judged under. Raises ModelError if the flow cannot read it."""
        return self if format == self.format else _for_format(self, format)

    def with_options(self, **changes: object) -> "Profile":
        return replace(self, options=msgspec.structs.replace(self.options, **changes))

    def as_settled(self) -> "Profile":
        """For a compilation whose options are all known, so that none is taken from the model."""
        return replace(self, given_options=frozenset(Options.__struct_fields__))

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
            and (not fact.since or self.tools >= full_tag(fact.since))
            and (not fact.before or self.tools < full_tag(fact.before))
        )

    def evidence_on(self, op: str) -> Evidence:
        """For whether the release takes an operator at all."""
        if op in self.operators:
            return self.operators[op].evidence
        # Users report what they met, and never a whole list.
        return "inferred" if self.release.basis.evidence == "reported" else self.release.basis.evidence

    def fuses(self, name: Fusion) -> bool:
        return name in self.release.fusions and self.covers(self.release.fusions[name])

    def fault(self, name: str) -> Fault | None:
        """The fault of that name, if this target has it."""
        fault = self.release.faults.get(name)
        return fault if fault is not None and self.covers(fault) else None


@lru_cache(maxsize=64)
def _for_format(profile: Profile, format: Format) -> Profile:
    reader, target = profile.release.readers[format], profile.target
    if not profile.flow_is_chosen:
        target = msgspec.structs.replace(target, flow=reader.flows[0])
    elif not any(target.flow in table.readers[format].flows for table in _tables(profile)):
        raise ModelError(
            f"TIDL has no {target.flow} flow for {reader.title} models; "
            f"use --flow {reader.flows[0]}, or convert the model to TFLite or ONNX"
        )
    return replace(profile, target=target, format=format)


def _tables(profile: Profile) -> list[Release]:
    return [profile.release, *(table for _, table in profile.neighbours)]


def resolve(
    target: Target | None = None, options: Options | None = None, rules: Path | None = None, flow_is_chosen: bool = True
) -> Profile:
    """Look up a target, under any of its names. `rules` is a user's table to lay over the release's."""
    if rules is None:
        return _resolve_shipped(target or Target(), options or Options(), flow_is_chosen)
    return _resolve(target or Target(), options or Options(), rules, flow_is_chosen)


@lru_cache(maxsize=64)
def _resolve_shipped(target: Target, options: Options, flow_is_chosen: bool) -> Profile:
    """Equal settings share a profile, and with it the rules bound for it. A user's table is read anew each time."""
    return _resolve(target, options, None, flow_is_chosen)


def _resolve(target: Target, options: Options, rules: Path | None, flow_is_chosen: bool) -> Profile:
    device, edition = tables.device_key(target.device), tables.find_release(target.release)

    def load(key: str) -> Release:
        return tables.release(key) if rules is None else tables.release_with_user_table(key, rules)

    release = load(edition.table)
    _check_options(options, release)
    around = [load(key) for key in edition.neighbours]
    shared = _dated_facts(edition, release, around[-1]) if around else {}
    for tag, supported in release.devices.by_tools.items():
        if full_tag(tag)[:3] == edition.tools[:3]:
            shared["devices"] = msgspec.structs.replace(release.devices, supported=supported)
    flows = release.readers["onnx"].flows
    profile = Profile(
        Target(device, edition.name, target.flow if flow_is_chosen else flows[0], target.bits),
        options,
        tables.devices()[device],
        msgspec.structs.replace(release, **shared),
        flow_is_chosen=flow_is_chosen,
        tools=edition.tools,
        neighbours=tuple(zip(edition.neighbours, (msgspec.structs.replace(t, **shared) for t in around), strict=True)),
    )
    if not any(profile.target.flow in table.readers["onnx"].flows for table in _tables(profile)):
        raise SettingsError(f"release {edition.name} has no {target.flow} flow; use --flow {flows[0]}")
    return profile


def _dated_facts(edition: tables.Edition, own: Release, newer: Release) -> dict[str, object]:
    """What is known of a release between two tables, whatever they say."""
    names = ("devices", "versions", "tflite_runtime")
    if own.basis.between:
        return {name: getattr(own, name) for name in names}
    facts = {name: getattr(newer, name) for name in names}
    return {name: fact for name, fact in facts.items() if fact.since and edition.tools >= full_tag(fact.since)}


def _check_options(options: Options, release: Release) -> None:
    if options.allow_nodes and (options.deny_types or options.deny_nodes):
        raise SettingsError("TIDL takes an allow list or deny lists, not both")
    most = release.partition.max_subgraphs
    if options.max_num_subgraphs is not None and not 1 <= options.max_num_subgraphs <= most:
        raise SettingsError(f"max_num_subgraphs is {options.max_num_subgraphs}; TIDL takes 1 to {most}")
    if options.max_num_subgraph_nodes is not None and options.max_num_subgraph_nodes < 1:
        raise SettingsError(f"max_num_subgraph_nodes is {options.max_num_subgraph_nodes}; it must be 1 or more")
    if options.calibration_iterations is not None and options.calibration_iterations < 1:
        raise SettingsError(f"calibration_iterations is {options.calibration_iterations}; it must be 1 or more")
