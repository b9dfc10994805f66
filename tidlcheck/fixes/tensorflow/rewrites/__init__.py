"""The rewrites of frozen TensorFlow graphs: one module for each family."""

from tidlcheck.analysis.tensorflow.inference import KNOWN_OPERATORS
from tidlcheck.fixes.catalogue import Catalogue

CATALOGUE = Catalogue(__name__, KNOWN_OPERATORS)
rewrite = CATALOGUE.rewrite
