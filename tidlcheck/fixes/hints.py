"""Which findings `fix` can cure. `lint` asks, so this reads no large weights and imports no runtime."""

from collections.abc import Hashable, Sequence

import msgspec

from tidlcheck.findings import Finding, FixHint, Report
from tidlcheck.findings.order import is_knock_on
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.cure_finder import CureFinder, Doubt
from tidlcheck.formats.carried import carried_by
from tidlcheck.graph import UNKNOWN, Graph, Node
from tidlcheck.importer import Prediction, faults
from tidlcheck.target import Profile

_NEEDED_ON_CPU = "Leave it there: the model carries this deny list because TIDL would get the node wrong."
_HELD_BACK = "This is not fixed while {} remains, as the model would then import and be wrong."
_MOST_TRIALS = 10
_ON_INTEGERS = frozenset({faults.INTEGER_INPUT.name, "integer-constant", "dropped-cast"})
_OF_THE_PARTITION = frozenset({faults.SHARED_INPUT.name, faults.REPEATED_OUTPUT.name})
"""Faults that need a node on the CPU."""


def fix_hints(graph: Graph, prediction: Prediction, profile: Profile) -> tuple[Finding, ...]:
    """The prediction's findings, each with the step or rewrite that answers it, if there is one."""
    if not prediction.findings:
        return ()
    if prediction.context.inferred.invalid:
        # `fix` refuses such a model.
        return prediction.findings
    backend = backend_for(graph.format)
    cure_finder = backend.cure_finder(graph, prediction, profile, backend.catalogue)
    trials = _Trials(graph, prediction, profile, cure_finder)
    needed_on_cpu = carried_by(graph).deny_nodes or ()
    findings = []
    for finding in prediction.findings:
        if cure := cure_finder.cure(finding):
            findings.append(trials.hinted(finding, FixHint(*cure)))
        elif finding.name == "denied-node" and finding.node in needed_on_cpu:
            findings.append(msgspec.structs.replace(finding, help=_NEEDED_ON_CPU))
        elif obstacle := cure_finder.obstacle(finding):
            findings.append(msgspec.structs.replace(finding, help=f"{finding.help} {obstacle}"))
        else:
            findings.append(finding)
    return tuple(_without_held_back_cures(_with_indirect_cures(findings)))


class _Trials:
    """Holds the cures in doubt to a trial of `fix` itself: one for each form of node, and few in all."""

    def __init__(self, graph: Graph, prediction: Prediction, profile: Profile, cure_finder: CureFinder) -> None:
        self._graph = graph
        self._prediction = prediction
        self._profile = profile
        self._cure_finder = cure_finder
        self._hints: dict[Hashable, FixHint | None] = {}

    def hinted(self, finding: Finding, hint: FixHint) -> Finding:
        node = self._graph.producers.get(finding.output or "")
        if node is None or hint.safety != "exact" or not (doubt := self._cure_finder.doubt(finding, hint.name)):
            return msgspec.structs.replace(finding, fix=hint)
        form = (hint.name, finding.name, self._form_of(node, doubt))
        if form not in self._hints and len(self._hints) < _MOST_TRIALS:
            from tidlcheck.fixes.trial import tried_hint

            inferred = self._prediction.context.inferred
            self._hints[form] = tried_hint(self._graph, inferred, finding, hint, doubt, self._profile)
        return msgspec.structs.replace(finding, fix=self._hints.get(form, hint))

    def _form_of(self, node: Node, doubt: Doubt) -> Hashable:
        """What the nodes of a repeated block share, whatever their sizes."""
        operands = []
        for name in node.reads:
            tensor = self._prediction.types.get(name, UNKNOWN)
            producer = self._graph.producers.get(name) if doubt == "context" else None
            operands.append((producer and producer.op, tensor.dtype, tuple(dim == 1 for dim in tensor.dims or ())))
        settings = tuple((key, value) for key, value in node.attrs.items() if isinstance(value, int | str | tuple))
        return node.op, repr(settings), tuple(operands)


def _with_indirect_cures(findings: Sequence[Finding]) -> list[Finding]:
    """Some faults have no cure of their own, and go with the finding that brings them about."""
    refusals = [finding for finding in findings if finding.effect == "partial" and not is_knock_on(finding)]
    by_node: dict[str | None, list[Finding]] = {}
    for refusal in refusals:
        by_node.setdefault(refusal.output, []).append(refusal)
    cure_of_all = _cure_of_all(refusals)
    replaced_scatters = {found.output: found.fix for found in findings if found.name == "scatter-base"}
    hinted = []
    for finding in findings:
        hint = finding.fix
        if hint is None and finding.name == "no-cpu-kernel":
            hint = _cure_of_all(by_node.get(finding.output, []))
        elif hint is None and finding.name in _OF_THE_PARTITION:
            hint = cure_of_all
        elif hint is None and finding.name == faults.SCATTER_SCALES.name:
            hint = replaced_scatters.get(finding.output)
        hinted.append(finding if hint is finding.fix else msgspec.structs.replace(finding, fix=hint))
    return hinted


def _cure_of_all(refusals: Sequence[Finding]) -> FixHint | None:
    return refusals[0].fix if refusals and all(refusal.has_exact_fix for refusal in refusals) else None


def _without_held_back_cures(findings: list[Finding]) -> list[Finding]:
    """`fix` never turns a model that fails into one that is silently wrong, so it leaves the failure in such a one."""
    if not all(finding.has_exact_fix for finding in findings if finding.effect == "fails"):
        return findings
    with_a_cure = {finding.output for finding in findings if finding.has_exact_fix and finding.effect != "fails"}
    silent = (finding for finding in findings if _stays_wrong(finding) and finding.output not in with_a_cure)
    if (fault := next(silent, None)) is None:
        return findings
    from tidlcheck.fixes.onnx.tidy.steps import ALWAYS

    failures = (finding for finding in findings if finding.effect == "fails")
    held_back = {finding.fix.name for finding in failures if finding.fix is not None} - ALWAYS.keys()
    kept = []
    for finding in findings:
        if finding.fix is not None and finding.fix.name in held_back:
            help = f"{finding.help} {_HELD_BACK.format(fault.code)}"
            kept.append(msgspec.structs.replace(finding, fix=None, help=help))
        else:
            kept.append(finding)
    return kept


def _stays_wrong(finding: Finding) -> bool:
    """What goes wrong on integers or in fixed point is dealt with by the options that the fixed model carries."""
    needs_options = finding.group == "quantization" or finding.name in _ON_INTEGERS
    return finding.effect == "wrong" and not finding.has_exact_fix and not needs_options


def without_spent_hints(report: Report, *, unsafe: bool) -> Report:
    """The report on a model that `fix` has just made. Only a cure that this run was not allowed is still advice."""
    spent = ("exact", "unsafe") if unsafe else ("exact",)
    findings = []
    for finding in report.findings:
        if finding.fix is not None and finding.fix.safety in spent:
            findings.append(msgspec.structs.replace(finding, fix=None))
        else:
            findings.append(finding)
    return msgspec.structs.replace(report, findings=tuple(findings))
