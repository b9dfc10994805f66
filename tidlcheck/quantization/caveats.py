"""What a simulation cannot vouch for."""

from collections.abc import Iterator, Sequence

from tidlcheck.importer.prediction import Prediction
from tidlcheck.quantization.layers import Kind, Subgraph
from tidlcheck.quantization.results import Caveat, Doubt
from tidlcheck.target import Profile

MEASURED_RELEASE = "11.2"
_MEASURED_DEVICE = "tda4vm"
_IMPORT_TROUBLES = {
    "fails": "TIDL cannot import this model",
    "wrong": "TIDL imports this model wrongly, which is not simulated",
    "unknown": "it is not known how TIDL imports this model",
}


def caveats_of(profile: Profile, prediction: Prediction, subgraphs: Sequence[Subgraph]) -> Iterator[Caveat]:
    target = profile.target
    if target.release != MEASURED_RELEASE:
        message = f"the arithmetic of release {target.release} is not known; that of {MEASURED_RELEASE} is simulated"
        yield Caveat(Doubt.RELEASE, message)
    if subgraphs and target.device != _MEASURED_DEVICE:
        message = f"what differs on {target.device.upper()} was read in TI's source, and not measured"
        yield Caveat(Doubt.SOURCE_ONLY, message)
    for effect, trouble in _IMPORT_TROUBLES.items():
        if findings := [found for found in prediction.findings if found.effect == effect]:
            names = ", ".join(dict.fromkeys(found.name for found in findings))
            nodes = tuple(dict.fromkeys(name for found in findings if (name := found.node or found.output)))
            yield Caveat(Doubt.IMPORT, f"{trouble} ({names}); see 'tidlcheck lint'", nodes)
    unmodelled: dict[str, list[str]] = {}
    for layer in (layer for subgraph in subgraphs for layer in subgraph.layers if layer.kind is Kind.OTHER):
        unmodelled.setdefault(layer.nodes[0].op, []).append(layer.nodes[0].label)
    for op, labels in unmodelled.items():
        message = (
            f"the fixed-point kernel of {op} is not modelled; it is run in float, and rounded to its input's scale"
        )
        yield Caveat(Doubt.LAYER, message, tuple(labels))
