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
    """Under the lead's names."""

    mine: Frame
    theirs: Frame = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """What the other side calls each."""
    paired_by: dict[str, Literal["name", "content"]] = field(default_factory=dict)
    spare: Frame = field(default_factory=dict)
    """The other side's outputs that nothing stands for."""

    def pair_rest(self, theirs: Frame) -> None:
        found = by_content({name: self.mine[name] for name in self.mine if name not in self.names}, theirs)
        self.names.update(found)
        self.theirs.update((name, theirs[other]) for name, other in found.items())
        self.paired_by.update(dict.fromkeys(found, "content"))
        self.spare = {name: values for name, values in theirs.items() if name not in found.values()}


class Sides:
    """The lead says what is compared, and in which shapes: it is a model, if there is one; else the reference."""

    def __init__(self, reference: Side, candidate: Side, in_order: bool = False) -> None:
        self.reference, self.candidate = reference, candidate
        self.reference_leads = _rank(reference) >= _rank(candidate)
        lead, other = self.lead, self.other = (reference, candidate) if self.reference_leads else (candidate, reference)
        self.guide = lead if isinstance(lead, Model) else None
        self.adapter = Adapter(lead, other) if isinstance(lead, Model) and isinstance(other, Model) else None
        self.in_order = self.guide is None and (in_order or other.source.kind == "traces")
        """Whether saved results are layers, of which the last is the output."""
        theirs = other.tensors if isinstance(other, Model) else list(other.loaders)
        if isinstance(lead, Model):
            mine = [*(lead.graph.inputs if isinstance(other, Saved) else ()), *lead.tensors]
            # A single array is named by its file, which says nothing of what it holds.
            self.common = {} if isinstance(other, Saved) and other.is_single else by_name(mine, theirs)
            if other.source.kind == "traces":
                self.common = {name: saved for name, saved in self.common.items() if not _is_global_pool(lead, name)}
        else:
            self.common = by_name(lead.loaders, theirs) if self.in_order else {}
        computed = set(self.common).difference(self.guide.graph.inputs if self.guide else ())
        if (self.in_order or other.source.kind == "traces") and not computed:
            raise SettingsError(f"{reference.source.path} and {candidate.source.path} have no layer's name in common")

    def outputs(self, feeds: Frame, index: int, count: int) -> Outputs:
        lead, other = self.lead, self.other
        if isinstance(lead, Model):
            found = Outputs(self._run(lead, feeds))
        else:
            names = list(self.common)[-1:] if self.in_order else lead.loaders
            found = Outputs({name: Sample(lead).load(name, ()) for name in names})
        if isinstance(other, Model):
            assert self.adapter is not None
            results = other.run(self.adapter(feeds))
            found.names = by_name(found.mine, results)
            found.theirs = {name: results.pop(theirs) for name, theirs in found.names.items()}
            found.paired_by = dict.fromkeys(found.names, "name")
            found.pair_rest(results)
        else:
            self._pair_saved(found, Sample(other, index, count))
        return found

    def ends(self) -> list[str]:
        """The guide's outputs; or, where saved tensors stop short of them all, the last of those."""
        assert self.guide is not None
        graph, inner = self.guide.graph, [name for name in self.common if name not in self.guide.graph.inputs]
        if isinstance(self.other, Model) or not inner or not graph.output_set.isdisjoint(self.common):
            return list(graph.outputs)
        if self.other.source.kind == "saved" and len(self.common) < len(self.other.loaders):
            return list(graph.outputs)
        upstream = {name for node in self.guide.cutter.needed(inner, ()) for name in node.reads}
        return [name for name in inner if name not in upstream]

    def _run(self, guide: Model, feeds: Frame) -> Frame:
        ends = self.ends()
        return guide.run(feeds) if tuple(ends) == guide.graph.outputs else Walk(guide, feeds, ends).take(ends)

    def _pair_saved(self, found: Outputs, sample: Sample) -> None:
        saved = sample.saved
        if parts := sample.split(found.mine):
            found.names, found.theirs = dict.fromkeys(parts, next(iter(saved.loaders))), parts
        else:
            found.names = {} if saved.is_single and len(found.mine) > 1 else by_name(found.mine, saved.loaders)
            found.theirs = {name: sample.load(other, [found.mine[name]]) for name, other in found.names.items()}
        found.paired_by = dict.fromkeys(found.names, "content" if parts else "name")
        open_ = [values for name, values in found.mine.items() if name not in found.names]
        if saved.source.kind != "traces" and not self.in_order and (open_ or self.guide is None):
            taken = {*found.names.values(), *self.common.values()}
            found.pair_rest({name: sample.load(name, open_) for name in saved.loaders if name not in taken})
        for name, values in found.theirs.items():
            found.mine[name], found.theirs[name] = self.formed(sample, name, found.mine[name], values)

    def formed(self, sample: Sample, name: str, mine: Array, theirs: Array) -> tuple[Array, Array]:
        if self.lead.source.kind == "traces" and mine.dtype.kind == theirs.dtype.kind == "i":
            # Read with the wrong sign, a step from 127 to 128 would look like a jump of 255.
            if mine.shape == theirs.shape and correlation(unsigned(mine), unsigned(theirs)) > correlation(mine, theirs):
                return unsigned(mine), unsigned(theirs)
            return mine, theirs
        theirs = sample.formed(theirs, mine)
        if self.guide is not None and theirs.dtype.name == self.guide.types[name].dtype:
            # The model knows the scale of its own integers.
            theirs = self.guide.real(name, theirs)
        return mine, theirs

    def inner(self, names: dict[str, str], feeds: Frame, sample: tuple[int, int]) -> tuple[Take, Form]:
        """How to get the other side's values of the guide's tensors, and how to give them the guide's form."""
        guide, other = self.guide, self.other
        assert guide is not None
        saved = Sample(other, *sample) if isinstance(other, Saved) else None
        walk = None
        if isinstance(other, Model) and self.adapter is not None:
            walk = Walk(other, self.adapter(feeds), names.values())

        def take(mine: Frame) -> Frame:
            if saved is not None:
                return {name: saved.load(names[name], [values]) for name, values in mine.items()}
            assert walk is not None
            taken = walk.take([names[name] for name in mine])
            return {name: taken[names[name]] for name in mine}

        def form(name: str, theirs: Array, mine: Array) -> Array:
            theirs = theirs if saved is None else self.formed(saved, name, mine, theirs)[1]
            if name in guide.graph.output_set or name in guide.graph.inputs:
                return theirs
            # A converter may keep a name and change the layout. But a Transpose that does not transpose is at fault.
            if theirs.shape != mine.shape:
                theirs = reshaped(theirs, mine, any_layout=guide.graph.producers[name].op not in _REORDERING)
            return dequantized(theirs, mine) if is_fixed_point(theirs, mine) else np.asarray(theirs)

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
