"""Every rewrite, in the order in which they are tried."""

import importlib
import pkgutil
from functools import cache

from tidlcheck.fixes.rewrite import Rewrite


@cache
def catalogue(package: str = "tidlcheck.fixes.onnx.rewrites") -> tuple[Rewrite, ...]:
    """Exact rewrites come before the others, and those for particular operators before the general ones.

    They are the REWRITES of the package's modules; by default ONNX's.
    """
    rewrites = importlib.import_module(package)
    modules = sorted(module.name for module in pkgutil.iter_modules(rewrites.__path__))
    families = (importlib.import_module(f"{rewrites.__name__}.{name}") for name in modules)
    found: list[Rewrite] = [entry for family in families for entry in getattr(family, "REWRITES", ())]
    return tuple(sorted(found, key=lambda entry: (entry.safety != "exact", not entry.ops)))
