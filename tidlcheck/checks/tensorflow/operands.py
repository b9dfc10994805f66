"""How TIDL's TensorFlow reader finds constants and attributes."""

from tidlcheck.checks.registry import CheckSite, check, listing
from tidlcheck.formats.tensorflow.tensors import is_listed, is_packed
from tidlcheck.graph import Constant


def _stored(site: CheckSite, index: int) -> Constant | None:
    """A variable is reported once, for the whole model."""
    constant = site.graph.constants.get(site.node.inputs[index])
    return None if constant is None or constant.file else constant


@check("computed-parameter", "its {roles} is not a Const of type {dtype}")
def const_parameters(site: CheckSite, *, roles: list[str], dtype: str = "float32") -> str | None:
    for index, role in enumerate(roles, 1):
        producer = site.graph.producers.get(site.node.inputs[index])
        if site.constant(index) is None:
            origin = f"{producer.op} {producer.label!r}" if producer else "an input"
            return f"its {role} is not a Const: it comes from {origin}"
        if site.dtype(index) != dtype:
            return f"its {role} is {site.dtype(index)}; TIDL reads {dtype}"
    return None


@check("unpacked-constant", "its {roles} is not stored in `tensor_content`")
def packed_parameters(site: CheckSite, *, roles: list[str]) -> str | None:
    stored = ((role, _stored(site, index)) for index, role in enumerate(roles, 1))
    missed = [role for role, constant in stored if constant is not None and constant.size and not is_packed(constant)]
    return f"TIDL finds no values for its {listing(missed, 'and')}, outside tensor_content" if missed else None


@check("unpacked-constant", "its axis is not an int32 Const stored in `int_val`")
def listed_axis(site: CheckSite) -> str | None:
    constant = _stored(site, -1)
    if constant is None or constant.dtype != "int32" or constant.size != 1 or not is_listed(constant):
        return "its axis is not an int32 Const stored in int_val, where TIDL looks for it"
    return None


@check("attribute-value", "its axis, as written, is not {axes}")
def written_axis(site: CheckSite, *, axes: list[int]) -> str | None:
    constant = _stored(site, -1)
    if constant is None or constant.size != 1 or constant.dtype != "int32" or constant.value().item() in axes:
        return None
    return f"its axis is {constant.value().item()}; TIDL takes {listing(axes)}"


@check("attribute-value", "`{name}` is {value}, as written or by default")
def flag_set(site: CheckSite, *, name: str, value: bool, then: str, default: bool = False) -> str | None:
    return f"{name} is {str(value).lower()}, {then}" if bool(site.attr(name, default)) == value else None


@check("operand-count", "it has a control input, which is taken for an operand")
def no_control_input(site: CheckSite) -> str | None:
    return f"TIDL takes its control input '{site.node.captures[0]}' for an operand" if site.node.captures else None
