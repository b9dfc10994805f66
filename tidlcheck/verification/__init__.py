"""Two runs of a model side by side: pairing their tensors, walking the layers, and diagnosing a mismatch."""
