- id: tidlcheck
  name: tidlcheck
  description: Say what TI's TIDL importer will do with each model.
  entry: tidlcheck lint --skip-non-models
  language: python
  files: (?i)\.(onnx|tflite|pb)$
  exclude: (^|/)(fingerprint|keras_metadata|(in|out)put_\d+)\.pb$
  require_serial: true
