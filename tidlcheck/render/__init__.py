"""Thin renderers, one per output format."""
