"""The back end of each model format."""

from functools import cache

from tidlcheck.fixes.base import FormatBackend
from tidlcheck.graph import Format
from tidlcheck.model_formats import MODEL_FORMATS


@cache
def backend_for(format: Format) -> FormatBackend:
    return MODEL_FORMATS[format].fix_backend()
