"""What `lint` says of the options that a model carries."""

from collections.abc import Iterator

from tidlcheck.findings import Finding, finding
from tidlcheck.formats.carried import CarriedOptions, applicable_options
from tidlcheck.graph import Graph
from tidlcheck.importer import Prediction
from tidlcheck.quantization.hazards import judge
from tidlcheck.target import Profile


def findings_on_carried(graph: Graph, given: Profile, used: Profile, prediction: Prediction) -> Iterator[Finding]:
    """`given` is the user's profile, and `used` that with the model's options, for which the prediction is."""
    carried = applicable_options(given, graph).as_dict()
    overridden = {name: value for name, value in carried.items() if not _includes(getattr(used.options, name), value)}
    if overridden:
        message = f"the model carries options that are overridden here: {CarriedOptions(**overridden).describe()}"
        yield finding("carried-options", "warning", None, message, "documented")
    taken = {name: value for name, value in carried.items() if name not in given.given_options}
    if not taken:
        return
    avoided = _errors(judge(graph, given)) - _errors(prediction)
    if avoided:
        message = (
            f"the model is right only with the options that it carries, which TI's tools do not read: "
            f"{CarriedOptions(**taken).describe()}; without them it has {', '.join(sorted(avoided))}"
        )
        yield finding("carried-options", "warning", None, message, "documented")
    else:
        message = (
            f"the model's accuracy rests on options that it carries, and that TI's tools do not read "
            f"('tidlcheck config' writes them): {CarriedOptions(**taken).describe()}"
        )
        yield finding("carried-options", "note", None, message, "documented")


def _includes(chosen: object, carried: object) -> bool:
    if isinstance(chosen, tuple) and isinstance(carried, tuple):
        return set(carried) <= set(chosen)
    return chosen == carried


def _errors(prediction: Prediction) -> set[str]:
    return {f"{found.code} {found.name}" for found in prediction.findings if found.severity == "error"}
