"""What the spatial rewrites share: ways to build windows and resampling from the layers that TIDL has."""
