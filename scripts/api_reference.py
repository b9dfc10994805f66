"""The text of docs/api.md, from the signatures and docstrings of the names in `tidlcheck.__all__`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import griffe

import tidlcheck
from tidlcheck.keywords import CompileKeywords, keywords_of
from tidlcheck.render.pages import markdown_table

INTRODUCTION = """# Python API

```python
import tidlcheck

report = tidlcheck.lint("model.onnx", device="am62a")
```

Everything here is imported from `tidlcheck` itself. A model is a path or an `onnx.ModelProto`. No function prints,
exits or uses the network, and bad input raises a `TidlcheckError`. A member that is not listed here may change."""
KEYWORDS = """## Keywords

A function with `**keywords` takes those of the group that its signature names. Each is typed, and a misspelt one raises
`SettingsError`. `None` means "not given". `SettingKeywords` are also the keys of the [settings file](settings.md)."""
# A member's docstring says this if it is public only so that other folders of the package can reach it.
INTERNAL = "no part of the public interface"
# The functions of the main job, in its order. The others follow by name.
FIRST = ["lint", "check", "fix", "simulate", "write_config", "run_import", "verify"]
LONGEST_SIGNATURE = 110


def api_page() -> list[str]:
    package = griffe.load("tidlcheck", search_paths=[Path(tidlcheck.__file__).parent.parent], allow_inspection=False)
    members = [_definition(package, name) for name in tidlcheck.__all__]
    functions = [member for member in members if isinstance(member, griffe.Function)]
    functions.sort(key=lambda function: FIRST.index(function.name) if function.name in FIRST else len(FIRST))
    classes = [member for member in members if isinstance(member, griffe.Class)]
    groups = [member for member in classes if member.name.endswith("Keywords")]

    parts = [INTRODUCTION, "## Functions"]
    parts.append(markdown_table(("Function", "What it does"), tuple(map(_index_row, functions))))
    for function in functions:
        parts += [f"### `{function.name}`", f"```python\n{_signature(function)}\n```", _text(function)]
    parts += [KEYWORDS, *_keyword_tables(groups), "## Classes"]
    for member in _in_order_of_mention(functions, classes):
        if member not in groups:
            parts += _class_section(member)
    return [part for part in parts if part]


def _definition(package: griffe.Object | griffe.Alias, name: str) -> griffe.Object:
    """The class or function behind an exported name, in the module that defines it."""
    module = getattr(tidlcheck, name).__module__
    return package[f"{module.removeprefix('tidlcheck.')}.{name}"]


def _text(member: griffe.Object | griffe.Alias) -> str:
    return member.docstring.value if member.docstring else ""


def _one_line(member: griffe.Object | griffe.Alias) -> str:
    return " ".join(_text(member).split())


def _index_row(function: griffe.Function) -> tuple[str, str]:
    first_sentence = re.split(r"(?<=\.) ", _one_line(function))[0]
    return f"[`{function.name}`](#{function.name})", first_sentence


def _parameters(function: griffe.Function) -> Iterator[str]:
    has_star = False
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        text = f"{parameter.name}: {parameter.annotation}"
        if parameter.kind is griffe.ParameterKind.var_keyword:
            yield f"**{text}"
        elif parameter.kind is griffe.ParameterKind.var_positional:
            has_star = True
            yield f"*{text}"
        else:
            if parameter.kind is griffe.ParameterKind.keyword_only and not has_star:
                has_star = True
                yield "*"
            yield text + _default(function, parameter)


def _default(function: griffe.Function, parameter: griffe.Parameter) -> str:
    if parameter.default is None:
        return ""
    if isinstance(parameter.default, griffe.ExprName):  # A constant's name would tell the reader nothing.
        owner = getattr(tidlcheck, function.parent.name) if function.parent.is_class else tidlcheck
        value = inspect.signature(getattr(owner, function.name)).parameters[parameter.name].default
        return f" = {value!r}"
    return f" = {parameter.default}"


def _signature(function: griffe.Function) -> str:
    parameters = list(_parameters(function))
    line = f"{function.name}({', '.join(parameters)}) -> {function.returns}"
    if len(line) <= LONGEST_SIGNATURE:
        return line
    return "\n".join([f"{function.name}(", *(f"    {text}," for text in parameters), f") -> {function.returns}"])


def _keyword_tables(groups: list[griffe.Class]) -> list[str]:
    """Each keyword once, under the smallest group that has it."""
    every_keyword = keywords_of(CompileKeywords)
    keys = {group.name: set(getattr(tidlcheck, group.name).__annotations__) for group in groups}
    parts = []
    for group in sorted(groups, key=lambda group: len(keys[group.name])):
        contained = [name for name in keys if keys[name] < keys[group.name]]
        largest = [name for name in contained if not any(keys[name] < keys[other] for other in contained)]
        own = keys[group.name].difference(*(keys[name] for name in contained))
        text = _text(group)
        if largest:
            text += f" It includes {' and '.join(f'`{name}`' for name in largest)}."
        parts += [f"### `{group.name}`", text]
        rows = tuple(
            (f"`{name}`", ", ".join(f"`{choice!r}`" for choice in keyword.choices), keyword.help.text)
            for name, keyword in every_keyword.items()
            if name in own
        )
        if rows:
            parts.append(markdown_table(("Keyword", "Values", "Meaning"), rows))
    return parts


def _in_order_of_mention(functions: list[griffe.Function], classes: list[griffe.Class]) -> list[griffe.Class]:
    """What each function returns, followed by the classes of its members. The errors and the rest come last."""
    remaining = {definition.name: definition for definition in classes}
    ordered = []

    def visit(annotation: object) -> None:
        for name in re.findall(r"\w+", str(annotation)):
            if name in remaining:
                ordered.append(definition := remaining.pop(name))
                for member in _public_members(definition):
                    visit(member.returns if member.is_function else member.annotation)

    for function in functions:
        visit(function.returns)
    return ordered + list(remaining.values())


def _public_members(definition: griffe.Class) -> list[griffe.Object | griffe.Alias]:
    members = definition.all_members.values()
    return [member for member in members if not member.name.startswith("_") and INTERNAL not in _one_line(member)]


def _declaration(member: griffe.Object | griffe.Alias) -> str:
    if member.is_function:
        return f"`{member.name}({', '.join(_parameters(member))}) -> {member.returns}`"
    if member.annotation is None:
        return f"`{member.name}`"
    return f"`{member.name}: {member.annotation}`"


def _class_section(definition: griffe.Class) -> list[str]:
    members = _public_members(definition)
    plain = [_declaration(member) for member in members if not member.docstring]
    lines = [f"- {', '.join(plain)}"] if plain else []
    lines += [f"- {_declaration(member)}. {_one_line(member)}" for member in members if member.docstring]
    return [f"### `{definition.name}`", _text(definition), "\n".join(lines)]
