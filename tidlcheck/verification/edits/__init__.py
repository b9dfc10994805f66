"""Holding an edited model to its original, as `fix` does."""
