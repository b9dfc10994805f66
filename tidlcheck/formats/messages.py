"""Protobuf message classes from a short description, for formats whose own schemas we do not depend on."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_FIELD = descriptor_pb2.FieldDescriptorProto
_LABELS = {"*": _FIELD.LABEL_REPEATED, "!": _FIELD.LABEL_REQUIRED}


def declare(package: str, messages: Mapping[str, str], enums: Mapping[str, Mapping[str, int]]) -> dict[str, Any]:
    """The classes by name. In proto2, which keeps a value that is written although it is zero.

    A message lists its fields, with commas between. Each is "number name type", where text needs no number.
    * before the type marks a repeated field, ! a required one, and "=value" after it a default.
    """
    file = descriptor_pb2.FileDescriptorProto(name=package.replace(".", "/"), package=package)
    for title, values in enums.items():
        enum = file.enum_type.add(name=title)
        for name, number in values.items():
            enum.value.add(name=name, number=number)
    for title, fields in messages.items():
        message = file.message_type.add(name=title)
        for position, (*at, name, spelled) in enumerate(map(str.split, fields.split(",")), 1):
            kind, _, default = spelled.lstrip("*!").partition("=")
            label = _LABELS.get(spelled[0], _FIELD.LABEL_OPTIONAL)
            field = message.field.add(name=name, number=int(at[0]) if at else position, label=label)
            if default:
                field.default_value = default
            if kind.islower():
                field.type = getattr(_FIELD, f"TYPE_{kind.upper()}")
            else:
                field.type = _FIELD.TYPE_ENUM if kind in enums else _FIELD.TYPE_MESSAGE
                field.type_name = f".{package}.{kind}"
    classes = message_factory.GetMessages([file])
    return {title: classes[f"{package}.{title}"] for title in messages}
