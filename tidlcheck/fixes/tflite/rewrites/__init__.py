"""One module per family of rewrites of TFLite graphs."""
