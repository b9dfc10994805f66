"""One module per family of rewrites. Each lists its own in REWRITES, the preferred one first."""
