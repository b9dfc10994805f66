"""Estimates of what a model costs on the device: latency, and the traffic at the cuts between subgraphs."""
