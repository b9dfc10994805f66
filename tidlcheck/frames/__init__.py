"""Frames, the values that a model is fed: the user's arrays and images, or seeded ones."""
