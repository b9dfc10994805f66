"""The meta-architecture file of a detector: reading, checking and writing it."""
