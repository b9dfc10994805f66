"""One module per model format, each with its Kit."""
