"""`tidlcheck.profile`."""

import os
from typing import Any

import msgspec

from tidlcheck.api.lint import checked
from tidlcheck.errors import ModelError, SettingsError
from tidlcheck.estimate.latency import measure_costs
from tidlcheck.estimate.results import Costs
from tidlcheck.formats import ModelSource, read_model
from tidlcheck.importer import predict
from tidlcheck.target.settings import Settings, load_settings


def profile(model: ModelSource, **settings: Any) -> Costs:
    """Count each layer's work and memory, and estimate the accelerator's latency. Nothing is run or measured.

    The keywords are those of `lint`. Raises ModelError for a model that is unreadable or invalid.
    """
    return profile_with(model, checked(load_settings(**settings)))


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
