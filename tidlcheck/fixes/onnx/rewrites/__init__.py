"""The rewrites of ONNX models: one module for each family."""

import onnx.defs

from tidlcheck.fixes.catalogue import Catalogue

_NEWER_OPERATORS = ("Gelu", "Swish")
"""Rewritten operators that the oldest supported `onnx` does not define."""

CATALOGUE = Catalogue(__name__, {*_NEWER_OPERATORS, *(schema.name for schema in onnx.defs.get_all_schemas())})
rewrite = CATALOGUE.rewrite
