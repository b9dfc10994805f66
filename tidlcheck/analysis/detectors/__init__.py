"""Detectors, found by structure and by what their post-processing computes, never by names."""
