"""Running a model: a module for each of ONNX Runtime, LiteRT, TensorFlow and TVM."""
