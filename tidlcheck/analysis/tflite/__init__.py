"""What is true of a TFLite graph on any target."""
