"""The settings of one call, checked against the registries of findings and checks."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from tidlcheck.checks import rulebook
from tidlcheck.findings import code_named
from tidlcheck.graph import FORMATS
from tidlcheck.keywords import SettingKeywords, pick
from tidlcheck.target.settings import Settings, load_settings


def checked_settings(keywords: Mapping[str, Any]) -> Settings:
    """From the keywords or flags of a call, among which may be others. Finds mistakes before any model is read."""
    settings = load_settings(**pick(SettingKeywords, keywords))
    for codes in (settings.ignore, *(settings.ignore_nodes or {}).values()):
        for code in codes:
            code_named(code)
    if settings.user_rules is not None:
        for profile, format in product(settings.profiles, FORMATS):
            rulebook(replace(profile, format=format)).validate()
    return settings
