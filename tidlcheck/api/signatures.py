"""Makes the keywords behind `**keywords: Unpack[...]` as real at run time as they are to a type checker."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, ParamSpec, TypeVar, get_args

from tidlcheck.errors import SettingsError, unknown_name
from tidlcheck.keywords import Keyword, keywords_of

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Show each keyword in `inspect.signature` and `help`, and answer a misspelt one with the nearest valid name."""
    signature = inspect.signature(function)
    parameters: list[inspect.Parameter] = []
    keywords: dict[str, Keyword] = {}
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            (group,) = get_args(parameter.annotation)
            keywords = keywords_of(group)
            parameters += map(_as_parameter, keywords.values())
        else:
            parameters.append(parameter)
    signature = signature.replace(parameters=parameters)

    @functools.wraps(function)
    def checked(*args: Any, **given: Any) -> R:
        return function(*args, **_with_valid_names(given, signature.parameters))

    checked.__signature__ = signature  # type: ignore[attr-defined]
    if keywords:
        lines = [f"    {keyword.name}: {keyword.help.text}" for keyword in keywords.values()]
        checked.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keywords:", *lines])
    return checked


def _as_parameter(keyword: Keyword) -> inspect.Parameter:
    return inspect.Parameter(keyword.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=keyword.type)


def _with_valid_names(given: Mapping[str, Any], valid: Collection[str]) -> dict[str, Any]:
    """Keys may have hyphens and capitals, so that a table read from a settings file can be passed as it is."""
    renamed = {}
    for spelling, value in given.items():
        name = spelling.lower().replace("-", "_")
        if name not in valid:
            raise unknown_name("keyword", spelling, valid)
        if name in renamed:
            raise SettingsError(f"the keyword {name!r} is given twice, once as {spelling!r}")
        renamed[name] = value
    return renamed
