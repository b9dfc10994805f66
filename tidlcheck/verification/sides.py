"""Both sides' results on one sample, with their outputs paired."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from tidlcheck.compare.statistics import correlation
from tidlcheck.errors import SettingsError
from tidlcheck.frames.frame import Frame
from tidlcheck.graph import Array
from tidlcheck.verification.inputs import Adapter
from tidlcheck.verification.layers import Form, Take
from tidlcheck.verification.models import Model, Walk
from tidlcheck.verification.output_pairing import Sample, by_content, by_name
from tidlcheck.verification.reshaping import dequantized, is_fixed_point, long_dims, reshaped, unsigned
from tidlcheck.verification.saved import Saved

Side: TypeAlias = Model | Saved
_POOLS = frozenset(
    {"GlobalAveragePool", "GlobalMaxPool", "AveragePool", "ReduceMean", "MEAN", "AVERAGE_POOL_2D", "Mean", "AvgPool"}
)
_REORDERING = frozenset({"Transpose", "TRANSPOSE", "Reshape", "RESHAPE"})


@dataclass
class Outputs:
    """Under the primary side's names."""

    primary: Frame
    secondary: Frame = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """What the other side calls each."""
    paired_by: dict[str, Literal["name", "content"]] = field(default_factory=dict)
    spare: Frame = field(default_factory=dict)
    """The other side's outputs that nothing stands for."""

    def pair_rest(self, secondary: Frame) -> None:
        found = by_content({name: self.primary[name] for name in self.primary if name not in self.names}, secondary)
        self.names.update(found)
        self.secondary.update((name, secondary[other]) for name, other in found.items())
        self.paired_by.update(dict.fromkeys(found, "content"))
        self.spare = {name: values for name, values in secondary.items() if name not in found.values()}


class Sides:
    """The reference and the candidate, each also in the role of the primary or the secondary side.

    The primary side says what is compared, and in which shapes. It is the one that knows more of its tensors, such as
    a model beside saved results; of two that know as much, it is the reference.
    """

    def __init__(self, reference: Side, candidate: Side, in_order: bool = False) -> None:
        self.reference = reference
        self.candidate = candidate
        self.reference_is_primary = _rank(reference) >= _rank(candidate)
        self.primary = reference if self.reference_is_primary else candidate
        self.secondary = candidate if self.reference_is_primary else reference
        self.model = self.primary if isinstance(self.primary, Model) else None
        """The primary side, if it can be run."""
        self.adapter: Adapter | None = None
        if self.model is not None and isinstance(self.secondary, Model):
            self.adapter = Adapter(self.model, self.secondary)
        has_traces = self.secondary.source.kind == "traces"
        self.in_order = self.model is None and (in_order or has_traces)
        """Whether saved results are layers, of which the last is the output."""
        self.common = self._common_tensors()
        """The secondary side's name for each tensor that both have."""
        computed = set(self.common).difference(self.model.graph.inputs if self.model else ())
        if (self.in_order or has_traces) and not computed:
            raise SettingsError(f"{reference.source.path} and {candidate.source.path} have no layer's name in common")

    def _common_tensors(self) -> dict[str, str]:
        primary, secondary = self.primary, self.secondary
        offered = secondary.tensors if isinstance(secondary, Model) else list(secondary.loaders)
        if isinstance(primary, Saved):
            return by_name(primary.loaders, offered) if self.in_order else {}
        if isinstance(secondary, Model):
            return by_name(primary.tensors, offered)
        if secondary.is_single:
            # A single array is named by its file, which says nothing of what it holds.
            return {}
        common = by_name([*primary.graph.inputs, *primary.tensors], offered)
        if secondary.source.kind == "traces":
            return {name: saved for name, saved in common.items() if not _is_global_pool(primary, name)}
        return common

    def outputs(self, feeds: Frame, index: int, count: int) -> Outputs:
        primary, secondary = self.primary, self.secondary
        if isinstance(primary, Model):
            found = Outputs(self._run(primary, feeds))
        else:
            names = list(self.common)[-1:] if self.in_order else primary.loaders
            found = Outputs({name: Sample(primary).load(name, ()) for name in names})
        if isinstance(secondary, Model):
            assert self.adapter is not None
            results = secondary.run(self.adapter(feeds))
            found.names = by_name(found.primary, results)
            found.secondary = {name: results.pop(its_name) for name, its_name in found.names.items()}
            found.paired_by = dict.fromkeys(found.names, "name")
            found.pair_rest(results)
        else:
            self._pair_saved(found, Sample(secondary, index, count))
        return found

    def ends(self) -> list[str]:
        """The model's outputs; or, where saved tensors stop short of them all, the last of those."""
        assert self.model is not None
        graph, inner = self.model.graph, [name for name in self.common if name not in self.model.graph.inputs]
        if isinstance(self.secondary, Model) or not inner or not graph.output_set.isdisjoint(self.common):
            return list(graph.outputs)
        if self.secondary.source.kind == "saved" and len(self.common) < len(self.secondary.loaders):
            return list(graph.outputs)
        upstream = {name for node in self.model.cutter.needed(inner, ()) for name in node.reads}
        return [name for name in inner if name not in upstream]

    def _run(self, model: Model, feeds: Frame) -> Frame:
        ends = self.ends()
        return model.run(feeds) if tuple(ends) == model.graph.outputs else Walk(model, feeds, ends).take(ends)

    def _pair_saved(self, found: Outputs, sample: Sample) -> None:
        saved = sample.saved
        if parts := sample.split(found.primary):
            found.names, found.secondary = dict.fromkeys(parts, next(iter(saved.loaders))), parts
        else:
            found.names = {} if saved.is_single and len(found.primary) > 1 else by_name(found.primary, saved.loaders)
            found.secondary = {name: sample.load(other, [found.primary[name]]) for name, other in found.names.items()}
        found.paired_by = dict.fromkeys(found.names, "content" if parts else "name")
        open_ = [values for name, values in found.primary.items() if name not in found.names]
        if saved.source.kind != "traces" and not self.in_order and (open_ or self.model is None):
            taken = {*found.names.values(), *self.common.values()}
            found.pair_rest({name: sample.load(name, open_) for name in saved.loaders if name not in taken})
        for name, values in found.secondary.items():
            found.primary[name], found.secondary[name] = self.formed(sample, name, found.primary[name], values)

    def formed(self, sample: Sample, name: str, primary: Array, secondary: Array) -> tuple[Array, Array]:
        if self.primary.source.kind == "traces" and primary.dtype.kind == secondary.dtype.kind == "i":
            # Read with the wrong sign, a step from 127 to 128 would look like a jump of 255.
            if primary.shape == secondary.shape and correlation(unsigned(primary), unsigned(secondary)) > correlation(
                primary, secondary
            ):
                return unsigned(primary), unsigned(secondary)
            return primary, secondary
        secondary = sample.formed(secondary, primary)
        if self.model is not None and secondary.dtype.name == self.model.types[name].dtype:
            # The model knows the scale of its own integers.
            secondary = self.model.real(name, secondary)
        return primary, secondary

    def inner(self, names: dict[str, str], feeds: Frame, sample: tuple[int, int]) -> tuple[Take, Form]:
        """How to get the other side's values of the model's tensors, and how to give them the model's form."""
        model, other = self.model, self.secondary
        assert model is not None
        saved = Sample(other, *sample) if isinstance(other, Saved) else None
        walk = None
        if isinstance(other, Model) and self.adapter is not None:
            walk = Walk(other, self.adapter(feeds), names.values())

        def take(primary: Frame) -> Frame:
            if saved is not None:
                return {name: saved.load(names[name], [values]) for name, values in primary.items()}
            assert walk is not None
            taken = walk.take([names[name] for name in primary])
            return {name: taken[names[name]] for name in primary}

        def form(name: str, secondary: Array, primary: Array) -> Array:
            secondary = secondary if saved is None else self.formed(saved, name, primary, secondary)[1]
            if name in model.graph.output_set or name in model.graph.inputs:
                return secondary
            # A converter may keep a name and change the layout. But a Transpose that does not transpose is at fault.
            if secondary.shape != primary.shape:
                secondary = reshaped(secondary, primary, any_layout=model.graph.producers[name].op not in _REORDERING)
            return dequantized(secondary, primary) if is_fixed_point(secondary, primary) else np.asarray(secondary)

        return take, form


def _is_global_pool(model: Model, name: str) -> bool:
    """TIDL writes only the first channel of its trace, and leaves old data in the others."""
    node = model.graph.producers.get(name)
    return node is not None and node.op in _POOLS and len(long_dims(model.types[name].shape or ())) == 1


def _rank(side: Side) -> int:
    """How much a side knows of its tensors."""
    if isinstance(side, Model):
        return 3
    return 0 if side.source.kind == "traces" else 1 if side.lacks_shapes else 2
