"""What `lint` does: from a model and the settings to a report, and the gate that judges reports."""
