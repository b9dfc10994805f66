"""A front end for each format: what TIDL's parser of that format accepts, and its lowering into the layer graph.

Each has a `frontend.py` with `run(graph, profile)`, which the registry of formats names. The modules here are shared.
"""
