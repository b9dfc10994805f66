"""Which findings the tidying of an ONNX model cures."""

from collections.abc import Container
from functools import cached_property
from typing import TYPE_CHECKING

from tidlcheck.analysis.evaluate import is_foldable
from tidlcheck.analysis.ranges import non_negative_tensors
from tidlcheck.findings import Finding, Safety
from tidlcheck.fixes.cure_finder import CureFinder
from tidlcheck.fixes.limits import has_reference_tables
from tidlcheck.fixes.onnx.tidy.names import is_safe_name
from tidlcheck.fixes.onnx.tidy.no_ops import no_ops
from tidlcheck.fixes.onnx.tidy.opsets_from_18 import older_form
from tidlcheck.fixes.onnx.tidy.optimizer import can_block, curing_steps
from tidlcheck.fixes.onnx.tidy.pads import plan_fold
from tidlcheck.fixes.onnx.tidy.versions import PROVEN_OPSET
from tidlcheck.formats.onnx.nodes import schema_for
from tidlcheck.formats.onnx.save import needs_external_data
from tidlcheck.formats.onnx.tensors import is_sparse
from tidlcheck.graph import UNKNOWN, Node, Site

if TYPE_CHECKING:
    from tidlcheck.fixes.onnx.tidy.opset_trial import OpsetTrial

_ALWAYS_CURED_BY = {
    "unsorted-nodes": "sort-nodes",
    "duplicate-node-name": "mend-names",
    "stale-shapes": "write-shapes",
    "shapes-not-stored": "write-shapes",
    "unrecorded-shape": "write-shapes",
}
_ABOUT_SUPPORT = frozenset({"unsupported-operator", "unknown-support", "no-cpu-kernel"})
_ABOUT_PADS = frozenset({"pad-merge", "merged-pad", "leftover-pad"})
"""A Pad that merely stays a layer is folded only if TIDL takes the result, so no fold is promised for it."""
_SIZED_BY_DATA = frozenset({"NonZero", "NonMaxSuppression", "Unique", "Compress", "Loop"})


class OnnxCureFinder(CureFinder):
    """Adds the cures that the steps of this package make."""

    def _last_resort(self, found: Finding, node: Node | None) -> tuple[str, Safety] | None:
        if found.name in _ABOUT_SUPPORT and node is not None and (step := self._writes_out(node)):
            return step, "exact"
        if found.name == "attribute-value" and node is not None and self._is_respelt(node):
            return "lower-opset", "exact"
        if found.name == "pass-through" and node in self._narrowed:
            return "narrow-float64", "exact"
        is_about_types = found.name in ("boundary-type", "constant-type")
        tensors = node.reads + node.outputs if node else self._graph.inputs + self._graph.outputs
        if is_about_types and any(self._types.get(name, UNKNOWN).dtype in ("float16", "float64") for name in tensors):
            return "float32", "unsafe"
        return None

    def _writes_out(self, node: Node) -> str | None:
        """The step that replaces an operator which the lower opset lacks, such as Gelu, by older ones."""
        opset = self._graph.opset
        if node.domain or schema_for(node.op, "", PROVEN_OPSET) is not None or opset <= PROVEN_OPSET:
            return None
        # An older release may lack the parts too, but each has a pattern for Gelu.
        if not has_reference_tables(self._profile) and not (node.op == "Gelu" and self._profile.fuses("gelu")):
            return None
        lowered = self._opset_trial.opset
        if lowered == opset or schema_for(node.op, "", lowered) is not None:
            return None
        return "lower-opset" if older_form(node.op, node.attrs, opset, lowered) else "expand-new-operators"

    def _is_respelt(self, node: Node) -> bool:
        """Opset 20 renamed GridSample's bilinear mode, and TIDL knows only the older name."""
        is_renamed = node.op == "GridSample" and node.attrs.get("mode") == "linear" and self._graph.opset >= 20
        is_else_plain = node.attrs.get("padding_mode", "zeros") == "zeros"
        return is_renamed and is_else_plain and self._opset_trial.opset < 20

    @cached_property
    def _narrowed(self) -> set[Node]:
        from tidlcheck.fixes.onnx.tidy.float64 import narrowed_chain

        casts = (Site(self._graph, node, self._types) for node in self._graph.nodes if node.op == "Cast")
        chains = ((cast.node, narrowed_chain(cast)) for cast in casts)
        return {node for last, chain in chains if chain for node in (*chain, last)}

    def obstacle(self, found: Finding) -> str | None:
        # With dynamic inputs the trial lacks shapes that `fix` would have.
        if self._opsets_that_cure(found) is None or self._has_open_inputs or self._graph.functions:
            return None
        return self._opset_trial.obstacle and f"The opset cannot be lowered as it is: {self._opset_trial.obstacle}."

    def _opsets_that_cure(self, found: Finding) -> Container[int] | None:
        """For a finding that calls for a lower opset, those at which it is gone."""
        opset, versions = self._graph.opset, self._profile.release.versions
        if found.name == "version-too-new" and opset > versions.max_opset:
            return range(versions.max_opset + 1)
        if found.name == "unvalidated-opset" and versions.documented_opsets and found.node is None:
            return versions.documented_opsets if opset > min(versions.documented_opsets) else None
        if found.name == "unvalidated-opset" and opset > versions.standalone_opset:
            return range(versions.standalone_opset + 1)
        if found.name == "operator-opset" and opset > min(versions.best_opsets, default=0):
            return versions.best_opsets or range(opset)
        if found.name == "no-cpu-kernel" and opset == 19 and found.op != "DeformConv":
            return range(opset)
        return None

    @cached_property
    def _opset_trial(self) -> "OpsetTrial":
        from tidlcheck.fixes.onnx.tidy.opset_trial import try_lowering

        graph = self._graph
        replaced = set()
        for found in self._prediction.findings:
            node = graph.producers.get(found.output or "")
            if found.name == "unsupported-operator" and node is not None:
                cure = self._rewrite(found, node)
                if cure is not None and cure[1] == "exact":
                    replaced.add(node)
        gone = replaced.union(self._no_ops)
        left = (node for node in graph.live_nodes if node not in gone and node.output not in self._foldable)
        return try_lowering(graph, left, self._prediction.context.inferred, self._profile)

    def _of_the_graph(self, found: Finding) -> str | None:
        graph, versions = self._graph, self._profile.release.versions
        if (opsets := self._opsets_that_cure(found)) is not None:
            is_lowered = self._opset_trial.opset < graph.opset and self._opset_trial.opset in opsets
            return "lower-opset" if is_lowered else None
        if found.name == "version-too-new":
            return "lower-ir-version"
        if found.name == "unvalidated-opset":
            return "raise-opset" if versions.documented_opsets and found.node is None else "sort-domains"
        if found.name == "operator-opset" or (found.name == "no-cpu-kernel" and graph.opset < 7):
            return "raise-opset"
        if found.name == "external-data" and not needs_external_data(graph):
            return "inline-data"
        return _ALWAYS_CURED_BY.get(found.name) or super()._of_the_graph(found)

    def _of_the_node(self, found: Finding, node: Node) -> str | None:
        graph = self._graph
        if name := super()._of_the_node(found, node):
            return name
        if found.name == "runtime-optimizer":
            return self._stops_the_optimizer(found, node)
        if (node.domain, node.op) in graph.functions:
            return "inline-functions"
        if node.output in self._foldable and not self._cannot_be_computed(node):
            return "store-constants" if node.op == "Constant" else "fold-constants"
        if node.op == "If" and node.input(0) in self._foldable:
            return "fold-branches"
        if node in self._no_ops:
            return "remove-no-ops"
        if found.name == "computed-parameter" and self._parameters_fold(node):
            return "fold-constants"
        if found.name == "constant-type" and any(self._is_untensored(name) for name in node.reads):
            return "store-constants"
        if found.name == "unknown-shape":
            return self._gives_shapes(node)
        if found.name == "unsafe-name" and self._has_only_inner_unsafe_names(node):
            return "mend-names"
        return "fold-pad" if found.name in _ABOUT_PADS and self._pad_folds(node) else None

    def _cannot_be_computed(self, node: Node) -> bool:
        inferred = self._prediction.context.inferred
        has_operands = bool(node.reads) and all(name in inferred.values for name in node.reads)
        return has_operands and node.output not in inferred.values and node not in inferred.too_large

    def _parameters_fold(self, node: Node) -> bool:
        computed = [name for name in node.inputs[1:] if name and name not in self._graph.constants]
        return bool(computed) and all(name in self._foldable for name in computed)

    def _is_untensored(self, name: str) -> bool:
        if name in self._graph.constants and is_sparse(self._graph.constants[name]):
            return True
        source = self._graph.producers.get(name)
        return source is not None and source.op == "Constant" and "value" not in source.attrs

    def _gives_shapes(self, node: Node) -> str | None:
        shapes = [self._types.get(name, UNKNOWN).shape for name in (node.input(0), node.output)]
        variables = (name for name in node.reads + node.outputs if name not in self._foldable)
        if any(self._types.get(name, UNKNOWN).shape == () for name in variables):
            # TIDL takes a scalar for an unknown shape, however much is folded.
            return None
        if all(shape is not None and 0 not in shape for shape in shapes):
            return "fold-constants"
        return "pin-shapes" if self._has_open_inputs and node.output not in self._data_dependent else None

    def _has_only_inner_unsafe_names(self, node: Node) -> bool:
        border = (name for name in node.reads + node.outputs if name in (*self._graph.inputs, *self._graph.outputs))
        return all(is_safe_name(name, self._profile) for name in border)

    def _pad_folds(self, node: Node) -> bool:
        pad = node if node.op == "Pad" else self._graph.producers.get(node.input(0))
        if pad is None or pad.op != "Pad":
            return False
        site, readers = Site(self._graph, pad, self._types), self._graph.readers(pad.output)
        return bool(readers) and all(plan_fold(site, site.at(reader), self._non_negative) for reader in readers)

    def _stops_the_optimizer(self, found: Finding, node: Node) -> str | None:
        if node in self._optimizer_cures:
            return self._optimizer_cures[node]
        # The change waits for others, such as the folding of constants, which `fix` makes too.
        return "block-optimizer" if found.edge and can_block(self._graph, found.edge, self._types) else None

    @cached_property
    def _optimizer_cures(self) -> dict[Node, str | None]:
        serious = (found for found in self._prediction.findings if found.effect not in ("warning", "note"))
        # With other faults to cure, `fix` works on another graph, and a trial on this one says little.
        with_trial = all(found.name == "runtime-optimizer" for found in serious)
        return curing_steps(self._graph, self._prediction.context.inferred, self._profile, with_trial)

    @cached_property
    def _no_ops(self) -> dict[Node, str]:
        return no_ops(self._graph, self._types)

    @cached_property
    def _non_negative(self) -> frozenset[str]:
        return non_negative_tensors(self._graph)

    @cached_property
    def _has_open_inputs(self) -> bool:
        return any(self._types.get(name, UNKNOWN).shape is None for name in self._graph.inputs)

    @cached_property
    def _data_dependent(self) -> set[str]:
        """The tensors whose shapes may stay open however the inputs are pinned."""
        found: set[str] = set()
        for node in self._graph.nodes:
            if node.op in _SIZED_BY_DATA or node.domain or not found.isdisjoint(node.reads):
                found.update(node.outputs)
        return found

    @cached_property
    def _foldable(self) -> set[str]:
        """The constants, and what would become one."""
        found = set(self._graph.constants)
        for node in self._graph.nodes:
            is_pinned = node.op in ("Shape", "Size") and self._has_open_inputs
            if is_foldable(node, self._types, found) or (is_pinned and node.output not in self._data_dependent):
                found.update(node.outputs)
        return found
