"""The model of TIDL's stages: which nodes it takes, how it groups and merges them, and what then goes wrong."""

from tidlcheck.importer.predict import predict
from tidlcheck.importer.prediction import Prediction

__all__ = ["Prediction", "predict"]
