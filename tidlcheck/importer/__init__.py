"""The model of TIDL's stages: which nodes it takes, how it groups and merges them, and what then goes wrong."""

from tidlcheck.importer.predict import Prediction, predict

__all__ = ["Prediction", "predict"]
