"""TIDL's passes over the layer graph. `layers.pipeline` lists them in order."""
