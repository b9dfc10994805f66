"""TI's files and programs."""
