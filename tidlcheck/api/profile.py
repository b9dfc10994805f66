"""`tidlcheck.profile`."""

import os

import msgspec
from typing_extensions import Unpack

from tidlcheck.api.signatures import public
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.estimate.latency import measure_costs
from tidlcheck.estimate.results import Costs
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.importer import predict
from tidlcheck.keywords import SettingKeywords
from tidlcheck.linting.settings import checked_settings
from tidlcheck.target.settings import Settings


@public
def profile(model: ModelSource, **keywords: Unpack[SettingKeywords]) -> Costs:
    """Count each layer's work and memory, and estimate the accelerator's latency. Nothing is run or measured.

    Raises ModelError for a model that is unreadable or invalid.
    """
    return profile_with(model, checked_settings(keywords))


def profile_with(model: ModelSource, settings: Settings) -> Costs:
    if len(settings.profiles) > 1:
        raise SettingsError("a profile is for one release; choose it with --release")
    graph = read_model(model)
    prediction = predict(graph, settings.profile.for_format(graph.format))
    for node, fault in prediction.context.inferred.invalid.items():
        raise ModelError(f"{node.op} node {node.label!r} is invalid: {fault}")
    costs = measure_costs(prediction, os.fspath(model) if isinstance(model, str | os.PathLike) else None)
    if any(found.name == "shapes-not-stored" and found.effect == "partial" for found in prediction.findings):
        note = "Nodes stay on the CPU because the file lacks shapes; --shape-inference profiles it with them."
        return msgspec.structs.replace(costs, notes=(*costs.notes, note))
    return costs
