"""The layer graph that every format is lowered into, and the passes that TIDL runs on it."""
