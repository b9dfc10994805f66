"""The driver of `fix`: it applies tidying steps and rewrites to a model of any format, and verifies the result."""
