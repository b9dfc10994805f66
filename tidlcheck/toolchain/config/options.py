"""The options of a compilation behind ONNX Runtime or TFLite, as a JSON file such as the one that `config` writes."""

import dataclasses
import difflib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tidlcheck.errors import SettingsError
from tidlcheck.findings import Effect, Finding, Report, finding
from tidlcheck.graph import Graph, Node
from tidlcheck.target import Profile
from tidlcheck.target.options import option_table, presence
from tidlcheck.toolchain.config.job import JOB, read_job
from tidlcheck.toolchain.config.newer_keys import newer_key
from tidlcheck.toolchain.config.output_types import CONVERTS_OUTPUTS, check_output_types, last_outputs
from tidlcheck.toolchain.config.quantization import ADVANCED, RUNTIME_LISTS, SWITCHES
from tidlcheck.toolchain.files import read_bytes

_DATA_CONVERT = "advanced_options:add_data_convert_ops"
_CURE = f'Set "{_DATA_CONVERT}" to 3, as TI\'s examples do.'


class RuntimeOptions:
    """The options that the target's release reads from the file, and the findings on the rest."""

    def __init__(self, path: Path, profile: Profile) -> None:
        self.findings: list[Finding] = []
        self._folder = path.parent
        self._job = read_job(path.parent / JOB) if os.path.isfile(path.parent / JOB) else None
        self._values: dict[str, Any] = {}
        for key, value in _read_table(path).items():
            introduction = option_table().runtime.get(key)
            if introduction is None:
                self._report_unknown(key)
                continue
            if reported := newer_key(key, introduction, profile):
                self.findings.append(reported)
            if presence(introduction, profile.tools) != "absent":
                self._values[key] = value
        self._bits = self._number("tensor_bits", 8, (8, 16, 32))
        self._data_convert = self._number(_DATA_CONVERT, 0, range(4))
        self.profile = self._profile(profile)

    @property
    def model(self) -> Path | None:
        """The one that the job beside the file names."""
        return None if self._job is None else self._folder / self._job.model

    @property
    def meta_arch(self) -> Path | None:
        name = self._values.get("object_detection:meta_layers_names_list")
        return self._folder / str(name) if name else None

    def _report(self, name: str, effect: Effect, message: str, help: str | None = None) -> None:
        self.findings.append(finding(name, effect, None, message, "source", help=help))

    def _report_unknown(self, key: str) -> None:
        known = option_table().runtime
        by_last_word = {option.rpartition(":")[2].lower(): option for option in known}
        near = difflib.get_close_matches(key.rpartition(":")[2].lower(), by_last_word, 1, 0.9)
        if near:
            message = f"{key} is no option, and is ignored; did you mean {by_last_word[near[0]]}?"
            self._report("ignored-entry", "wrong", message, "Write the option's whole name, with its prefix.")
        else:
            self._report("ignored-entry", "warning", f"{key} is no option that we know of", "Check its spelling.")

    def _number(self, key: str, default: int, valid: range | tuple[int, ...]) -> int:
        """The runtime hands every value on as text, so "8" is as good as 8, and true is no number."""
        text = str(self._values.get(key, default)).strip()
        if text.isdecimal() and len(text) < 10 and int(text) in valid:
            return int(text)
        takes = f"{valid[0]} to {valid[-1]}" if isinstance(valid, range) else " or ".join(map(str, valid))
        self._report("config-value", "fails", f"{key} is {text}; it takes {takes}")
        return default

    def _names(self, *keys: str) -> tuple[str, ...]:
        names = ",".join(str(self._values.get(key, "")) for key in keys).replace(" ", "").split(",")
        return tuple(filter(None, names))

    def _profile(self, profile: Profile) -> Profile:
        limits = {
            key.rpartition(":")[2]: self._number(key, valid[-1], valid) if key in self._values else None
            for key, valid in (
                ("max_num_subgraphs", range(1, 17)),
                ("advanced_options:max_num_subgraph_nodes", range(1, 2**16)),
            )
        }
        options = msgspec.structs.replace(
            profile.options,
            deny_types=self._names("deny_list", "deny_list:layer_type"),
            deny_nodes=self._names("deny_list:layer_name"),
            allow_nodes=self._names("allow_list:layer_name"),
            pre_batchnorm_fold=self._number("advanced_options:pre_batchnorm_fold", 1, range(3)),
            prequantized=bool(self._number("advanced_options:prequantized_model", 0, (0, 1))),
            **limits,
            **self._quantization(),
        )
        if options.allow_nodes and (options.deny_types or options.deny_nodes):
            self._report("config-value", "fails", "TIDL takes an allow list or a deny list, and not both")
        if self._job is not None and options.ort_optimizer is None:
            options = msgspec.structs.replace(options, ort_optimizer=self._job.ort_optimizer)
        target = msgspec.structs.replace(profile.target, flow="osrt", bits=8 if self._bits == 8 else 16)
        return dataclasses.replace(
            profile.as_settled(), target=target, options=options, flow_is_chosen=True, is_float=self._bits == 32
        )

    def _quantization(self) -> dict[str, Any]:
        """The fields of `Options` for calibration and mixed precision."""

        def advanced(name: str, default: int, valid: range | tuple[int, ...]) -> int | None:
            return self._number(ADVANCED + name, default, valid) if ADVANCED + name in self._values else None

        options: dict[str, Any] = {
            "accuracy_level": self._number("accuracy_level", 1, (0, 1, 2, 9)),
            "calibration_iterations": advanced("calibration_iterations", 1, range(10**9)) or None,
            "quantization_scale_type": advanced("quantization_scale_type", 0, (0, 1, 3, 4)),
        }
        for name in SWITCHES:
            number = advanced(name, 1, (0, 1))
            options[name] = None if number is None else bool(number)
        options.update((name, self._names(key)) for name, key in RUNTIME_LISTS.items())
        return options

    def check_against(self, graph: Graph, report: Report) -> Iterator[Finding]:
        """`report` tells the subgraphs. A detector ends in TIDL's detection layer, on which no type is forced."""
        if self._data_convert & CONVERTS_OUTPUTS or self._bits == 32 or self.meta_arch is not None:
            return
        subgraphs: dict[int, list[Node]] = {}
        for placed in report.nodes:
            if placed.subgraph is not None and placed.output in graph.producers:
                subgraphs.setdefault(placed.subgraph, []).append(graph.producers[placed.output])
        forced = {name: f"int{self._bits}" for nodes in subgraphs.values() for name in last_outputs(graph, nodes)}
        cause = f"add_data_convert_ops is {self._data_convert}"
        yield from check_output_types(graph, forced, self.profile, cause, _CURE)


def _read_table(path: Path) -> dict[str, Any]:
    try:
        table = json.loads(read_bytes(path))
    except SettingsError:
        raise
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path}: is not JSON: {error}") from error
    if not isinstance(table, dict):
        raise SettingsError(f"{path}: must hold one object, with TIDL's options as its keys")
    return table
