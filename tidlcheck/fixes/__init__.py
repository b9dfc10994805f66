"""The driver of `fix`, and one module per family of rewrites."""
