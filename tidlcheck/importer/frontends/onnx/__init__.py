"""TIDL's two readers of ONNX files: behind ONNX Runtime (osrt), and the stand-alone importer."""
