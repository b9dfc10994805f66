"""Frozen graphs and SavedModels, read and written without TensorFlow."""
