"""The tidying of TFLite models."""
