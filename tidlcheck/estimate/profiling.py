"""What `profile` does: from a model and the settings to its costs."""

import os

import msgspec

from tidlcheck.errors import ModelError, Option, SettingsError
from tidlcheck.estimate.latency import measure_costs
from tidlcheck.estimate.results import Costs
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.formats.carried import with_carried
from tidlcheck.importer import predict
from tidlcheck.target.settings import Settings


def profile_model(model: ModelSource, settings: Settings) -> Costs:
    """Raises ModelError for a model that is unreadable or invalid."""
    if len(settings.profiles) > 1:
        raise SettingsError("a profile is for one release; choose it with ", Option("release"))
    graph = read_model(model)
    prediction = predict(graph, with_carried(settings.profile.for_format(graph.format), graph))
    if invalid := prediction.context.inferred.invalid:
        node, fault = next(iter(invalid.items()))
        raise ModelError(f"{node.op} node {node.label!r} is invalid: {fault}")
    costs = measure_costs(prediction, os.fspath(model) if isinstance(model, str | os.PathLike) else None)
    if any(finding.name == "shapes-not-stored" and finding.effect == "partial" for finding in prediction.findings):
        note = "Nodes stay on the CPU because the file lacks shapes; --shape-inference profiles it with them."
        return msgspec.structs.replace(costs, notes=(*costs.notes, note))
    return costs
