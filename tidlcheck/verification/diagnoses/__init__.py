"""Hypotheses on why two results differ. Each is reported only once a test on the numbers has confirmed it."""
