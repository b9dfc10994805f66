"""The rewrites of TFLite models: one module for each family."""

from tidlcheck.fixes.catalogue import Catalogue
from tidlcheck.formats.tflite.schema import OPERATORS

_NEWER_OPERATORS = ("RELU_0_TO_1",)
"""Rewritten operators that older versions of the `tflite` package do not define."""

CATALOGUE = Catalogue(__name__, {*_NEWER_OPERATORS, *OPERATORS.values()})
rewrite = CATALOGUE.rewrite
