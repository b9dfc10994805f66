"""TIDL's stand-alone parser of frozen TensorFlow graphs."""
