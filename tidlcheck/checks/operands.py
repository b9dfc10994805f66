"""Conditions that many operators share: which inputs are constant, ranks, counts and attributes."""

from tidlcheck.analysis.routes import describe_route
from tidlcheck.checks.registry import CheckSite, check, effective_rank, listing
from tidlcheck.formats.onnx.tensors import is_sparse
from tidlcheck.graph import format_shape


@check("computed-parameter", "input {index} ({role}) is not a stored constant{instead}")
def constant_input(site: CheckSite, *, index: int, role: str, instead: str = "") -> str | None:
    name = site.node.input(index)
    if not name or name in site.graph.constants:
        return None
    return f"its {role} is not a stored constant: {describe_route(site.graph, name)}{instead}"


@check("omitted-operand", "input {index} ({role}) is listed with an empty name")
def empty_input(site: CheckSite, *, index: int, role: str) -> str | None:
    listed = index < len(site.node.inputs)
    return f"its {role} is listed with an empty name" if listed and not site.node.inputs[index] else None


@check("omitted-operand", "it has no {role}")
def required_input(site: CheckSite, *, index: int, role: str, attribute: str = "") -> str | None:
    return None if site.node.input(index) or attribute in site.node.attrs else f"it has no {role}, and TIDL needs that"


@check("constant-type", "a constant that it reads has a type that the importer cannot read")
def readable_constants(site: CheckSite, *, first: int = 0, ignored: tuple[str, ...] = ()) -> str | None:
    """The parser passes over constants of the `ignored` types."""
    readable = site.profile.release.limits.constant_types
    for index in site.constants:
        if index >= first and site.dtype(index) not in (*readable, *ignored):
            return f"it has a constant of type {site.dtype(index)}; TIDL reads {listing(readable, 'and')}"
        if is_sparse(site.graph.constants[site.node.input(index)]):
            return f"'{site.node.input(index)}' is stored as a sparse tensor, which TIDL does not read"
        producer = site.graph.producers.get(site.node.input(index))
        if (
            not site.profile.is_osrt
            and producer is not None
            and producer.op == "Constant"
            and "value" not in producer.attrs
        ):
            return f"it reads a Constant node written as {next(iter(producer.attrs))}, and not as a tensor"
    return None


@check("integer-constant", "a constant operand is an integer; its bytes are read as floats")
def float_constants(site: CheckSite) -> str | None:
    for index in site.constants:
        if site.dtype(index) in ("int32", "int64"):
            return f"its constant is {site.dtype(index)}, and TIDL reads those bytes as floats"
    return None


@check("rank-limit", "its input has more than {most} dims")
def input_rank(site: CheckSite, *, most: int) -> str | None:
    dims = site.dims(site.first_variable)
    return f"its input {format_shape(dims)} has {len(dims)} dims; the limit is {most}" if len(dims) > most else None


@check("rank-limit", "its input has more than {most} dims, not counting leading 1s")
def effective_input_rank(site: CheckSite, *, most: int, every_input: bool = False) -> str | None:
    for index in site.variables if every_input else [site.first_variable]:
        if (rank := effective_rank(site.dims(index))) > most:
            return f"its input {format_shape(site.dims(index))} has {rank} dims after leading 1s; the limit is {most}"
    return None


@check("rank-limit", "its constant has more than {most} dims and more than one value")
def constant_rank(site: CheckSite, *, most: int) -> str | None:
    for index in site.constants:
        if len(dims := site.dims(index)) > most and effective_rank(dims):
            return f"its constant {format_shape(dims)} has {len(dims)} dims; the limit is {most}"
    return None


@check("rank-limit", "its output has more than {most} dims")
def output_rank(site: CheckSite, *, most: int) -> str | None:
    dims = site.dims_of(site.node.output)
    return f"its output {format_shape(dims)} has {len(dims)} dims; the limit is {most}" if len(dims) > most else None


@check("rank-limit", "its input has fewer than {least} dims")
def least_input_rank(site: CheckSite, *, least: int) -> str | None:
    dims = site.dims(site.first_variable)
    return f"its input {format_shape(dims)} has {len(dims)} dims; it needs {least}" if len(dims) < least else None


@check("operand-count", "it has fewer than {least} or more than {most} inputs")
def input_count(site: CheckSite, *, most: int, least: int = 1) -> str | None:
    count = len(site.node.inputs)
    limit = f"exactly {most}" if least == most else f"at most {most}"
    return None if least <= count <= most else f"it has {count} input(s); TIDL takes {limit}"


@check("operand-count", "it has more than {most} output(s)")
def output_count(site: CheckSite, *, most: int) -> str | None:
    count = len(site.node.outputs)
    return f"it has {count} outputs; TIDL takes at most {most}" if count > most else None


@check("attribute-value", "`{name}` is not {allowed}")
def attribute_value(site: CheckSite, *, name: str, allowed: list[int | float | str]) -> str | None:
    value = site.attr(name, allowed[0])
    return None if value in allowed else f"{name} is {value}; TIDL takes {listing(allowed)}"


@check("missing-attribute", "`{name}` is left out{instead}")
def attribute_written(site: CheckSite, *, name: str, instead: str = "") -> str | None:
    return None if name in site.node.attrs else f"{name} is left out{instead or ', and TIDL needs it written'}"


@check("value-range", "{names} is {bound} or more in magnitude, and overflows")
def attribute_magnitude(site: CheckSite, *, names: list[str], bound: float) -> str | None:
    for name in names:
        if abs(site.attr(name, 0)) >= bound:
            return f"{name} is {site.attr(name):g}, and TIDL's field for it overflows at {bound:g}"
    return None


@check("unsupported-operator", "always: {why}")
def never(site: CheckSite, *, why: str) -> str | None:
    return why


@check("pass-through", "another node makes its input")
def reads_graph_input(site: CheckSite) -> str | None:
    producer = site.graph.producers.get(site.node.input(0))
    # ONNX Runtime turns Constant nodes into initializers before TIDL looks.
    if producer is None or (producer.op == "Constant" and site.profile.is_osrt):
        return None
    return f"TIDL takes {site.node.op} only on a graph input"


@check("pass-through", "it neither reads a graph input nor makes a graph output")
def at_graph_border(site: CheckSite) -> str | None:
    graph = site.graph
    source = site.node.input(0)
    if source in graph.inputs or source in graph.listed_constants or site.node.output in graph.output_set:
        return None
    return f"TIDL takes {site.node.op} only at a graph input or output"


@check("dropped-cast", "it casts to an integer type or bool, so that values would change")
def cast_keeps_values(site: CheckSite) -> str | None:
    source = site.dtype() or ""
    result = site.type_of(site.node.output).dtype or ""
    truncates = "float" in source and "int" in result
    if truncates or (result == "bool" and source != "bool"):
        return f"TIDL removes this Cast from {source} to {result}, so the values stay as they were"
    return None


@check("operator-opset", "the opset is not {allowed}{instead}")
def opset_among(site: CheckSite, *, allowed: list[int], instead: str = "") -> str | None:
    if site.graph.opset in allowed:
        return None
    known = f"up to {max(allowed)}" if len(allowed) > 3 else listing(allowed)
    return f"the opset is {site.graph.opset}; TIDL knows {site.node.op} at opset {known}{instead}"


@check("rank-limit", "its input has more than {most} dim(s) above 1")
def long_dims(site: CheckSite, *, most: int) -> str | None:
    shape = site.true.shape(site.first_variable) or ()
    count = sum(dim > 1 for dim in shape)
    return f"its input {format_shape(shape)} has {count} dims above 1; the limit is {most}" if count > most else None


@check("ignored-attribute", "`{name}` is not {used}, which is used whatever the model says")
def attribute_used(site: CheckSite, *, name: str, used: float, default: float) -> str | None:
    value = site.attr(name, default)
    return None if value == used else f"{name} is {value:g}, and TIDL is only known to use {used:g}"


@check("constant-node", "input {index} ({role}) is a constant")
def variable_input(site: CheckSite, *, index: int, role: str) -> str | None:
    return f"its {role} is a constant; TIDL takes a variable" if index in site.constants else None


@check("constant-type", "an operand is not {allowed}")
def operand_types(site: CheckSite, *, allowed: list[str]) -> str | None:
    other = next(
        (dtype for name in site.node.reads if (dtype := site.type_of(name).dtype) not in (None, *allowed)), None
    )
    return other and f"an operand is {other}; TIDL takes {listing(allowed)}"


@check("pass-through", "it follows {ops}")
def not_after(site: CheckSite, *, ops: list[str], then: str) -> str | None:
    producer = site.graph.producers.get(site.node.input(0))
    return f"it follows a {producer.op}, and {then}" if producer is not None and producer.op in ops else None


@check("attribute-value", "it has peepholes, `clip`, other activations than the default, or shortened sequences")
def plain_lstm(site: CheckSite, *, activations: tuple[str, ...] = ("Sigmoid", "Tanh", "Tanh")) -> str | None:
    """Also for GRU and RNN, with their default `activations` for one direction."""
    stated = tuple(site.attr("activations", ()))
    extras = {
        "peepholes": site.node.input(7),
        "a clip": "clip" in site.node.attrs,
        "other activations than the default": stated not in ((), activations, activations * 2),
        "sequences shorter than its input": set(site.ints(4) or ()) - set(site.dims(0)[:1]),
    }
    return next((f"it has {what}, which TIDL refuses" for what, present in extras.items() if present), None)
