"""The public functions. Each takes its keywords, resolves the settings, and calls the folder that does the work."""
