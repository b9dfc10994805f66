"""TIDL's calibration and fixed-point arithmetic, replayed on the layer graph. `simulator.Simulator` is the entry.

These modules need no data and import no runtime, so that `lint` can use them:
`scheme` (the options), `layers` and `lowering` (TIDL's layers), `precision` (signs and widths), `weights`, `numbers`.
"""
